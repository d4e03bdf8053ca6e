// The CUDA runtime behind Status: errors, launches and grid sizes.
#pragma once

#include <cuda_runtime.h>

#include "../base/queues.hpp"
#include "abi.cuh"
#include "backward/workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

inline constexpr unsigned all_lanes = 0xffffffffU;
inline constexpr int most_block_threads = 256;

inline Status checked(cudaError_t error) {
  if (error == cudaSuccess) return {};
  // It is reported here; left behind, it would fail the caller's next call that looks.
  static_cast<void>(cudaGetLastError());
  if (error == cudaErrorMemoryAllocation) return {Code::out_of_memory, "out of memory: CUDA cannot allocate"};
  return Status(Code::device_error, "CUDA error {}: {name}", static_cast<int>(error)).about(cudaGetErrorString(error));
}

inline int enter_gpu(int number) {
  int before = number;
  if (checked(cudaGetDevice(&before)).ok() && before != number) static_cast<void>(checked(cudaSetDevice(number)));
  return before;
}

inline Home current_gpu() {
  int number = 0;
  return checked(cudaGetDevice(&number)).ok() ? Home{number, enter_gpu} : Home{};
}

/// While it lives, this thread may allocate, and wait for other streams, without spoiling a capture.
class BesideCaptures {
 public:
  BesideCaptures() { exchange(); }
  BesideCaptures(const BesideCaptures&) = delete;
  BesideCaptures& operator=(const BesideCaptures&) = delete;
  ~BesideCaptures() { exchange(); }

 private:
  void exchange() { static_cast<void>(checked(cudaThreadExchangeStreamCaptureMode(&mode_))); }

  cudaStreamCaptureMode mode_ = cudaStreamCaptureModeRelaxed;
};

/// A point in a stream's work. A wait is for the point that was recorded last, so one event serves every call.
class Event {
 public:
  Event() = default;
  Event(const Event&) = delete;
  Event& operator=(const Event&) = delete;
  ~Event() {
    if (event_ != nullptr) static_cast<void>(checked(cudaEventDestroy(event_)));
  }

  Status open() {
    return event_ != nullptr ? Status{} : checked(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming));
  }

  Status record(cudaStream_t stream) {
    TBE_DETAIL_TRY(open());
    return checked(cudaEventRecord(event_, stream));
  }
  Status hold_back(cudaStream_t stream) const {
    return event_ == nullptr ? Status{} : checked(cudaStreamWaitEvent(stream, event_, 0));
  }
  cudaError_t query() const { return cudaEventQuery(event_); }

 private:
  cudaEvent_t event_ = nullptr;
};

/// The threads in a block of the kernels that `Kernel`, a nested struct of the tuning, describes.
template <class Tuning, class Kernel>
inline constexpr int threads_of = Kernel::block_threads != 0 ? Kernel::block_threads : Tuning::block_threads;

/// Queues kernels on one stream. A kernel whose grid is sized here strides over its work, so any grid gives the same
/// result.
template <class Tuning>
struct Queue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 1;
  int block_threads = Tuning::block_threads;  // Where a call below is given 0 threads.

  Status open(cudaStream_t on) {
    int device = 0;
    stream = on;
    TBE_DETAIL_TRY(checked(cudaGetDevice(&device)));
    return checked(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  }

  /// The same queue, with the block size of one of the tuning's nested structs.
  template <class Kernel>
  Queue with(Kernel /*kernel*/) const {
    return {stream, multiprocessors, threads_of<Tuning, Kernel>};
  }

  /// About as many as can run at once.
  std::int64_t resident_warps() const { return std::int64_t{multiprocessors} * Tuning::Grid::resident_warps; }

  /// Enough for this many warps, unless that is far more than can run at once.
  unsigned blocks_for_warps(std::int64_t warps, int threads = 0) const {
    const std::int64_t launched = min(max<std::int64_t>(warps, 1), Tuning::Grid::waves * resident_warps());
    return static_cast<unsigned>(divide_up<std::int64_t>(launched, block_of(threads) / warp_size));
  }
  unsigned blocks_for_threads(std::int64_t count, int threads = 0) const {
    return blocks_for_warps(divide_up<std::int64_t>(count, warp_size), threads);
  }

  template <class Arguments>
  Status launch(void (*kernel)(Arguments), dim3 grid, Arguments arguments, int threads = 0) const {
    void* pointers[] = {&arguments};
    return checked(
        cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, dim3(block_of(threads)), pointers, 0, stream));
  }

 private:
  unsigned block_of(int threads) const { return static_cast<unsigned>(threads != 0 ? threads : block_threads); }
};

/// `T`, named so that a kernel that takes it is compiled only when the template around it is used.
template <class T, class Parameter>
using Dependent = std::conditional_t<std::is_void_v<Parameter>, void, T>;

TBE_DETAIL_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
TBE_DETAIL_DEVICE unsigned lanes_before() { return (1U << lane_index()) - 1; }
TBE_DETAIL_DEVICE unsigned warp_in_block() { return threadIdx.x / warp_size; }
/// Along x only.
TBE_DETAIL_DEVICE unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
TBE_DETAIL_DEVICE unsigned thread_count() { return gridDim.x * blockDim.x; }
TBE_DETAIL_DEVICE unsigned warp_index() { return thread_index() / warp_size; }
TBE_DETAIL_DEVICE unsigned warp_count() { return thread_count() / warp_size; }

/// Calls `body(i)` for each i below `count`, spread over the threads along x.
template <class Index, class Body>
TBE_DETAIL_DEVICE void for_each_thread(Index count, Body body) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) body(static_cast<Index>(i));
}

TBE_CUDA_NAMESPACE_END
