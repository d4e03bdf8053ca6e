// Allocating, filling and initialising device memory, and following the streams that use it.
#pragma once

#include <functional>

#include "../../core/table_memory.hpp"
#include "../kernels/initial_values.hpp"
#include "in_place.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Keeps managed memory on the host, mapped into the device, instead of letting random rows migrate page by page.
/// It is only advice. Some systems would refuse it, and that error would replace one of the caller's.
inline void keep_on_host(void* memory, std::size_t bytes) {
  int device = 0;
  int takes_advice = 0;
  if (!checked(cudaGetDevice(&device)).ok()) return;
  static_cast<void>(checked(cudaDeviceGetAttribute(&takes_advice, cudaDevAttrConcurrentManagedAccess, device)));
  if (takes_advice == 0) return;
#if CUDART_VERSION >= 13000
  const cudaMemLocation host{cudaMemLocationTypeHost, 0};
  const cudaMemLocation reader{cudaMemLocationTypeDevice, device};
#else
  const int host = cudaCpuDeviceId;
  const int reader = device;
#endif
  static_cast<void>(checked(cudaMemAdvise(memory, bytes, cudaMemAdviseSetPreferredLocation, host)));
  static_cast<void>(checked(cudaMemAdvise(memory, bytes, cudaMemAdviseSetAccessedBy, reader)));
}

/// Of this thread's last `allocate`. The runtime's own last error may be the caller's.
inline thread_local Status allocation_status;

inline void* allocate(void* /*context*/, std::size_t bytes, Placement placement) {
  void* memory = nullptr;
  const bool managed = placement == Placement::managed;
  if (placement == Placement::cached) {
    allocation_status = checked(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  } else {
    allocation_status = checked(managed ? cudaMallocManaged(&memory, bytes) : cudaMalloc(&memory, bytes));
  }
  if (!allocation_status.ok()) return nullptr;
  if (managed) keep_on_host(memory, bytes);
  return memory;
}

inline void deallocate(void* /*context*/, void* memory, std::size_t /*bytes*/) {
  cudaPointerAttributes attributes{};
  const bool locked =
      checked(cudaPointerGetAttributes(&attributes, memory)).ok() && attributes.type == cudaMemoryTypeHost;
  static_cast<void>(checked(locked ? cudaFreeHost(memory) : cudaFree(memory)));
}

inline Status allocation_failure(void* /*context*/) {
  const Status status = std::exchange(allocation_status, {});
  return status.code() == Code::device_error ? status : Status{};
}

/// Host bytes that travel as a kernel's argument. Unlike a copy from pageable memory that never waits, and a graph
/// captures the values rather than their address.
template <int capacity>
struct Parcel {
  unsigned char* destination;
  int size;
  unsigned char bytes[capacity];
};

template <int capacity>
TBE_DETAIL_KERNEL void deliver(const TBE_DETAIL_IN_PLACE Parcel<capacity> parcel) {
  for_each_thread(parcel.size, [&](int i) { parcel.destination[i] = parcel.bytes[i]; });
}

template <int capacity, class Tuning>
Status send_parcels(Span<unsigned char> to, const unsigned char* from, const Queue<Tuning>& queue) {
  for (std::size_t done = 0; done < to.size(); done += capacity) {
    Parcel<capacity> parcel{to.data() + done, static_cast<int>(min<std::size_t>(capacity, to.size() - done)), {}};
    std::memcpy(parcel.bytes, from + done, static_cast<std::size_t>(parcel.size));
    TBE_DETAIL_TRY(queue.launch(deliver<capacity>, 1, parcel));
  }
  return {};
}

template <class T>
struct Fill {
  Span<T> values;
  T value;
};

template <class T>
TBE_DETAIL_KERNEL void fill_values(const Fill<T> fill) {
  for_each_thread(static_cast<std::int64_t>(fill.values.size()), [&](std::int64_t i) { fill.values[i] = fill.value; });
}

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
  const Table& table = layout.table(call.table);
  return queue.launch(fill_initial_values<emb_t>, queue.blocks_for_threads(table.rows * table.dim), call);
}

template <class emb_t>
TBE_DETAIL_KERNEL void draw_entries(const TBE_DETAIL_IN_PLACE DrawCall<emb_t> call) {
  for_each_warp({0, static_cast<std::int64_t>(call.rows.ids.size())},
                [&](std::int64_t entry) { call.draw(entry, WarpLanes()); });
}

template <class emb_t, class Tuning>
Status run(const DrawCall<emb_t>& call, const Queue<Tuning>& queue) {
  return queue.launch(draw_entries<emb_t>, queue.blocks_for_warps(size_of(call.rows.ids)), call);
}

/// What an owner must know of the streams that use its memory. `detail::OneQueue` has the form.
struct Queues {
  template <class Device>
  static bool capturing(const Device& device) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return checked(cudaStreamIsCapturing(device.stream(), &status)).ok() && status != cudaStreamCaptureStatusNone;
  }

  class Fence {
   public:
    template <class Device>
    Status wait(const Device& device) const {
      return event_.hold_back(device.stream());
    }
    template <class Device>
    Status record(const Device& device) {
      return event_.record(device.stream());
    }

   private:
    Event event_;
  };

  /// Waits for the whole GPU, as `cudaFree` does: calls may have run on any stream, and so may their graphs.
  template <class Device>
  static std::function<bool()> drain(const Device& /*device*/, const Allocator& allocator) {
    int own = 0;
    if (allocator.deallocate == deallocate || !checked(cudaGetDevice(&own)).ok()) return [] { return true; };
    return [own] {
      int current = own;
      const bool moves = checked(cudaGetDevice(&current)).ok() && current != own && checked(cudaSetDevice(own)).ok();
      const int error = checked(cudaDeviceSynchronize()).device_code();
      if (moves) static_cast<void>(checked(cudaSetDevice(current)));
      // After any other error the GPU runs nothing more.
      return error != cudaErrorStreamCaptureUnsupported && error != cudaErrorStreamCaptureInvalidated;
    };
  }
};

TBE_CUDA_NAMESPACE_END
