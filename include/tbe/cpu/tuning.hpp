// The constants of the CPU kernels.
#pragma once

#include "../core/config.hpp"
#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// Derive from this, override what differs, and name the result in `BasicCpu`.
struct CpuTuning {
  /// How far ahead of the row in use, in bytes of rows, a lookup requests the next from memory. It is long because
  /// with skewed ids most of those rows are in the cache already.
  static constexpr int prefetch_bytes = 12 * 1024;
  /// The same for an update, whose rows are all distinct.
  static constexpr int backward_prefetch_bytes = 8 * 1024;
  /// An fp32 output of this size or more is written past the caches, where its rows are whole, aligned cache lines.
  static constexpr int streaming_bytes = 4 * 1024 * 1024;
  /// A task moves about this many bytes or more, and a call with fewer than two tasks stays on the calling thread.
  static constexpr int task_bytes = 128 * 1024;
  /// Widths that get kernels of their own. Every other width takes a general kernel.
  using widths = Widths<>;
};

namespace detail::cpu {

template <class Tuning>
constexpr void require_tuning() {
  static_assert(Tuning::prefetch_bytes >= 0 && Tuning::backward_prefetch_bytes >= 0,
                "tbe: a tuning's prefetch_bytes must not be negative");
  static_assert(Tuning::task_bytes > 0, "tbe: a tuning's task_bytes must be positive");
  require_widths(typename Tuning::widths{});
}

}  // namespace detail::cpu
TBE_NAMESPACE_END
