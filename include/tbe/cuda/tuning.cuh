// The constants of the CUDA kernels.
#pragma once

#include "../core/config.hpp"
#include "../core/widths.hpp"
#include "lookup_tuning.cuh"

TBE_NAMESPACE_BEGIN

/// The launch sizes and unrolling of the CUDA kernels. Each kernel has a nested struct of its own. Derive from this,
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
  /// The rows that a lookup requests before it uses the first.
  static constexpr int rows_in_flight = 8;
  /// Widths that get code of their own, in the same launch as all others.
  using widths = Widths<>;
  /// False leaves out the code for keyed tables, which are then refused.
  static constexpr bool keys = true;
  /// False leaves out the code for cached tables, which are then refused.
  static constexpr bool caches = true;

  /// How large a grid may be. A kernel with more work than that loops over it.
  struct Grid {
    /// The warps that one multiprocessor is taken to run at once.
    static constexpr int resident_warps = 32;
    /// A grid has at most this many times the warps that the whole GPU runs at once.
    static constexpr int waves = 16;
  };

  /// The kernels that turn a batch into a plan, apart from the sort.
  struct Plan {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The ids and bags, counted together, that one warp takes.
    static constexpr int items_per_warp = 256;
    /// A batch with at most this many ids, and at most this many bags, is planned in two launches, with one block
    /// for each table.
    static constexpr int small_batch = 8192;
  };

  /// The radix sort of plans and of routing. Its blocks have 256 threads, one for each digit.
  struct Sort {
    /// The keys that a thread holds, from 8 to 32.
    static constexpr int keys_per_thread = 16;
    /// The blocks that must fit on a multiprocessor, from 1 to 4. More of them leave each thread fewer registers.
    static constexpr int min_blocks = 3;
  };

  /// The running sums of routing, of row updates and of sparse gradients.
  struct Scan {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The consecutive values that a thread adds up, from 1 to 16.
    static constexpr int values_per_thread = 4;
  };

  /// The kernel that sums the gradients of hot rows, in pieces.
  struct Pieces {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The gradient rows that a lane requests before it adds the first, from 1 to 16.
    static constexpr int terms_in_flight = 8;
  };

  /// The kernel that sums gradients and steps the optimizer on narrow rows. A lane holds 16 bytes of a row.
  struct Reduce {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The widest table that this kernel takes, at most 128. Wider ones go to WideReduce.
    static constexpr int max_dim = 64;
    /// The gradient rows that a lane requests before it adds the first, from 1 to 8.
    static constexpr int terms_in_flight = 4;
    /// The registers that a thread needs besides those for rows, at least 32. With fewer, more warps fit on a
    /// multiprocessor, until ptxas has to spill.
    static constexpr int spare_registers = 56;
    /// A small batch is cut finer, until it gives each multiprocessor this many warps.
    static constexpr int min_warps = 16;
    /// It is not cut so fine that the same lanes take fewer rows than this, one after another.
    static constexpr int min_rows_per_group = 4;
  };

  /// The same for wider rows, which stay in registers up to 1,024 columns. A lane holds more of a row, so a warp
  /// steps several rows of up to 256 columns at a time.
  struct WideReduce {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The columns of a row that a lane holds: 8 or 16.
    static constexpr int columns_per_lane = 16;
    /// The gradient rows that a lane requests before it adds the first, from 1 to 8.
    static constexpr int terms_in_flight = 2;
    /// The registers that a thread needs besides those for rows, at least 32. With fewer, more warps fit on a
    /// multiprocessor, until ptxas has to spill.
    static constexpr int spare_registers = 56;
    /// A small batch is cut finer, until it gives each multiprocessor this many warps.
    static constexpr int min_warps = 16;
    /// It is not cut so fine that the same lanes take fewer rows than this, one after another.
    static constexpr int min_rows_per_group = 4;
  };

  /// The kernels that update, gather, quantize and dequantize whole rows.
  struct Rows {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
  };

  /// The kernels that move rows between the host and a cache.
  struct Cache {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The warps for each multiprocessor, from 1 to 64. A few fill the bus, and leave room for a step beside them.
    static constexpr int warps = 8;
    /// The chunks of up to 16 bytes that a lane requests from the host before it waits for the first, from 1 to 8.
    static constexpr int chunks_in_flight = 4;
  };

  /// The kernel that permutes pooled outputs.
  struct Permute {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The 16-byte chunks that a thread copies.
    static constexpr int chunks_per_thread = 4;
  };

  /// The kernels that convert, reorder, bucketize and expand batches.
  struct Routing {
    /// The threads of a block, or 0 for the tuning's `block_threads`.
    static constexpr int block_threads = 0;
    /// The samples whose gradients a thread of `expand_backward` requests before it adds the first, from 1 to 16.
    static constexpr int terms_in_flight = 8;
  };
};

namespace detail::gpu {

constexpr bool is_within(int value, int least, int most) { return value >= least && value <= most; }

template <class... Kernels>
constexpr void require_block_threads() {
  static_assert(((is_within(Kernels::block_threads, 0, 256) && Kernels::block_threads % 32 == 0) && ...),
                "tbe: a kernel's own block_threads must be a multiple of 32, at most 256, or 0 for the tuning's");
}

template <class... Kernels>
constexpr void require_reductions() {
  static_assert((is_within(Kernels::terms_in_flight, 1, 8) && ...),
                "tbe: terms_in_flight must be from 1 to 8 in a tuning's Reduce and WideReduce");
  static_assert((is_within(Kernels::spare_registers, 32, 255) && ...),
                "tbe: spare_registers must be from 32 to 255 in a tuning's Reduce and WideReduce");
  static_assert(((Kernels::min_warps >= 0) && ...),
                "tbe: min_warps must be at least 0 in a tuning's Reduce and WideReduce");
  static_assert((is_within(Kernels::min_rows_per_group, 1, 32) && ...),
                "tbe: min_rows_per_group must be from 1 to 32 in a tuning's Reduce and WideReduce");
}

template <class Tuning>
constexpr void require_tuning() {
  static_assert(Tuning::block_threads >= 32 && Tuning::block_threads <= 256 && Tuning::block_threads % 32 == 0,
                "tbe: a tuning's block_threads must be a multiple of 32, at most 256");
  static_assert(Tuning::lanes_per_bag >= 1 && Tuning::lanes_per_bag <= 32,
                "tbe: a tuning's lanes_per_bag must be from 1 to 32");
  static_assert(Tuning::rows_in_flight >= 2 && Tuning::rows_in_flight <= 8 && Tuning::rows_in_flight % 2 == 0,
                "tbe: a tuning's rows_in_flight must be even, from 2 to 8");
  require_widths(typename Tuning::widths{});
  require_lookup_tuning<Tuning>();

  require_block_threads<typename Tuning::Plan, typename Tuning::Scan, typename Tuning::Pieces, typename Tuning::Reduce,
                        typename Tuning::WideReduce, typename Tuning::Rows, typename Tuning::Permute,
                        typename Tuning::Routing, typename Tuning::Lookup, typename Tuning::QuantizedLookup,
                        typename Tuning::SequenceLookup, typename Tuning::WeightGradient, typename Tuning::Cache>();
  require_reductions<typename Tuning::Reduce, typename Tuning::WideReduce>();
  static_assert(is_within(Tuning::Grid::resident_warps, 1, 64),
                "tbe: a tuning's Grid::resident_warps must be from 1 to 64");
  static_assert(is_within(Tuning::Grid::waves, 1, 1024), "tbe: a tuning's Grid::waves must be from 1 to 1024");
  static_assert(is_within(Tuning::Plan::items_per_warp, 32, 65536),
                "tbe: a tuning's Plan::items_per_warp must be from 32 to 65536");
  static_assert(Tuning::Plan::small_batch >= 0, "tbe: a tuning's Plan::small_batch must be at least 0");
  static_assert(is_within(Tuning::Sort::keys_per_thread, 8, 32),
                "tbe: a tuning's Sort::keys_per_thread must be from 8 to 32");
  static_assert(is_within(Tuning::Sort::min_blocks, 1, 4), "tbe: a tuning's Sort::min_blocks must be from 1 to 4");
  static_assert(is_within(Tuning::Scan::values_per_thread, 1, 16),
                "tbe: a tuning's Scan::values_per_thread must be from 1 to 16");
  static_assert(is_within(Tuning::Pieces::terms_in_flight, 1, 16) && is_within(Tuning::Routing::terms_in_flight, 1, 16),
                "tbe: terms_in_flight must be from 1 to 16 in a tuning's Pieces and Routing");
  static_assert(is_within(Tuning::Reduce::max_dim, 0, 128), "tbe: a tuning's Reduce::max_dim must be from 0 to 128");
  static_assert(Tuning::WideReduce::columns_per_lane == 8 || Tuning::WideReduce::columns_per_lane == 16,
                "tbe: a tuning's WideReduce::columns_per_lane must be 8 or 16");
  static_assert(is_within(Tuning::Cache::warps, 1, 64), "tbe: a tuning's Cache::warps must be from 1 to 64");
  static_assert(is_within(Tuning::Cache::chunks_in_flight, 1, 8),
                "tbe: a tuning's Cache::chunks_in_flight must be from 1 to 8");
  static_assert(Tuning::Permute::chunks_per_thread >= 1,
                "tbe: a tuning's Permute::chunks_per_thread must be at least 1");
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
