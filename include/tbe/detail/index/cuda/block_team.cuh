// A block of threads as the team of a job. See SoloTeam.
#pragma once

#include "../../cuda/chunk.cuh"
#include "../../cuda/group.cuh"
#include "../team.hpp"

TBE_CUDA_NAMESPACE_BEGIN

struct BlockTeam {
  static constexpr int most_threads = 512;  // With more, admission would spill registers.

  std::uint32_t* scores;
  std::uint32_t* warp_values;  // One for each lane of a warp, in shared memory like the scores.

  TBE_DETAIL_DEVICE static void sync() { __syncthreads(); }
  TBE_DETAIL_DEVICE static bool leads() { return threadIdx.x == 0; }

  template <class Body>
  TBE_DETAIL_DEVICE static void each(std::uint32_t count, Body body) {
#pragma unroll 1
    for (std::uint32_t i = threadIdx.x; i < count; i += blockDim.x) body(i);
    sync();
  }

  template <class Address, class Body>
  TBE_DETAIL_DEVICE static void each(std::uint32_t count, Address /*address*/, Body body) {
    each(count, body);
  }

  template <class Value>
  TBE_DETAIL_DEVICE std::uint32_t sum(std::uint32_t count, Value value) const {
    return reduce(count, value, [](std::uint32_t a, std::uint32_t b) { return a + b; });
  }

  template <class Value>
  TBE_DETAIL_DEVICE std::uint32_t greatest(std::uint32_t count, Value value) const {
    return reduce(count, value, [](std::uint32_t a, std::uint32_t b) { return max(a, b); });
  }

  template <class Wanted, class Take>
  TBE_DETAIL_DEVICE std::uint32_t select(std::uint32_t count, Wanted wanted, Take take) const {
    std::uint32_t taken = 0;
#pragma unroll 1
    for (std::uint32_t first = 0; first < count; first += blockDim.x) {
      const std::uint32_t i = first + threadIdx.x;
      const bool chosen = i < count && wanted(i);
      const SumSoFar<std::uint32_t> rank = running_sum(chosen ? 1 : 0);
      if (chosen) take(i, taken + rank.before);
      taken += rank.total;
    }
    sync();
    return taken;
  }

  TBE_DETAIL_DEVICE std::uint32_t claim(std::uint32_t* total, std::uint32_t count) const {
    return across_warps(leads() ? atomicAdd(total, count) : 0, 0,
                        [](std::uint32_t own) { return __shfl_sync(all_lanes, own, 0); });
  }

  /// In two rounds of shuffles, since `block_sum` would add a large block's warps one by one.
  TBE_DETAIL_DEVICE SumSoFar<std::uint32_t> running_sum(std::uint32_t value) const {
    const std::uint32_t in_warp = lanes_so_far(value);
    const std::uint32_t warps =
        across_warps(in_warp, warp_size - 1, [](std::uint32_t own) { return lanes_so_far(own); });
    const std::uint32_t with_own_warp = __shfl_sync(all_lanes, warps, static_cast<int>(warp_in_block()));
    return {with_own_warp - __shfl_sync(all_lanes, in_warp, warp_size - 1) + in_warp - value,
            __shfl_sync(all_lanes, warps, warp_size - 1)};
  }

 private:
  TBE_DETAIL_DEVICE static std::uint32_t lanes_so_far(std::uint32_t value) {
#pragma unroll
    for (int distance = 1; distance < warp_size; distance *= 2) {
      const std::uint32_t earlier = __shfl_up_sync(all_lanes, value, distance);
      if (lane_index() >= distance) value += earlier;
    }
    return value;
  }

  /// Gives lane w of every warp the value of lane `from` of warp w, or 0, and returns `finish` of that.
  template <class Finish>
  TBE_DETAIL_DEVICE std::uint32_t across_warps(std::uint32_t value, int from, Finish finish) const {
    if (lane_index() == from) warp_values[warp_in_block()] = value;
    sync();
    const std::uint32_t own =
        static_cast<unsigned>(lane_index()) < blockDim.x / warp_size ? warp_values[lane_index()] : 0;
    sync();
    return finish(own);
  }

  template <class Value, class Combine>
  TBE_DETAIL_DEVICE std::uint32_t reduce(std::uint32_t count, Value value, Combine combine) const {
    const auto over_lanes = [&](std::uint32_t own) {
#pragma unroll
      for (int distance = 1; distance < warp_size; distance *= 2)
        own = combine(own, __shfl_xor_sync(all_lanes, own, distance));
      return own;
    };
    std::uint32_t own = 0;
    for (std::uint32_t i = threadIdx.x; i < count; i += blockDim.x) own = combine(own, value(i));
    return across_warps(over_lanes(own), 0, over_lanes);
  }
};

TBE_CUDA_NAMESPACE_END
