// What an owner must know of the streams that use its memory. `detail::OneQueue` has the form.
#pragma once

#include <cuda_runtime.h>

#include "../../core/allocator.hpp"
#include "../../core/status.hpp"
#include "../owners/queues.hpp"
#include "memory.cuh"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct Queues {
  template <class Device>
  static bool capturing(const Device& device) {
    cudaStreamCaptureStatus status = cudaStreamCaptureStatusNone;
    return checked(cudaStreamIsCapturing(device.stream(), &status)).ok() && status != cudaStreamCaptureStatusNone;
  }

  /// An event cannot cross the edge of a capture, so a graph's work is ordered only by where it is launched.
  class Fence {
   public:
    Fence() = default;
    Fence(const Fence&) = delete;
    Fence& operator=(const Fence&) = delete;
    ~Fence() {
      if (event_ != nullptr) static_cast<void>(checked(cudaEventDestroy(event_)));
    }

    template <class Device>
    Status wait(const Device& device) {
      captured_ = capturing(device);
      if (captured_) return {};
      return checked(event_ == nullptr ? cudaEventCreateWithFlags(&event_, cudaEventDisableTiming)
                                       : cudaStreamWaitEvent(device.stream(), event_, 0));
    }
    template <class Device>
    Status record(const Device& device) {
      return captured_ ? Status{} : checked(cudaEventRecord(event_, device.stream()));
    }

   private:
    cudaEvent_t event_ = nullptr;
    bool captured_ = false;
  };

  /// Waits for the whole GPU, as `cudaFree` does: calls may have run on any stream, and so may their graphs.
  template <class Device>
  static Drain drain(const Device& /*device*/, const Allocator& allocator) {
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
