// What an owner must know of the streams that use its memory. `detail::OneQueue` has the form.
#pragma once

#include <functional>

#include "memory.cuh"

TBE_CUDA_NAMESPACE_BEGIN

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
