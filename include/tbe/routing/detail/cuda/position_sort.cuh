// Runs a PositionSort.
#pragma once

#include <cstdint>

#include "../../../detail/cuda/cub.cuh"
#include "../../../detail/cuda/runtime.cuh"
#include "../scratch.hpp"

TBE_CUDA_NAMESPACE_BEGIN

template <class Key, class Tuning>
Status sort_positions(const PositionSort& sort, std::int64_t count, Key largest_key, const Queue<Tuning>& queue) {
  if (count == 0) return {};
  return Sort<Key>{{sort.keys, sort.positions},
                   {sort.sorted_keys, sort.sorted_positions},
                   static_cast<int>(count),
                   max(bit_width(largest_key), 1)}
      .run(sort.bytes, queue.stream);
}

TBE_CUDA_NAMESPACE_END
