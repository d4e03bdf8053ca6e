// Running sums of integers, over a block and over an array.
#pragma once

#include "chunk.cuh"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class T>
struct SumSoFar {
  T before;  // Of the threads before this one.
  T total;
};

/// Every thread of the block must call it.
template <class T>
TBE_DETAIL_DEVICE SumSoFar<T> block_sum(T value) {
  __shared__ T warp_totals[most_block_threads / warp_size];
  T so_far = value;
#pragma unroll
  for (int distance = 1; distance < warp_size; distance *= 2) {
    const T earlier = __shfl_up_sync(all_lanes, so_far, distance);
    if (lane_index() >= distance) so_far += earlier;
  }
  __syncthreads();  // The previous call may still be reading the totals.
  if (lane_index() == warp_size - 1) warp_totals[warp_in_block()] = so_far;
  __syncthreads();
  SumSoFar<T> sum{so_far - value, 0};
#pragma unroll 1
  for (unsigned warp = 0; warp < blockDim.x / warp_size; ++warp) {
    if (warp == warp_in_block()) sum.before += sum.total;
    sum.total += warp_totals[warp];
  }
  return sum;
}

/// Each block takes an equal part of the values.
template <class T>
struct Scan {
  Span<T> values;
  T* part_totals;

  TBE_DETAIL_DEVICE Range part() const {
    return Range{0, static_cast<std::int64_t>(values.size())}.share(blockIdx.x, gridDim.x);
  }
};

template <class T>
TBE_DETAIL_DEVICE T block_total(const T* values, Range range) {
  T own = 0;
  for (std::int64_t i = range.begin + threadIdx.x; i < range.end; i += blockDim.x) own += values[i];
  return block_sum(own).total;
}

template <class T>
TBE_DETAIL_KERNEL void add_up_parts(const Scan<T> scan) {
  const T total = block_total(scan.values.data(), scan.part());
  if (threadIdx.x == 0) scan.part_totals[blockIdx.x] = total;
}

template <class T, int per_thread>
TBE_DETAIL_KERNEL void scan_parts(const Scan<T> scan) {
  const Range part = scan.part();
  T carried = block_total(scan.part_totals, {0, blockIdx.x});
  for (std::int64_t round = part.begin; round < part.end; round += blockDim.x * per_thread) {
    const std::int64_t first = round + threadIdx.x * per_thread;
    T sums[per_thread];
    T own = 0;
    unrolled<per_thread>([&](int i) { sums[i] = first + i < part.end ? scan.values[first + i] : 0; });
    unrolled<per_thread>([&](int i) { sums[i] = own += sums[i]; });
    const SumSoFar<T> sum = block_sum(own);
    unrolled<per_thread>([&](int i) {
      if (first + i < part.end) scan.values[first + i] = carried + sum.before + sums[i];
    });
    carried += sum.total;
  }
}

/// Replaces each value with the sum up to and including it. `scratch` has `scan_scratch_bytes`.
template <class T, class Tuning>
Status running_sum(Span<T> values, Span<std::byte> scratch, const Queue<Tuning>& device) {
  constexpr int per_thread = Tuning::Scan::values_per_thread;
  const Queue<Tuning> queue = device.with(typename Tuning::Scan{});
  const unsigned parts = min(queue.blocks_for_threads(divide_up<std::int64_t>(size_of(values), per_thread)),
                             static_cast<unsigned>(scratch.size() / sizeof(T)));
  const Scan<T> scan{values, reinterpret_cast<T*>(scratch.data())};
  if (parts > 1) TBE_DETAIL_TRY(queue.launch(add_up_parts<T>, parts, scan));
  return queue.launch(scan_parts<T, per_thread>, parts, scan);
}

TBE_CUDA_NAMESPACE_END
