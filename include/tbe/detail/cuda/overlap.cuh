// Runs work on a device's side stream, beside its main one.
#pragma once

#include <cuda_runtime.h>

#include "../../core/status.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Forks and joins by an event, so the host never waits and a graph captures both streams. The device must have a side
/// stream.
class Overlap {
 public:
  Overlap() = default;
  Overlap(const Overlap&) = delete;
  Overlap& operator=(const Overlap&) = delete;
  ~Overlap() {
    if (event_ != nullptr) static_cast<void>(checked(cudaEventDestroy(event_)));
  }

  /// The side stream waits for what the main stream holds now.
  template <class Device>
  Status fork(const Device& device) {
    if (event_ == nullptr) TBE_DETAIL_TRY(checked(cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)));
    return order(device.stream(), device.side()->stream());
  }

  /// The main stream waits for what the side stream holds now.
  template <class Device>
  Status join(const Device& device) {
    return order(device.side()->stream(), device.stream());
  }

 private:
  /// A wait is for the event as it was last recorded, so one event serves every call.
  Status order(cudaStream_t first, cudaStream_t second) {
    TBE_DETAIL_TRY(checked(cudaEventRecord(event_, first)));
    return checked(cudaStreamWaitEvent(second, event_, 0));
  }

  cudaEvent_t event_ = nullptr;
};

TBE_CUDA_NAMESPACE_END
