// Threads that work together: the lanes that share a bag or a row, a whole warp, or a block.
#pragma once

#include "../../core/widths.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A warp cut into groups of a power of two lanes, which can add up their values.
struct Group {
  int lanes;
  int per_warp;
  int index;  // Within the warp.
  int lane;   // Within the group.

  /// The smallest groups, up to a whole warp, with a lane for each of a row's chunks.
  TBE_DETAIL_DEVICE explicit Group(unsigned chunks) {
    const int shift = min(32 - __clz(static_cast<int>(chunks - 1)), 5);
    lanes = 1 << shift;
    per_warp = warp_size >> shift;
    index = lane_index() >> shift;
    lane = lane_index() & (lanes - 1);
  }

  TBE_DETAIL_DEVICE unsigned mask() const { return all_lanes >> (warp_size - lanes) << (index * lanes); }

  /// Every lane gets the same bits.
  template <class T>
  TBE_DETAIL_DEVICE T sum(T value) const {
    for (int distance = lanes / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(mask(), value, distance);
    return value;
  }
};

/// For numbers up to 32, far cheaper than an integer division.
TBE_DETAIL_DEVICE unsigned small_quotient(unsigned a, unsigned b) {
  return static_cast<unsigned>(__fdividef(static_cast<float>(a) + 0.5F, static_cast<float>(b)));
}

/// The largest value of the warp's first `count` lanes, which must all call it with `mask` naming them.
TBE_DETAIL_DEVICE int largest_of_lanes(int value, unsigned mask, [[maybe_unused]] unsigned count) {
#if __CUDA_ARCH__ >= 800
  return __reduce_max_sync(mask, value);
#else
  for (unsigned distance = warp_size / 2; distance > 0; distance /= 2)
    value = max(value, __shfl_sync(mask, value, min(threadIdx.x % warp_size + distance, count - 1)));
  return __shfl_sync(mask, value, 0);
#endif
}

/// The bits that any lane of the warp has set.
TBE_DETAIL_DEVICE unsigned bits_of_lanes(unsigned bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(all_lanes, bits);
#else
  for (int distance = warp_size / 2; distance > 0; distance /= 2) bits |= __shfl_xor_sync(all_lanes, bits, distance);
  return bits;
#endif
}

/// Calls `body(item, exists)` with the whole warp, for items of which each lane takes one.
template <class Body>
TBE_DETAIL_DEVICE void for_each_lane(std::int64_t count, Body body) {
  for_each_warp(divide_up<std::int64_t>(count, warp_size), [&](std::int64_t round) {
    const std::int64_t item = round * warp_size + lane_index();
    body(item, item < count);
  });
}

/// Calls `body(table, lanes)` with the whole warp, for each table but -1 that some lanes have. `lanes` is their mask.
template <class Body>
TBE_DETAIL_DEVICE void for_each_table_in_warp(int own_table, Body body) {
#pragma unroll 1
  for (unsigned left = __ballot_sync(all_lanes, own_table >= 0); left != 0;) {
    const int table = __shfl_sync(all_lanes, own_table, first_lane(left));
    const unsigned lanes = __ballot_sync(all_lanes, own_table == table);
    body(table, lanes);
    left &= ~lanes;
  }
}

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

/// `first_where` by a whole warp, which tries 32 numbers at a time and so waits for far fewer loads.
template <class Predicate>
TBE_DETAIL_DEVICE unsigned warp_first_where(unsigned first, unsigned last, Predicate reached) {
#pragma unroll 1
  while (first < last) {
    const unsigned step = divide_up<unsigned>(last - first, warp_size);
    const unsigned tried = first + (threadIdx.x % warp_size + 1) * step - 1;
    first += step * __popc(__ballot_sync(all_lanes, tried < last && !reached(tried)));
    last = min(last, first + step - 1);
  }
  return first;
}

/// Keeps the compiler from working a value out again, from its parts, at each use.
template <class T>
TBE_DETAIL_DEVICE T computed_once(T value) {
  if constexpr (sizeof(T) == 8) {
    asm volatile("" : "+l"(value));
  } else {
    asm volatile("" : "+r"(value));
  }
  return value;
}

/// A width that is known when compiling, or only when running if `fixed` is 0.
template <int fixed>
struct Dim {
  int given;
  TBE_DETAIL_DEVICE int value() const { return fixed != 0 ? fixed : given; }
};

/// Calls `body(Dim)`, with a constant if `dim` is one of the tuning's widths.
template <class Body>
TBE_DETAIL_DEVICE void with_dim(int dim, Widths<> /*widths*/, Body body) {
  body(Dim<0>{dim});
}

template <int first, int... others, class Body>
TBE_DETAIL_DEVICE void with_dim(int dim, Widths<first, others...> /*widths*/, Body body) {
  if (dim == first) return body(Dim<first>{dim});
  with_dim(dim, Widths<others...>{}, body);
}

TBE_CUDA_NAMESPACE_END
