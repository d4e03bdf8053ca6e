// Runs a PositionSort.
#pragma once

#include <cstdint>
#include <utility>

#include "../../../detail/cuda/runtime.cuh"
#include "../../../detail/cuda/sort.cuh"
#include "../scratch.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// An even number of passes ends in the arrays where it began, so this may swap the sorted and the unsorted ones.
template <class Tuning>
Status sort_positions(PositionSort& sort, std::int64_t count, std::uint32_t largest_key, const Queue<Tuning>& queue) {
  if (count == 0) return {};
  const int passes = passes_for(largest_key);
  if (passes % 2 == 0) {
    std::swap(sort.keys, sort.sorted_keys);
    std::swap(sort.positions, sort.sorted_positions);
  }
  return run_sort({{{sort.sorted_keys, sort.sorted_positions}, {sort.keys, sort.positions}},
                   2,
                   nullptr,
                   1,
                   static_cast<unsigned>(count),
                   passes,
                   reinterpret_cast<std::uint32_t*>(sort.bytes.data())},
                  queue);
}

TBE_CUDA_NAMESPACE_END
