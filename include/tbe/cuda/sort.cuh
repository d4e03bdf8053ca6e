// The one place that calls CUB.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "../core/span.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// CUB cannot size its scratch without a device, so this is an upper bound, checked at each launch. CUB keeps a copy of
/// the keys and values, and a count of each digit for each tile.
inline std::size_t sort_scratch_bytes(std::int64_t count, std::int64_t key_bytes) {
  return static_cast<std::size_t>(count * (key_bytes + 4 + 2) + (48 << 10));
}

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

/// Likewise an upper bound: a few words for each tile.
inline std::size_t scan_scratch_bytes(std::int64_t count) { return static_cast<std::size_t>(count / 4 + (8 << 10)); }

/// Replaces each value with the sum up to and including it.
template <class T, class Tuning>
Status running_sum(Span<T> values, Span<std::byte> scratch, const Queue<Tuning>& queue) {
  return run_cub(scratch, [&](void* memory, std::size_t& bytes) {
    return CUB_NS_QUALIFIER::DeviceScan::InclusiveSum(memory, bytes, values.data(), values.data(),
                                                      static_cast<int>(values.size()), queue.stream);
  });
}

TBE_CUDA_NAMESPACE_END
