// The constants of the CUDA kernels.
#pragma once

#include "../core/config.hpp"
#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// Derive from this, override what differs, and name the result in `BasicCuda`.
struct CudaTuning {
  static constexpr int block_threads = 256;
  /// The most lanes that share a bag in a lookup. A row wider than they can hold takes several passes.
  static constexpr int lanes_per_bag = 32;
  /// The rows that a lookup requests before it uses the first.
  static constexpr int rows_in_flight = 8;
  /// Widths that get code of their own, in the same launch as all others.
  using widths = Widths<>;
};

namespace detail::gpu {

template <class Tuning>
constexpr void require_tuning() {
  static_assert(Tuning::block_threads >= 32 && Tuning::block_threads <= 256 && Tuning::block_threads % 32 == 0,
                "tbe: a tuning's block_threads must be a multiple of 32, at most 256");
  static_assert(Tuning::lanes_per_bag >= 1 && Tuning::lanes_per_bag <= 32,
                "tbe: a tuning's lanes_per_bag must be from 1 to 32");
  static_assert(Tuning::rows_in_flight >= 2 && Tuning::rows_in_flight <= 8 && Tuning::rows_in_flight % 2 == 0,
                "tbe: a tuning's rows_in_flight must be even, from 2 to 8");
  require_widths(typename Tuning::widths{});
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
