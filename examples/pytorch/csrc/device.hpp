// The one device that a library is compiled for: CUDA under nvcc, and otherwise the CPU.
#pragma once

#include <cstddef>
#include <cstring>
#include <stdexcept>
#include <tbe/tbe.hpp>

#include "interface.hpp"

#ifdef __CUDACC__
#include <tbe/cuda.cuh>
#endif

namespace tbe_torch {

#ifdef __CUDACC__

using Device = tbe::Cuda;

inline Device device_of(const On& on) { return {static_cast<cudaStream_t>(on.stream)}; }

/// From device memory to device memory, without waiting.
inline void copy_within(const On& on, void* to, const void* from, std::size_t bytes) {
  if (bytes == 0) return;
  const cudaError_t error = cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, device_of(on).stream());
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

#else

using Device = tbe::Cpu;

inline Device device_of(const On& on) { return Device(on.threads); }

inline void copy_within(const On& /*on*/, void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

#endif

}  // namespace tbe_torch
