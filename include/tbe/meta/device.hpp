// The device with no data.
#pragma once

#include "../core/table_memory.hpp"
#include "../detail/cpu/backward/workspace.hpp"
#include "../detail/cuda/backward/workspace.hpp"
#include "../detail/kernels/calls.hpp"

TBE_NAMESPACE_BEGIN

/// A device with no data, which needs no GPU or CUDA header. It runs only an operation's checks of sizes and shapes,
/// so views may be null pointers with a size. Only the sizes of a variable batch, which are on the host, are read.
class Meta {
 public:
  /// A device whose workspaces are enough for Cuda, and for Cpu on one thread.
  Meta() = default;
  /// A device with exactly the workspaces of a Cpu that has this many threads.
  static Meta like_cpu(int threads = 1) { return {detail::max(threads, 1), false}; }
  /// A device with exactly the workspaces of Cuda.
  static Meta like_cuda() { return {0, true}; }

  /// An allocator that grants any size, and allocates nothing.
  static Allocator allocator() { return {allocate, deallocate, nullptr, true}; }

  // The rest is what `ops/` and the owners ask of any device.

  static constexpr bool on_host = true;     ///< Calls take host containers, and have finished when they return.
  static constexpr bool has_data = false;   ///< Its memory holds no values, so null pointers are not refused.
  static constexpr bool has_caches = true;  ///< It sizes caches.
  /// A table with Placement::cached has a cache if this device stands for Cuda.
  bool caches_rows() const { return cuda_; }
  using FaultPoller = NoFaultPoller;  ///< It has no faults to poll.

  /// Copies nothing, and succeeds.
  static Status upload(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { return {}; }
  /// Copies nothing, and succeeds.
  static Status copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/) { return {}; }
  /// Writes nothing, and succeeds.
  static Status fill(Span<float> /*values*/, float /*value*/) { return {}; }

  /// The bytes that a plan within `capacity` needs on the devices that this one stands for.
  std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::max(cpu_threads_ != 0 ? detail::cpu::plan_bytes(layout, capacity) : 0,
                       cuda_ ? detail::gpu::plan_bytes(layout, capacity) : 0);
  }

  /// The bytes of scratch that planning such a batch, or its backward pass, needs on those devices.
  std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::max(cpu_threads_ != 0 ? detail::cpu::scratch_bytes(layout, capacity, cpu_threads_) : 0,
                       cuda_ ? detail::gpu::scratch_bytes(layout, capacity) : 0);
  }

  /// Takes a checked call and runs nothing.
  template <class... Arguments>
  static Status run(const Arguments&... /*arguments*/) {
    return {};
  }

  /// Runs nothing, but refuses a plan's storage, or a scratch, that those devices would find too small.
  template <class index_t, class Pooling>
  Status run(const Layout& layout, const calls::Plan<index_t, Pooling>& call) const {
    const Capacity& capacity = call.header.capacity;
    TBE_DETAIL_TRY(detail::check_bytes("plan's storage", call.storage.size(), plan_bytes(layout, capacity)));
    return check_scratch<detail::cpu::PlanScratch, detail::gpu::PlanScratch>(call.scratch, layout, capacity);
  }

  /// Runs nothing, but refuses a scratch that those devices would find too small to sum a gradient in.
  template <template <class...> class Call, class... Types, class = decltype(Call<Types...>::reduction)>
  Status run(const Layout& layout, const Call<Types...>& call) const {
    return check_scratch<detail::cpu::ReduceScratch, detail::gpu::ReduceScratch>(call.reduction.scratch, layout,
                                                                                 call.reduction.plan.capacity);
  }

 private:
  Meta(int cpu_threads, bool cuda) : cpu_threads_(cpu_threads), cuda_(cuda) {}

  static void* allocate(void* /*context*/, std::size_t /*bytes*/, Placement /*placement*/) { return detail::nowhere(); }
  static void deallocate(void* /*context*/, void* /*memory*/, std::size_t /*bytes*/) {}

  template <class OnCpu, class OnCuda>
  Status check_scratch(Span<std::byte> scratch, const Layout& layout, const Capacity& capacity) const {
    const std::size_t needed = detail::max(cpu_threads_ != 0 ? detail::bytes_for<OnCpu>(layout, capacity) : 0,
                                           cuda_ ? detail::bytes_for<OnCuda>(layout, capacity) : 0);
    return detail::check_bytes("scratch", scratch.size(), needed);
  }

  int cpu_threads_ = 1;  // 0 leaves the CPU out.
  bool cuda_ = true;
};

TBE_NAMESPACE_END
