// Filling and initialising device memory, and following the streams that use it.
#pragma once

#include <functional>

#include "../base/exceptions.hpp"
#include "../kernels/initial_values.hpp"
#include "allocator.cuh"
#include "in_place.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Host bytes that travel as a kernel's argument. Unlike a copy from pageable memory that never waits, and a graph
/// captures the values rather than their address.
template <int capacity>
struct Parcel {
  unsigned char* destination;
  unsigned char bytes[capacity];

  TBE_DETAIL_DEVICE void operator()(std::int64_t i) const { destination[i] = bytes[i]; }
};

template <int capacity, class Tuning>
Status send_parcels(void* to, const void* from, std::size_t bytes, const Queue<Tuning>& queue) {
  for (std::size_t done = 0; done < bytes; done += capacity) {
    const std::size_t size = min<std::size_t>(capacity, bytes - done);
    ForEachCall<Parcel<capacity>> call{static_cast<std::int64_t>(size), {static_cast<unsigned char*>(to) + done, {}}};
    std::memcpy(call.body.bytes, static_cast<const unsigned char*>(from) + done, size);
    TBE_DETAIL_TRY(run(call, queue));
  }
  return {};
}

struct Fill {
  float* values;
  float value;

  TBE_DETAIL_DEVICE void operator()(std::int64_t i) const { values[i] = value; }
};

template <class emb_t>
TBE_DETAIL_KERNEL void fill_initial_values(const InitializeCall<emb_t> call) {
  const TableInfo& table = call.tables.tables[call.table];
  const TableRandom random(call.seed, 0, table);
  for_each_thread(table.rows() * table.dim, [&](std::int64_t i) {
    const std::int64_t row = i / table.dim;
    const auto column = static_cast<int>(i - row * table.dim);
    table.row<emb_t>(row)[column] =
        table.resolver.ids.is_padding(row) ? emb_t{} : initial_value<emb_t>(call.sampler, random.row(row), column);
  });
}

template <class emb_t, class Tuning>
Status run(const Layout& layout, const InitializeCall<emb_t>& call, const Queue<Tuning>& queue) {
  return queue.launch_threads(fill_initial_values, layout.table(call.table).rows * layout.table(call.table).dim, call);
}

template <class emb_t>
TBE_DETAIL_KERNEL void draw_entries(const TBE_DETAIL_IN_PLACE DrawCall<emb_t> call) {
  for_each_warp<std::int64_t>(call.rows.ids.size(), [&](std::int64_t entry) { call.draw(entry, WarpLanes()); });
}

template <class emb_t, class Tuning>
Status run(const DrawCall<emb_t>& call, const Queue<Tuning>& queue) {
  return queue.launch_warps(draw_entries, size_of(call.rows.ids), call);
}

/// What an owner must know of the streams that use its memory. `detail::OneQueue` has the form.
struct Queues {
  template <class Device>
  static Capture capture_on(const Device& device) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    unsigned long long id = 0;
    const bool is_known = checked(cudaStreamGetCaptureInfo(device.stream(), &status, &id)).ok();
    return is_known && status != cudaStreamCaptureStatusNone ? id + 1 : no_capture;
  }

  class Fence {
   public:
    template <class Device>
    Status wait(const Device& device, Capture capture) const {
      if (capture == no_capture) return event_.hold_back(device.stream());
      return capture == recorded_in_ ? captured_.hold_back(device.stream()) : Status{};
    }
    template <class Device>
    Status record(const Device& device, Capture capture) {
      if (capture == no_capture) return event_.record(device.stream());
      TBE_DETAIL_TRY(captured_.record(device.stream()));
      recorded_in_ = capture;
      return {};
    }

   private:
    Event event_;
    Event captured_;
    std::atomic<Capture> recorded_in_{no_capture};
  };

  static Home home() { return current_gpu(); }

  /// Waits for the whole of the current GPU: calls may have run on any stream, and so may their graphs.
  static Status finish() { return checked(cudaDeviceSynchronize()); }

  /// The library's own allocator waits by itself.
  template <class Device>
  static std::function<bool()> drain(const Device& /*device*/, const Allocator& allocator) {
    if (allocator.deallocate == deallocate) return [] { return true; };
    return [] {
      const int error = finish().device_code();
      // After any other error the GPU runs nothing more.
      return error != cudaErrorStreamCaptureUnsupported && error != cudaErrorStreamCaptureInvalidated;
    };
  }

  // These work while a graph is being captured, and add nothing to it.

  static Allocator graph_allocator() {
    const auto beside_captures = [](void* context, std::size_t bytes, Placement placement) {
      const BesideCaptures beside;
      return allocate(context, bytes, placement);
    };
    return {beside_captures, deallocate, nullptr, false, allocation_failure};
  }

  /// Returns `job(stream)` when the work that it has queued on a stream of its own is done.
  template <class Job>
  static Status run_now(const Job& job) {
    const BesideCaptures beside;
    cudaStream_t own = nullptr;
    TBE_DETAIL_TRY(checked(cudaStreamCreateWithFlags(&own, cudaStreamNonBlocking)));
    const Status queued = without_throwing([&] { return job(own); });
    const Status done = checked(cudaStreamSynchronize(own));
    static_cast<void>(checked(cudaStreamDestroy(own)));
    return queued.ok() ? done : queued;
  }

  /// Copies from the host to memory that no queued work uses, and returns when that is done.
  static Status write_now(void* to, const void* from, std::size_t bytes) {
    return run_now([&](cudaStream_t own) { return checked(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, own)); });
  }
};

TBE_CUDA_NAMESPACE_END
