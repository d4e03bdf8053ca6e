// The CPU device.
#pragma once

#include "../detail/cpu/backward/kept.hpp"
#include "../detail/cpu/backward/plan.hpp"
#include "../detail/cpu/backward/update.hpp"
#include "../detail/cpu/lookup/forward.hpp"
#include "../detail/cpu/memory.hpp"
#include "../detail/cpu/permute.hpp"
#include "../detail/cpu/precompiled.hpp"
#include "../detail/index/cpu/kernels.hpp"
#include "../routing/detail/cpu/bucketize.hpp"
#include "../routing/detail/cpu/expand.hpp"

TBE_NAMESPACE_BEGIN
/// @cond Programs never spell this namespace.
inline namespace TBE_DETAIL_CPU_ABI {
/// @endcond

/// Runs operations on the host, and returns when they are done. Results do not depend on the number of threads.
template <class Tuning>
class BasicCpu {
 public:
  /// Uses `omp_get_max_threads()`, as it is at each call; without OpenMP, the calling thread.
  BasicCpu() { detail::cpu::require_tuning<Tuning>(); }

  /// Uses up to `threads` threads, of OpenMP or, if it is given, of `parallel_for`.
  explicit BasicCpu(int threads, ParallelFor parallel_for = {}) : BasicCpu() {
    threads_ = detail::max(threads, 1);
    parallel_for_ = std::move(parallel_for);
  }

  /// The same device, held to `limit` or the best below it that this processor has.
  BasicCpu limited_to(Isa limit) const {
    BasicCpu limited = *this;
    if (limit < isa_) limited.isa_ = detail::cpu::best_of(detail::cpu::compiled_isas<Tuning>, limit);
    return limited;
  }

  /// The instruction set whose kernels this device runs.
  Isa isa() const { return isa_; }

  /// The most threads that a call would use now.
  int threads() const {
    if (parallel_for_) return threads_;
    return threads_ != 0 && detail::cpu::has_openmp ? threads_ : detail::cpu::default_threads();
  }

  /// Zeroed memory, on 2 MiB pages where the system grants them.
  static Allocator allocator() { return {detail::cpu::allocate, detail::cpu::deallocate, nullptr, true}; }

  // The rest is what `ops/` and the owners ask of any device.

  static constexpr bool on_host = true;   ///< Calls take host containers, and have finished when they return.
  static constexpr bool has_data = true;  ///< Its memory holds values, unlike Meta's.

  static constexpr bool has_keys = Tuning::keys;  ///< Whether it has kernels for keyed tables.

  using FaultPoller = NoFaultPoller;  ///< Every call returns its own fault, so there is none to poll.

  /// Queues a copy of a few kilobytes at most from the host. The source may be reused at once.
  Status upload(void* to, const void* from, std::size_t bytes) const { return copy(to, from, bytes); }

  /// Copies between the host and the device, either way, after the queued work. Returns when done.
  Status copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes != 0) std::memcpy(to, from, bytes);
    return {};
  }

  /// Sets each of `values` to `value`.
  Status fill(Span<float> values, float value) const {
    std::fill(values.begin(), values.end(), value);
    return {};
  }

  /// The bytes that the plan of a batch within `capacity` needs.
  std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::cpu::plan_bytes(layout, capacity);
  }

  /// The bytes of scratch that planning such a batch, or its backward pass, needs on this many threads.
  std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::cpu::scratch_bytes(layout, capacity, threads());
  }

  /// Runs one checked call, and returns any fault in its data. `arguments` are the call, after the layout if the call
  /// has tables.
  template <class... Arguments>
  Status run([[maybe_unused]] const Arguments&... arguments) const {
#if TBE_DETAIL_HOST_PASS
    if (supported_ == 0)
      return detail::invalid("this processor has none of the instruction sets that the tuning names");

    if constexpr (detail::is_precompiled<Tuning, Arguments...>) {
      return detail::Precompiled<Arguments...>::run(settings(), arguments...);
    } else {
      const int size = parallel_for_ ? threads() : detail::cpu::useful_threads(threads());
      const detail::cpu::Team team{size, size, parallel_for_ ? &parallel_for_ : nullptr, Tuning::task_bytes};
      return detail::cpu::run(arguments..., detail::cpu::Context<Tuning>{team, isa_});
    }

#else
    return {};
#endif
  }

 private:
  friend detail::Access;
  detail::CpuSettings settings() const { return {threads(), parallel_for_, isa_}; }

  int threads_ = 0;
  ParallelFor parallel_for_;
  unsigned supported_ = detail::cpu::supported_isas() & detail::cpu::compiled_isas<Tuning>;
  Isa isa_ = supported_ == 0 ? Isa::portable : detail::cpu::best_of(supported_, Isa::avx512);
};

/// The CPU device with the default tuning.
using Cpu = BasicCpu<CpuTuning>;

/// @cond
}  // namespace TBE_DETAIL_CPU_ABI
/// @endcond
TBE_NAMESPACE_END
