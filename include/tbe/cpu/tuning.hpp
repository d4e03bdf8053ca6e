// The settings of the CPU device: how a caller lends its own threads, and the constants of the kernels.
#pragma once

#include <functional>

#include "../core/widths.hpp"

TBE_NAMESPACE_BEGIN

/// A reference to the body of a parallel loop. It is small enough for a `std::function` to hold without allocating.
class Task {
 public:
  /// Refers to `*body`, which is called with an `int` and must outlive the task.
  template <class Body>
  explicit Task(const Body* body)
      : body_(body), call_([](const void* erased, int index) { (*static_cast<const Body*>(erased))(index); }) {}

  /// Runs the body for one index of the loop.
  template <class Index>
  void operator()(Index index) const {
    call_(body_, static_cast<int>(index));
  }

 private:
  const void* body_;
  void (*call_)(const void*, int);
};

/// Calls `task(i)` once for each i below `count`, in any order on any threads, and returns when all are done.
/// Tasks never wait for each other and never throw. If it throws, the calling thread does what is left and the call
/// succeeds; no task may then be running, or start later.
using ParallelFor = std::function<void(int count, Task task)>;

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
  static constexpr int backward_prefetch_bytes = 8 * 1024;  ///< The same for an update, whose rows are all distinct.
  /// An fp32 output of this size or more is written past the caches, where its rows are whole, aligned cache lines.
  static constexpr int streaming_bytes = 4 * 1024 * 1024;
  /// A task moves about this many bytes or more, and a call with fewer than two tasks stays on the calling thread.
  static constexpr int task_bytes = 128 * 1024;
  using widths = Widths<>;  ///< Widths that get kernels of their own. Every other width takes a general kernel.
  /// Leaves out the general kernels that keep a row in registers. Widths that are not named still work, more slowly.
  static constexpr bool only_named_widths = false;

  static constexpr bool keys = true;  ///< False leaves out the code for keyed tables, which are then refused.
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
