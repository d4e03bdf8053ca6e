// The one place that calls CUB.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "../../core/span.hpp"
#include "../arena.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Calls `algorithm(scratch, bytes)`, first to size its scratch and then to run it.
template <class Algorithm>
Status run_cub(Span<std::byte> scratch, Algorithm algorithm) {
  std::size_t bytes = 0;
  TBE_DETAIL_TRY(checked(algorithm(nullptr, bytes)));
  if (bytes > scratch.size())
    return invalid("this version of CUB needs {} bytes of scratch, more than the {} allowed for", bytes,
                   scratch.size());
  return checked(algorithm(scratch.data(), bytes));
}

template <class Key>
struct Pairs {
  Key* keys;
  std::uint32_t* values;
};

template <class Key>
struct Sort {
  Pairs<Key> from;
  Pairs<Key> to;
  int count;
  int bits;

  /// Stable.
  Status run(Span<std::byte> scratch, cudaStream_t stream) const {
    return run_cub(scratch, [&](void* memory, std::size_t& bytes) {
      return CUB_NS_QUALIFIER::DeviceRadixSort::SortPairs(memory, bytes, from.keys, to.keys, from.values, to.values,
                                                          count, 0, bits, stream);
    });
  }
};

/// Replaces each value with the sum up to and including it.
template <class T, class Tuning>
Status running_sum(Span<T> values, Span<std::byte> scratch, const Queue<Tuning>& queue) {
  return run_cub(scratch, [&](void* memory, std::size_t& bytes) {
    return CUB_NS_QUALIFIER::DeviceScan::InclusiveSum(memory, bytes, values.data(), values.data(),
                                                      static_cast<int>(values.size()), queue.stream);
  });
}

TBE_CUDA_NAMESPACE_END
