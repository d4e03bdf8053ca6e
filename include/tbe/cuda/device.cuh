// The CUDA device.
#pragma once

#include "../detail/cuda/backward/kept.cuh"
#include "../detail/cuda/backward/merge.cuh"
#include "../detail/cuda/backward/per_table.cuh"
#include "../detail/cuda/backward/plan.cuh"
#include "../detail/cuda/lookup/forward.cuh"
#include "../detail/cuda/permute.cuh"
#include "../routing/detail/cuda/expand.cuh"
#include "tuning.cuh"

TBE_NAMESPACE_BEGIN
/// @cond Programs never spell this namespace.
inline namespace TBE_DETAIL_CUDA_ABI {
/// @endcond

/// The device that runs operations on an NVIDIA GPU. A call queues kernels on a stream and returns at once. The
/// stream must be of the owner's GPU, or for `ops/` of the current one. Bad ids and offsets are found when those
/// kernels run, and a later call of the owner reports them.
///
/// A device is a cheap value that owns nothing: its streams must outlive every copy of it. `TuningPolicy` is
/// CudaTuning, or a struct derived from it.
template <class TuningPolicy>
class BasicCuda {
 public:
  using Tuning = TuningPolicy;  ///< The constants of this device's kernels.

  /// Makes a device that queues its work on `stream`, which is the default stream unless it is given.
  BasicCuda(cudaStream_t stream = nullptr) : stream_(stream) { detail::gpu::require_tuning<Tuning>(); }

  /// Returns the stream that this device queues its work on.
  cudaStream_t stream() const { return stream_; }

  /// Returns this device with a second stream of the same GPU. An owner's `forward(batch, output, plan)` then builds
  /// the plan on `side` while the lookup runs. Create `side` with `cudaStreamNonBlocking`, or it takes turns with the
  /// default stream.
  BasicCuda with_side_stream(cudaStream_t side) const {
    BasicCuda both = *this;
    both.side_ = side;
    return both;
  }

  /// Returns a device that queues its work on the side stream, or nothing if `with_side_stream` gave none.
  std::optional<BasicCuda> side() const { return side_ ? std::optional<BasicCuda>(BasicCuda(*side_)) : std::nullopt; }

  /// Returns the allocator that owners use by default: `cudaMalloc`, or `cudaMallocManaged` for Placement::managed,
  /// or page-locked host memory for Placement::cached.
  static Allocator allocator() {
    return {detail::gpu::allocate, detail::gpu::deallocate, nullptr, false, detail::gpu::allocation_failure};
  }

  /// Reads a `TableSet::fault_record` without waiting, for callers of `ops/`. It cannot be copied or moved.
  class FaultPoller {
   public:
    /// Allocates an event and page-locked host memory. Call it once, before the others.
    Status open() { return contents_.open(); }
    /// Returns the fault that the previous poll fetched, if it has arrived, and queues another fetch of `record` on the
    /// device's stream. Call it once a step, outside any graph capture.
    template <class Device>
    Status poll(FaultRecord* record, const Device& device) {
      return contents_.poll(record, device);
    }
    /// Returns the fault that the previous poll fetched, if it has arrived, and queues nothing.
    Status collect() { return contents_.collect(); }

   private:
    friend detail::Access;
    detail::gpu::FaultPoller contents_;
  };

  // The rest is what `ops/` and the owners ask of any device.

  /// Orders the two streams of a device that has a side stream, without making the host wait.
  class Overlap {
   public:
    /// Makes the side stream follow the work that the main stream holds now. The first call creates an event.
    Status fork(const BasicCuda& device) { return order(device.stream_, *device.side_); }
    /// Makes the main stream follow the work that the side stream holds now. Call it after each successful `fork`.
    Status join(const BasicCuda& device) { return order(*device.side_, device.stream_); }

   private:
    Status order(cudaStream_t first, cudaStream_t second) {
      TBE_DETAIL_TRY(event_.record(first));
      return event_.hold_back(second);
    }

    detail::gpu::Event event_;
  };

  /// @cond How an owner learns what its streams are doing.
  using Queues = detail::gpu::Queues;
  /// @endcond

  static constexpr bool on_host = false;              ///< The host cannot read this device's memory.
  static constexpr bool has_data = true;              ///< This device's memory holds values, unlike Meta's.
  static constexpr bool has_keys = Tuning::keys;      ///< Whether it has kernels for keyed tables.
  static constexpr bool has_caches = Tuning::caches;  ///< Whether it has kernels for caches.
  /// A table with Placement::cached needs a cache on this device.
  static constexpr bool caches_rows() { return true; }

  /// Queues a copy of `bytes` bytes, a few kilobytes at most, from the host to the GPU. The bytes travel as a kernel's
  /// argument, so `from` may be reused at once and a graph captures their values.
  Status upload(void* to, const void* from, std::size_t bytes) const {
    constexpr int few = 256;
    constexpr int most = 3840;
    return bytes <= few ? detail::gpu::send_parcels<few>(to, from, bytes, Queue{stream_})
                        : detail::gpu::send_parcels<most>(to, from, bytes, Queue{stream_});
  }

  /// Copies `bytes` bytes between the host and the GPU, either way, after the queued work. It waits until that is done.
  Status copy(void* to, const void* from, std::size_t bytes) const {
    if (bytes != 0) TBE_DETAIL_TRY(detail::gpu::checked(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_)));
    return detail::gpu::checked(cudaStreamSynchronize(stream_));
  }

  /// Queues work that sets each of `values`, which are on the GPU, to `value`.
  Status fill(Span<float> values, float value) const {
    if (values.empty()) return {};
    if (detail::to_bits(value) == 0)
      return detail::gpu::checked(cudaMemsetAsync(values.data(), 0, values.size() * sizeof(float), stream_));
    return run(detail::ForEachCall<detail::gpu::Fill>{detail::size_of(values), {values.data(), value}});
  }

  /// Returns the bytes that the plan of a batch within `capacity` needs. The tuning does not change them.
  std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::gpu::plan_bytes(layout, capacity);
  }

  /// Returns the bytes of scratch that planning such a batch, or its backward pass, needs.
  std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) const {
    return detail::gpu::scratch_bytes(layout, capacity);
  }

  /// Queues the kernels of one checked call. `arguments` are the call, after the layout if the call has tables. It
  /// fails if a workspace is too small or if CUDA refuses a launch.
  template <class... Arguments>
  Status run(const Arguments&... arguments) const {
    Queue queue;
    TBE_DETAIL_TRY(queue.open(stream_));
    return detail::gpu::run(arguments..., queue);
  }

 private:
  using Queue = detail::gpu::Queue<Tuning>;

  cudaStream_t stream_;
  std::optional<cudaStream_t> side_;
};

/// The CUDA device with the default tuning.
using Cuda = BasicCuda<CudaTuning>;

/// @cond
}  // namespace TBE_DETAIL_CUDA_ABI
/// @endcond
TBE_NAMESPACE_END
