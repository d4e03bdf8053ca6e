// The constants of the CUDA lookup kernels.
#pragma once

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// The part of `CudaTuning` that lookups read: a struct for each kernel. No value changes the bits of a result.
///
/// A member that is 0 by default takes the value of the member of `CudaTuning` with the same name. To change a member,
/// derive from both structs:
///
///     struct Mine : tbe::CudaTuning {
///       struct ShortBags : tbe::CudaTuning::ShortBags {
///         static constexpr int bags_in_flight = 2;
///       };
///     };
struct CudaLookupTuning {
  /// The pooled lookup in tables for training.
  struct Lookup {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The threads that must fit on a multiprocessor at once. 1,024 leave each of them 64 registers.
    static constexpr int resident_threads = 1024;
    /// The most lanes that share a bag, or 0 for the tuning's `lanes_per_bag`. A wider row takes several passes.
    static constexpr int lanes_per_bag = 0;
    /// The rows that a lane requests before it uses the first, or 0 for the tuning's `rows_in_flight`.
    static constexpr int rows_in_flight = 0;
    /// Where weights or wide 16-bit rows take registers too, a `rows_in_flight` above this is cut to 4 (from 8) or
    /// to 2.
    static constexpr int weighted_rows_in_flight = 4;
    /// The ids that a lane requests before it checks the first. It is halved for weights, means and wide rows.
    static constexpr int ids_in_flight = 4;
  };

  /// The pooled lookup in quantized tables.
  struct QuantizedLookup {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The threads that must fit on a multiprocessor at once. 1,024 leave each of them 64 registers.
    static constexpr int resident_threads = 1024;
    /// The most lanes that share a bag, or 0 for the tuning's `lanes_per_bag`.
    static constexpr int lanes_per_bag = 0;
    /// The rows that a lane requests before it uses the first, or 0 for the tuning's `rows_in_flight`.
    static constexpr int rows_in_flight = 0;
    /// For fp32, fp16 and bf16 rows, a `rows_in_flight` above this is cut to 4 (from 8) or to 2.
    static constexpr int weighted_rows_in_flight = 4;
    /// The ids that a lane requests before it checks the first.
    static constexpr int ids_in_flight = 1;
    /// The most fp8, int8, int4 or int2 codes of a row that one lane sums: 4 or 8.
    static constexpr int codes_per_lane = 8;
  };

  /// In both pooled lookups, a feature whose bags are short has several of them summed at once by the same lanes.
  struct ShortBags {
    /// The bags that a lane sums at once.
    static constexpr int bags_in_flight = 4;
    /// The bags that a lane sums at once where weights, or the scales of quantized rows, take registers too.
    static constexpr int weighted_bags_in_flight = 3;
    /// A feature's bags are short if their mean length in the batch is at most this. 0 leaves the code out.
    static constexpr int max_mean_length = 3;
    /// A warp that meets a bag longer than this goes back to one bag at a time.
    static constexpr int max_length = 6;
  };

  /// The lookup without pooling.
  struct SequenceLookup {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The pieces of rows, of up to 16 bytes each, that a lane requests before it stores the first.
    static constexpr int chunks_in_flight = 4;
    /// The pieces of quantized rows, of four columns each, that a lane requests before it stores the first.
    static constexpr int quantized_chunks_in_flight = 2;
  };

  /// The lookup under Max, and the search for the maxima in its backward pass.
  struct MaxLookup {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The rows that a lane requests before it uses the first.
    static constexpr int rows_in_flight = 4;
    /// The same for quantized rows.
    static constexpr int quantized_rows_in_flight = 2;
  };

  /// The gradient of the per-sample weights.
  struct WeightGradient {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The rows that a lane requests before it uses the first.
    static constexpr int rows_in_flight = 4;
  };

  /// The grid of the pooled lookups and of the weights' gradient, in which every feature has the same number of warps.
  struct BagGrid {
    /// That number is at most this many times what the mean feature can use, unless more are needed to fill the GPU.
    static constexpr int mean_feature_multiple = 2;
  };
};

namespace detail::gpu {

template <class Kernel>
constexpr void require_pooled_lookup() {
  static_assert(Kernel::resident_threads >= 256 && Kernel::resident_threads <= 2048,
                "tbe: a lookup's resident_threads must be from 256 to 2048");
  static_assert(Kernel::lanes_per_bag >= 0 && Kernel::lanes_per_bag <= 32,
                "tbe: a lookup's lanes_per_bag must be from 1 to 32, or 0 for the tuning's");
  static_assert(Kernel::rows_in_flight >= 0 && Kernel::rows_in_flight <= 8 && Kernel::rows_in_flight % 2 == 0,
                "tbe: a lookup's rows_in_flight must be even, from 2 to 8, or 0 for the tuning's");
  static_assert(Kernel::weighted_rows_in_flight >= 2 && Kernel::weighted_rows_in_flight <= 8,
                "tbe: a lookup's weighted_rows_in_flight must be from 2 to 8");
  static_assert(Kernel::ids_in_flight >= 1 && Kernel::ids_in_flight <= 8,
                "tbe: a lookup's ids_in_flight must be from 1 to 8");
}

template <class Tuning>
constexpr void require_lookup_tuning() {
  using Short = typename Tuning::ShortBags;
  using Unpooled = typename Tuning::SequenceLookup;
  require_pooled_lookup<typename Tuning::Lookup>();
  require_pooled_lookup<typename Tuning::QuantizedLookup>();
  static_assert(Tuning::QuantizedLookup::codes_per_lane == 4 || Tuning::QuantizedLookup::codes_per_lane == 8,
                "tbe: QuantizedLookup::codes_per_lane must be 4 or 8");
  static_assert(Short::bags_in_flight >= 1 && Short::bags_in_flight <= 8,
                "tbe: ShortBags::bags_in_flight must be from 1 to 8");
  static_assert(Short::weighted_bags_in_flight >= 1 && Short::weighted_bags_in_flight <= 8,
                "tbe: ShortBags::weighted_bags_in_flight must be from 1 to 8");
  static_assert(Short::max_mean_length >= 0 && Short::max_length >= 1,
                "tbe: ShortBags::max_length must be positive; set max_mean_length to 0 to turn short bags off");
  static_assert(Unpooled::chunks_in_flight >= 1 && Unpooled::quantized_chunks_in_flight >= 1,
                "tbe: SequenceLookup::chunks_in_flight and quantized_chunks_in_flight must be positive");
  static_assert(Tuning::WeightGradient::rows_in_flight >= 1, "tbe: WeightGradient::rows_in_flight must be positive");
  static_assert(Tuning::BagGrid::mean_feature_multiple >= 1, "tbe: BagGrid::mean_feature_multiple must be positive");
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
