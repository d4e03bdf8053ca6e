// The one device that a library is compiled for: CUDA under nvcc, and otherwise the CPU.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>
#include <stdexcept>
#include <tbe/tbe.hpp>

#include "interface.hpp"

#ifdef __CUDACC__
#include <tbe/cuda.cuh>
#endif

namespace tbe_torch {

using Bytes = tbe::MatrixView<std::byte>;

#ifdef __CUDACC__

using Device = tbe::Cuda;

inline Device device_of(const On& on) { return {static_cast<cudaStream_t>(on.stream)}; }

inline void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

/// From device memory to device memory, without waiting.
inline void copy_within(const On& on, void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDeviceToDevice, device_of(on).stream()));
}

inline void copy_within(const On& on, const Bytes& to, const Bytes& from) {
  const auto size = [](std::int64_t count) { return static_cast<std::size_t>(count); };
  check(cudaMemcpy2DAsync(to.data, size(to.stride), from.data, size(from.stride), size(to.cols), size(to.rows),
                          cudaMemcpyDeviceToDevice, device_of(on).stream()));
}

#else

using Device = tbe::Cpu;

inline Device device_of(const On& on) { return Device(on.threads); }

inline void copy_within(const On& /*on*/, void* to, const void* from, std::size_t bytes) {
  if (bytes != 0) std::memcpy(to, from, bytes);
}

inline void copy_within(const On& on, const Bytes& to, const Bytes& from) {
  for (std::int64_t row = 0; row < to.rows; ++row)
    copy_within(on, to.data + row * to.stride, from.data + row * from.stride, static_cast<std::size_t>(to.cols));
}

#endif

}  // namespace tbe_torch
