// The default allocator on CUDA: device, managed and page-locked memory.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include "../../core/table_memory.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

inline std::size_t page_bytes() { return static_cast<std::size_t>(sysconf(_SC_PAGESIZE)); }

inline bool gpu_has(cudaDeviceAttr ability) {
  int value = 0;
  return checked(cudaDeviceGetAttribute(&value, ability, current_gpu().number)).ok() && value != 0;
}

/// Data loaders fork, and would otherwise copy the page tables of a whole table, or its locked pages themselves.
inline void keep_from_children([[maybe_unused]] void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef MADV_DONTFORK
  // Only whole pages, since the rest may hold other allocations.
  const std::size_t before = -reinterpret_cast<std::uintptr_t>(memory) % page_bytes();
  if (bytes > before)
    madvise(static_cast<std::byte*>(memory) + before, (bytes - before) / page_bytes() * page_bytes(), MADV_DONTFORK);
#endif
}

/// Keeps managed memory on the host, mapped into the device, instead of letting random rows migrate page by page.
/// It is only advice. Some systems would refuse it, and that error would replace one of the caller's.
inline void keep_on_host(void* memory, std::size_t bytes) {
  if (!gpu_has(cudaDevAttrConcurrentManagedAccess)) return;
#if CUDART_VERSION >= 13000
  const cudaMemLocation host{cudaMemLocationTypeHost, 0};
  const cudaMemLocation reader{cudaMemLocationTypeDevice, current_gpu().number};
#else
  const int host = cudaCpuDeviceId;
  const int reader = current_gpu().number;
#endif
  static_cast<void>(checked(cudaMemAdvise(memory, bytes, cudaMemAdviseSetPreferredLocation, host)));
  static_cast<void>(checked(cudaMemAdvise(memory, bytes, cudaMemAdviseSetAccessedBy, reader)));
}

/// `cudaHostAlloc` can hold a lock against other processes for as long as it faults its pages in. So the pages of a
/// large block are faulted in here, and CUDA only registers them.
inline bool registers_pages(std::size_t bytes) {
  constexpr std::size_t least_bytes = std::size_t{1} << 22;
  return bytes >= least_bytes && gpu_has(cudaDevAttrHostRegisterSupported) &&
         gpu_has(cudaDevAttrCanUseHostPointerForRegisteredMem);
}

inline Status allocate_locked(void*& memory, std::size_t bytes) {
  if (!registers_pages(bytes))
    return checked(cudaHostAlloc(&memory, bytes, cudaHostAllocMapped | cudaHostAllocPortable));
  const Status too_large(Code::out_of_memory, "out of memory: the host cannot allocate");
  // A system that promises any amount would kill the process below.
  if (bytes / page_bytes() >= static_cast<std::size_t>(sysconf(_SC_PHYS_PAGES))) return too_large;
  memory = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (memory == MAP_FAILED) return too_large;
  keep_from_children(memory, bytes);
  for (std::size_t byte = 0, page = page_bytes(); byte < bytes; byte += page)
    static_cast<volatile char*>(memory)[byte] = 0;
  const Status status = checked(cudaHostRegister(memory, bytes, cudaHostRegisterMapped | cudaHostRegisterPortable));
  if (!status.ok()) munmap(memory, bytes);
  return status;
}

/// Of this thread's last `allocate`. The runtime's own last error may be the caller's.
inline thread_local Status allocation_status;

inline void* allocate(void* /*context*/, std::size_t bytes, Placement placement) {
  void* memory = nullptr;
  const bool managed = placement == Placement::managed;
  allocation_status = placement == Placement::cached
                          ? allocate_locked(memory, bytes)
                          : checked(managed ? cudaMallocManaged(&memory, bytes) : cudaMalloc(&memory, bytes));
  if (!allocation_status.ok()) return nullptr;
  if (managed) keep_on_host(memory, bytes);
  if (managed) keep_from_children(memory, bytes);
  return memory;
}

/// It waits for the GPU, as `cudaFree` does.
inline void deallocate(void* /*context*/, void* memory, std::size_t bytes) {
  cudaPointerAttributes attributes{};
  const bool locked =
      checked(cudaPointerGetAttributes(&attributes, memory)).ok() && attributes.type == cudaMemoryTypeHost;
  if (!locked || !registers_pages(bytes)) {
    static_cast<void>(checked(locked ? cudaFreeHost(memory) : cudaFree(memory)));
  } else if (checked(cudaDeviceSynchronize()).ok() && checked(cudaHostUnregister(memory)).ok()) {
    munmap(memory, bytes);
  }
}

inline Status allocation_failure(void* /*context*/) {
  const Status status = std::exchange(allocation_status, {});
  return status.code() == Code::device_error ? status : Status{};
}

TBE_CUDA_NAMESPACE_END
