// The constants of the CPU kernels.
#pragma once

#include "../core/config.hpp"
#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// Derive from this, override what differs, and name the result in `BasicCpu`.
struct CpuTuning {
  /// How far ahead of the row in use, in bytes of rows, the next is requested from memory.
  static constexpr int prefetch_bytes = 8192;
  /// A task moves about this many bytes or more, and a call with fewer than two tasks stays on the calling thread.
  static constexpr int task_bytes = 128 * 1024;
  /// Widths that get kernels of their own. Every other width takes a general kernel.
  using widths = Widths<>;
};

namespace detail::cpu {

template <class Tuning>
constexpr void require_tuning() {
  static_assert(Tuning::prefetch_bytes >= 0, "tbe: a tuning's prefetch_bytes must not be negative");
  static_assert(Tuning::task_bytes > 0, "tbe: a tuning's task_bytes must be positive");
  require_widths(typename Tuning::widths{});
}

}  // namespace detail::cpu
TBE_NAMESPACE_END
