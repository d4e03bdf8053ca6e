// The CUDA runtime behind Status: errors, launches and grid sizes.
#pragma once

#include <cuda_runtime.h>

#include "../base/queues.hpp"
#include "../index/calls.hpp"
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
/// result. A kernel's template arguments are deduced from what it is given, so it is compiled only if a launch is.
template <class Tuning>
struct Queue {
  cudaStream_t stream = nullptr;
  int multiprocessors = 1;
  int block_threads = Tuning::block_threads;

  Status open(cudaStream_t on) {
    int device = 0;
    stream = on;
    TBE_DETAIL_TRY(checked(cudaGetDevice(&device)));
    return checked(cudaDeviceGetAttribute(&multiprocessors, cudaDevAttrMultiProcessorCount, device));
  }

  Queue with_threads(int threads) const { return {stream, multiprocessors, threads}; }

  /// The same queue, with the block size of one of the tuning's nested structs.
  template <class Kernel>
  Queue with(Kernel /*kernel*/) const {
    return with_threads(threads_of<Tuning, Kernel>);
  }

  /// About as many as can run at once.
  std::int64_t resident_warps() const { return std::int64_t{multiprocessors} * Tuning::Grid::resident_warps; }

  /// Enough for this many warps, unless that is far more than can run at once.
  unsigned blocks_for_warps(std::int64_t warps) const {
    const std::int64_t launched = min(max<std::int64_t>(warps, 1), Tuning::Grid::waves * resident_warps());
    return static_cast<unsigned>(divide_up<std::int64_t>(launched, block_threads / warp_size));
  }
  unsigned blocks_for_threads(std::int64_t n) const { return blocks_for_warps(divide_up<std::int64_t>(n, warp_size)); }

  template <class Arguments>
  Status launch(void (*kernel)(Arguments), dim3 grid, Arguments arguments) const {
    void* pointers[] = {&arguments};
    const dim3 block(static_cast<unsigned>(block_threads));
    return checked(cudaLaunchKernel(reinterpret_cast<const void*>(kernel), grid, block, pointers, 0, stream));
  }
  template <class Arguments>
  Status launch_warps(void (*kernel)(Arguments), std::int64_t warps, const Arguments& arguments) const {
    return launch(kernel, blocks_for_warps(warps), arguments);
  }
  template <class Arguments>
  Status launch_threads(void (*kernel)(Arguments), std::int64_t threads, const Arguments& arguments) const {
    return launch(kernel, blocks_for_threads(threads), arguments);
  }
};

TBE_HOST_DEVICE std::uintptr_t address_bits(const void* address) { return reinterpret_cast<std::uintptr_t>(address); }

TBE_DETAIL_DEVICE int lane_index() { return static_cast<int>(threadIdx.x % warp_size); }
TBE_DETAIL_DEVICE int first_lane(unsigned lanes) { return __ffs(static_cast<int>(lanes)) - 1; }
TBE_DETAIL_DEVICE unsigned lanes_before() { return (1U << lane_index()) - 1; }
TBE_DETAIL_DEVICE unsigned warp_in_block() { return threadIdx.x / warp_size; }
/// Along x only.
TBE_DETAIL_DEVICE unsigned thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }
TBE_DETAIL_DEVICE unsigned thread_count() { return gridDim.x * blockDim.x; }
TBE_DETAIL_DEVICE unsigned warp_index() { return thread_index() / warp_size; }
TBE_DETAIL_DEVICE unsigned warp_count() { return thread_count() / warp_size; }

template <class Count>
TBE_DETAIL_DEVICE void add_to_count(Count& count, int amount) {
  if (amount != 0) atomicAdd(reinterpret_cast<unsigned long long*>(&count), static_cast<unsigned long long>(amount));
}

/// Calls `body(i)` for each i below `count`, spread over the threads along x.
template <class Index, class Body>
TBE_DETAIL_DEVICE void for_each_thread(Index count, Body body) {
  for (std::int64_t i = thread_index(); i < count; i += thread_count()) body(static_cast<Index>(i));
}

/// The same with a whole warp for each i.
template <class Index, class Body>
TBE_DETAIL_DEVICE void for_each_warp(Index count, Body body) {
  for (std::int64_t i = warp_index(); i < count; i += warp_count()) body(static_cast<Index>(i));
}

/// Calls `body(row, column)` for each element of a matrix, spread along x, with no division in the loop.
template <class Body>
TBE_DETAIL_DEVICE void for_each_cell(std::int64_t rows, unsigned columns, Body body) {
  const unsigned row_step = thread_count() / columns;
  const unsigned column_step = thread_count() % columns;
  unsigned column = thread_index() % columns;
  for (std::int64_t row = thread_index() / columns; row < rows; row += row_step) {
    body(row, column);
    column += column_step;
    if (column >= columns) {
      column -= columns;
      ++row;
    }
  }
}

template <class Body>
TBE_DETAIL_KERNEL void call_for_each(const TBE_DETAIL_IN_PLACE ForEachCall<Body> call) {
  for_each_thread(call.count, [&](std::int64_t i) { call.body(i); });
}

template <class Body, class Tuning>
Status run(const ForEachCall<Body>& call, const Queue<Tuning>& queue) {
  return queue.launch_threads(call_for_each, call.count, call);
}

TBE_CUDA_NAMESPACE_END
