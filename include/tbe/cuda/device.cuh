// The CUDA device.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>

#include "../core/allocator.hpp"
#include "../core/config.hpp"
#include "../core/status.hpp"
#include "../detail/arena.hpp"
#include "../detail/cuda/abi.cuh"
#include "../detail/cuda/backward/gradient_checks.cuh"
#include "../detail/cuda/backward/plan.cuh"
#include "../detail/cuda/backward/sparse.cuh"
#include "../detail/cuda/backward/update.cuh"
#include "../detail/cuda/faults.cuh"
#include "../detail/cuda/lookup/forward.cuh"
#include "../detail/cuda/lookup/weight_gradient.cuh"
#include "../detail/cuda/memory.cuh"
#include "../detail/cuda/permute.cuh"
#include "../detail/cuda/rows/in_place.cuh"
#include "../detail/cuda/runtime.cuh"
#include "../routing/detail/cuda/kernels.cuh"
#include "tuning.cuh"

TBE_NAMESPACE_BEGIN
inline namespace TBE_DETAIL_CUDA_ABI {

/// Queues operations on a stream of the current GPU, and returns at once. Bad ids and offsets are found later, and
/// reported by `synchronize` or a poll.
template <class TuningPolicy>
class BasicCuda {
 public:
  using Tuning = TuningPolicy;

  /// By default the default stream.
  BasicCuda(cudaStream_t stream = nullptr) : stream_(stream) { detail::gpu::require_tuning<Tuning>(); }

  cudaStream_t stream() const { return stream_; }

  /// `cudaMalloc`, or `cudaMallocManaged` for Placement::managed.
  static Allocator allocator() {
    return {detail::gpu::allocate, detail::gpu::deallocate, nullptr, false, detail::gpu::allocation_failure};
  }

  /// Polls a `TableSet::fault_record`, for callers of `ops/`: `open()` once, then `poll(record, device)` each step.
  using FaultPoller = detail::gpu::FaultPoller;

  // The rest is what `ops/` and the owners ask of any device; see BasicCpu.

  static constexpr bool on_host = false;
  static constexpr bool has_data = true;

  Status upload(void* to, const void* from, std::size_t bytes) const {
    constexpr int few = 256;
    constexpr int most = 3840;
    const Span target(static_cast<unsigned char*>(to), bytes);
    const auto* source = static_cast<const unsigned char*>(from);
    return bytes <= few ? detail::gpu::send_parcels<few>(target, source, Queue{stream_})
                        : detail::gpu::send_parcels<most>(target, source, Queue{stream_});
  }

  Status copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes != 0) TBE_DETAIL_TRY(detail::gpu::checked(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_)));
    return detail::gpu::checked(cudaStreamSynchronize(stream_));
  }

  Status fill(Span<float> values, float value) const {
    if (values.empty()) return {};
    if (detail::to_bits(value) == 0)
      return detail::gpu::checked(cudaMemsetAsync(values.data(), 0, values.size() * sizeof(float), stream_));
    Queue queue;
    TBE_DETAIL_TRY(queue.open(stream_));
    return queue.launch(detail::gpu::fill_values<float>, queue.blocks_for_threads(detail::size_of(values)),
                        detail::gpu::Fill<float>{values, value});
  }

  std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::gpu::plan_bytes(layout, capacity);
  }

  std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::gpu::scratch_bytes(layout, capacity);
  }

  template <class... Arguments>
  Status run(const Arguments&... arguments) const {
    Queue queue;
    TBE_DETAIL_TRY(queue.open(stream_));
    return detail::gpu::run(arguments..., queue);
  }

 private:
  using Queue = detail::gpu::Queue<Tuning>;

  cudaStream_t stream_;
};

using Cuda = BasicCuda<CudaTuning>;

}  // namespace TBE_DETAIL_CUDA_ABI
TBE_NAMESPACE_END
