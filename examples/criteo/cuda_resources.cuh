// Owners of the CUDA runtime's handles. They throw if CUDA fails.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <memory>
#include <stdexcept>
#include <string>
#include <type_traits>

namespace example {

inline void check(cudaError_t error, const char* failure = "a CUDA call failed") {
  if (error != cudaSuccess) throw std::runtime_error(std::string(failure) + ": " + cudaGetErrorString(error));
}

template <class Pointer>
using Handle = std::unique_ptr<std::remove_pointer_t<Pointer>, cudaError_t (*)(Pointer)>;

inline int highest_priority() {
  int lowest = 0;
  int highest = 0;
  check(cudaDeviceGetStreamPriorityRange(&lowest, &highest));
  return highest;
}

/// One that does not take turns with the default stream.
inline Handle<cudaStream_t> make_stream(int priority = 0) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithPriority(&stream, cudaStreamNonBlocking, priority));
  return {stream, cudaStreamDestroy};
}

inline Handle<cudaEvent_t> make_event() {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
  return {event, cudaEventDestroy};
}

template <class T>
Handle<T*> make_device_array(std::size_t size) {
  T* memory = nullptr;
  check(cudaMalloc(&memory, size * sizeof(T)), "cannot allocate a batch on the GPU");
  return {memory, [](T* allocated) { return cudaFree(allocated); }};
}

/// Page-locks host memory while the result lives. A copy from any other host memory can make the host wait.
inline Handle<void*> page_lock(const void* memory, std::size_t bytes) {
  void* const start = const_cast<void*>(memory);
  check(cudaHostRegister(start, bytes, cudaHostRegisterDefault), "cannot page-lock the log");
  return {start, [](void* locked) {
            cudaDeviceSynchronize();  // After an exception, copies may still be queued.
            return cudaHostUnregister(locked);
          }};
}

inline void require_gpu(const std::string& user) {
  int count = 0;
  check(cudaGetDeviceCount(&count), (user + " found no GPU").c_str());
  if (count == 0) throw std::runtime_error(user + " found no GPU");
}

}  // namespace example
