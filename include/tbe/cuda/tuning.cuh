// The constants of the CUDA kernels.
#pragma once

#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// The part of `CudaTuning` that lookups read: a struct for each kernel. No value changes the bits of a result.
///
/// A member that is 0 by default takes the value of the member of `CudaTuning` with the same name.
struct CudaLookupTuning {
  /// What the struct of each kernel starts with.
  struct Kernel {
    static constexpr int block_threads = 0;  ///< The threads of a block, or 0 for the tuning's `block_threads`.
  };

  /// The pooled lookup in tables for training.
  struct Lookup : Kernel {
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

  /// The pooled lookup in quantized tables. Its `weighted_rows_in_flight` is for fp32, fp16 and bf16 rows.
  struct QuantizedLookup : Lookup {
    static constexpr int ids_in_flight = 1;  ///< The ids that a lane requests before it checks the first.
    /// The most fp8, int8, int4 or int2 codes of a row that one lane sums: 4 or 8.
    static constexpr int codes_per_lane = 8;
  };

  /// In both pooled lookups, a feature whose bags are short has several of them summed at once by the same lanes.
  struct ShortBags {
    static constexpr int bags_in_flight = 4;  ///< The bags that a lane sums at once.
    /// The bags that a lane sums at once where weights, the scales of quantized rows, or those of a PerFeature take
    /// registers too.
    static constexpr int weighted_bags_in_flight = 3;
    /// A feature's bags are short if their mean length in the batch is at most this. 0 leaves the code out.
    static constexpr int max_mean_length = 3;
    static constexpr int max_length = 6;  ///< A warp that meets a bag longer than this goes back to one bag at a time.
  };

  /// The lookup without pooling.
  struct SequenceLookup : Kernel {
    /// The pieces of rows, of up to 16 bytes each, that a lane requests before it stores the first.
    static constexpr int chunks_in_flight = 4;
    /// The pieces of quantized rows, of four columns each, that a lane requests before it stores the first.
    static constexpr int quantized_chunks_in_flight = 2;
  };

  /// The lookup under Max, and the search for the maxima in its backward pass.
  struct MaxLookup : Kernel {
    static constexpr int rows_in_flight = 4;            ///< The rows that a lane requests before it uses the first.
    static constexpr int quantized_rows_in_flight = 2;  ///< The same for quantized rows.
  };

  /// The gradient of the per-sample weights.
  struct WeightGradient : Kernel {
    static constexpr int rows_in_flight = 4;  ///< The rows that a lane requests before it uses the first.
  };

  /// The grid of the pooled lookups and of the weights' gradient, in which every feature has the same number of warps.
  struct BagGrid {
    /// That number is at most this many times what the mean feature can use, unless more are needed to fill the GPU.
    static constexpr int mean_feature_multiple = 2;
  };
};

/// The launch sizes and unrolling of the CUDA kernels. Each kernel has a nested struct of its own. Derive from both,
/// override what differs, and name the result in `BasicCuda`:
///
///     struct Mine : tbe::CudaTuning {
///       struct Reduce : tbe::CudaTuning::Reduce {
///         static constexpr int terms_in_flight = 2;
///       };
///     };
///     using MyCuda = tbe::BasicCuda<Mine>;
///
/// A tuning changes neither the bits of a result nor the size of a workspace.
struct CudaTuning : CudaLookupTuning {
  /// The threads of a block, for each kernel whose own `block_threads` is 0. A multiple of 32, at most 256.
  static constexpr int block_threads = 256;
  /// The most lanes that share a bag in a lookup. A row wider than they can hold takes several passes.
  static constexpr int lanes_per_bag = 32;
  static constexpr int rows_in_flight = 8;  ///< The rows that a lookup requests before it uses the first.
  using widths = Widths<>;                  ///< Widths that get code of their own, in the same launch as all others.
  static constexpr bool keys = true;        ///< False leaves out the code for keyed tables, which are then refused.
  static constexpr bool caches = true;      ///< False leaves out the code for cached tables, which are then refused.

  /// How large a grid may be. A kernel with more work than that loops over it.
  struct Grid {
    static constexpr int resident_warps = 32;  ///< The warps that one multiprocessor is taken to run at once.
    static constexpr int waves = 16;  ///< A grid has at most this many times the warps that the whole GPU runs at once.
  };

  /// The kernels that turn a batch into a plan, apart from the sort.
  struct Plan : Kernel {
    static constexpr int items_per_warp = 256;  ///< The ids and bags, counted together, that one warp takes.
    /// A batch with at most this many ids, and at most this many bags, is planned in two launches, with one block
    /// for each table. More than 4,096 counts as 4,096.
    static constexpr int small_batch = 4096;
  };

  /// The kernels that sum the gradients of hot rows, in pieces.
  struct Pieces : Kernel {
    /// The gradient rows that a lane requests before it adds the first, from 1 to 16.
    static constexpr int terms_in_flight = 8;
  };

  /// The kernel that sums gradients and steps the optimizer on narrow rows. A lane holds 16 bytes of a row.
  struct Reduce : Kernel {
    /// The widest table that this kernel takes, at most 128. Wider ones go to WideReduce.
    static constexpr int max_dim = 64;
    /// The gradient rows that a lane requests before it adds the first, from 1 to 8.
    static constexpr int terms_in_flight = 4;
    /// The registers that a thread needs besides those for rows, at least 32. With fewer, more warps fit on a
    /// multiprocessor, until ptxas has to spill.
    static constexpr int spare_registers = 56;
    static constexpr int min_warps = 16;  ///< A small batch is cut finer until each multiprocessor has this many warps.
    /// It is not cut so fine that the same lanes take fewer rows than this, one after another.
    static constexpr int min_rows_per_group = 4;
  };

  /// The same for wider rows, which stay in registers up to 1,024 columns. A lane holds more of a row, so a warp
  /// steps several rows of up to 256 columns at a time.
  struct WideReduce : Reduce {
    static constexpr int columns_per_lane = 16;  ///< The columns of a row that a lane holds: 8 or 16.
    /// The gradient rows that a lane requests before it adds the first, from 1 to 8.
    static constexpr int terms_in_flight = 2;
  };

  /// The kernels that update, gather, quantize and dequantize whole rows.
  struct Rows : Kernel {};

  /// The kernel that gives rows to new keys, and slots to the rows that a cache lacks.
  struct Admission {
    /// A call with at most this many ids takes one launch, with one block for each table. A larger one takes a launch
    /// for each step, in which the tables share the whole GPU.
    static constexpr int small_batch = 8192;
    static constexpr int keys_per_block = 256;  ///< A table gets a block for this many new ids, while there are enough.
  };

  /// The kernels that move rows between the host and a cache.
  struct Cache : Kernel {
    /// They use one in this many of the multiprocessors. A few fill the bus, and the rest are left to training.
    static constexpr int multiprocessor_share = 8;
    static constexpr int warps = 8;  ///< The warps for each multiprocessor that they use, from 1 to 64.
    /// The chunks of up to 16 bytes that a lane requests from the host before it waits for the first, from 1 to 8.
    static constexpr int chunks_in_flight = 4;
  };

  /// The kernel that permutes pooled outputs.
  struct Permute : Kernel {
    static constexpr int chunks_per_thread = 4;  ///< The 16-byte chunks that a thread copies.
  };

  /// The kernels that convert, reorder, bucketize and expand batches.
  struct Routing : Kernel {
    /// The samples whose gradients a thread of `expand_backward` requests before it adds the first, from 1 to 16.
    static constexpr int terms_in_flight = 8;
  };
};

namespace detail::gpu {

#define TBE_DETAIL_REQUIRE(least, most, ...)                     \
  static_assert(__VA_ARGS__ >= (least) && __VA_ARGS__ <= (most), \
                "tbe: " #__VA_ARGS__ " must be from " #least " to " #most)

template <class... Kernels>
constexpr void require_block_threads() {
  static_assert(
      ((Kernels::block_threads >= 0 && Kernels::block_threads <= 256 && Kernels::block_threads % 32 == 0) && ...),
      "tbe: block_threads must be a multiple of 32, at most 256; a kernel's own may be 0 for the tuning's");
}

template <class Lookup>
constexpr void require_pooled_lookup() {
  TBE_DETAIL_REQUIRE(256, 2048, Lookup::resident_threads);
  TBE_DETAIL_REQUIRE(0, 32, Lookup::lanes_per_bag);
  TBE_DETAIL_REQUIRE(0, 8, Lookup::rows_in_flight);
  TBE_DETAIL_REQUIRE(2, 8, Lookup::weighted_rows_in_flight);
  TBE_DETAIL_REQUIRE(1, 8, Lookup::ids_in_flight);
  static_assert(Lookup::rows_in_flight % 2 == 0, "tbe: a lookup's rows_in_flight must be even");
}

template <class Reduce>
constexpr void require_reduction() {
  TBE_DETAIL_REQUIRE(1, 8, Reduce::terms_in_flight);
  TBE_DETAIL_REQUIRE(32, 255, Reduce::spare_registers);
  TBE_DETAIL_REQUIRE(0, INT32_MAX, Reduce::min_warps);
  TBE_DETAIL_REQUIRE(1, 32, Reduce::min_rows_per_group);
}

template <class Tuning>
constexpr void require_tuning() {
  require_widths(typename Tuning::widths{});
  require_block_threads<Tuning, typename Tuning::Plan, typename Tuning::Pieces, typename Tuning::Reduce,
                        typename Tuning::WideReduce, typename Tuning::Rows, typename Tuning::Permute,
                        typename Tuning::Routing, typename Tuning::Lookup, typename Tuning::QuantizedLookup,
                        typename Tuning::SequenceLookup, typename Tuning::MaxLookup, typename Tuning::WeightGradient,
                        typename Tuning::Cache>();
  require_pooled_lookup<typename Tuning::Lookup>();
  require_pooled_lookup<typename Tuning::QuantizedLookup>();
  require_reduction<typename Tuning::Reduce>();
  require_reduction<typename Tuning::WideReduce>();
  TBE_DETAIL_REQUIRE(32, 256, Tuning::block_threads);
  TBE_DETAIL_REQUIRE(1, 32, Tuning::lanes_per_bag);
  TBE_DETAIL_REQUIRE(2, 8, Tuning::rows_in_flight);
  TBE_DETAIL_REQUIRE(1, 8, Tuning::ShortBags::bags_in_flight);
  TBE_DETAIL_REQUIRE(1, 8, Tuning::ShortBags::weighted_bags_in_flight);
  TBE_DETAIL_REQUIRE(0, INT32_MAX, Tuning::ShortBags::max_mean_length);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::ShortBags::max_length);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::SequenceLookup::chunks_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::SequenceLookup::quantized_chunks_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::MaxLookup::rows_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::MaxLookup::quantized_rows_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::WeightGradient::rows_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::BagGrid::mean_feature_multiple);
  TBE_DETAIL_REQUIRE(1, 64, Tuning::Grid::resident_warps);
  TBE_DETAIL_REQUIRE(1, 1024, Tuning::Grid::waves);
  TBE_DETAIL_REQUIRE(32, 65536, Tuning::Plan::items_per_warp);
  TBE_DETAIL_REQUIRE(0, INT32_MAX, Tuning::Plan::small_batch);
  TBE_DETAIL_REQUIRE(1, 16, Tuning::Pieces::terms_in_flight);
  TBE_DETAIL_REQUIRE(1, 16, Tuning::Routing::terms_in_flight);
  TBE_DETAIL_REQUIRE(0, 128, Tuning::Reduce::max_dim);
  TBE_DETAIL_REQUIRE(0, INT32_MAX, Tuning::Admission::small_batch);
  TBE_DETAIL_REQUIRE(1, 65536, Tuning::Admission::keys_per_block);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::Cache::multiprocessor_share);
  TBE_DETAIL_REQUIRE(1, 64, Tuning::Cache::warps);
  TBE_DETAIL_REQUIRE(1, 8, Tuning::Cache::chunks_in_flight);
  TBE_DETAIL_REQUIRE(1, INT32_MAX, Tuning::Permute::chunks_per_thread);
  static_assert(Tuning::rows_in_flight % 2 == 0, "tbe: a tuning's rows_in_flight must be even");
  static_assert(Tuning::QuantizedLookup::codes_per_lane == 4 || Tuning::QuantizedLookup::codes_per_lane == 8,
                "tbe: QuantizedLookup::codes_per_lane must be 4 or 8");
  static_assert(Tuning::WideReduce::columns_per_lane == 8 || Tuning::WideReduce::columns_per_lane == 16,
                "tbe: WideReduce::columns_per_lane must be 8 or 16");
}

#undef TBE_DETAIL_REQUIRE

}  // namespace detail::gpu
TBE_NAMESPACE_END
