// The constants of the CPU kernels.
#pragma once

#include "../core/config.hpp"
#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// An instruction set, in rising order. `portable` is four lanes of whatever the compiler targets.
enum class Isa { portable, neon, avx2, avx512 };

/// A list of instruction sets, for `CpuTuning::isas`.
template <Isa... sets>
struct Isas {};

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
  /// Leaves out the general kernels that keep a row in registers. Widths that are not named still work, more slowly.
  static constexpr bool only_named_widths = false;

  /// False leaves out the code for keyed tables, which are then refused.
  static constexpr bool keys = true;
  /// The instruction sets that get kernels, such as `Isas<Isa::avx2>`. The empty list means the best one of the
  /// processor that `-march` names, or else all of them. On a processor that has none of the list, every operation
  /// returns an error.
  using isas = Isas<>;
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
