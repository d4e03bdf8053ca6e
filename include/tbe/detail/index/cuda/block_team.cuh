// A block of threads as one part of the team of a job. See SoloTeam.
#pragma once

#include "../../cuda/group.cuh"
#include "../team.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// Its threads are a power of two.
struct BlockTeam {
  static constexpr unsigned digits = 256;

  struct Shared {
    std::uint32_t scores[most_samples];
    std::uint32_t digit_counts[digits];
    std::uint32_t message[8];
  };

  Shared& shared;
  std::uint32_t* scores = shared.scores;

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
  TBE_DETAIL_DEVICE static std::uint32_t sum(std::uint32_t count, Value value) {
    std::uint32_t own = 0;
    each(count, [&](std::uint32_t i) { own += value(i); });
    return block_sum(own).total;
  }

  /// A warp votes on up to 32 lines of 32 items, and lane n keeps the votes of line n. One running sum then ranks them
  /// all.
  template <class Wanted, class Take>
  TBE_DETAIL_DEVICE static std::uint32_t select(std::uint32_t count, Wanted wanted, Take take) {
    std::uint32_t taken = 0;
#pragma unroll 1
    for (std::uint32_t done = 0; done < count; done += blockDim.x * warp_size) {
      const auto lines = static_cast<int>(min<std::uint32_t>(divide_up(count - done, blockDim.x), warp_size));
      const std::uint32_t first = done + warp_in_block() * lines * warp_size + lane_index();
      unsigned own = 0;
#pragma unroll 1
      for (int line = 0; line < lines; ++line) {
        const std::uint32_t i = first + line * warp_size;
        const unsigned votes = __ballot_sync(all_lanes, i < count && wanted(i));
        if (line == lane_index()) own = votes;
      }
      const SumSoFar<std::uint32_t> ranks = block_sum<std::uint32_t>(__popc(own));
#pragma unroll 1
      for (unsigned left = __ballot_sync(all_lanes, own != 0); left != 0; left &= left - 1) {
        const int line = __ffs(static_cast<int>(left)) - 1;
        const unsigned votes = __shfl_sync(all_lanes, own, line);
        const std::uint32_t rank = taken + __shfl_sync(all_lanes, ranks.before, line) + __popc(votes & lanes_before());
        if ((votes >> lane_index() & 1) != 0) take(first + line * warp_size, rank);
      }
      taken += ranks.total;
    }
    sync();
    return taken;
  }

  /// A byte at a time, from a histogram of the scores that agree with the bytes so far.
  TBE_DETAIL_DEVICE std::uint32_t nth_highest(std::uint32_t count, std::uint32_t wanted) const {
    struct Search {
      std::uint32_t threshold;
      std::uint32_t wanted;  // Among the scores that agree with it.
    };
    Search search{0, wanted};
    const unsigned own_digits = digits / blockDim.x;
    const unsigned end = digits - threadIdx.x * own_digits;
#pragma unroll 1
    for (int shift = 24; shift >= 0; shift -= 8) {
      each(digits, [&](std::uint32_t digit) { shared.digit_counts[digit] = 0; });
      each(count, [&](std::uint32_t i) {
        if (const std::uint32_t digit = (scores[i] ^ search.threshold) >> shift; digit < digits)
          atomicAdd(shared.digit_counts + digit, 1U);
      });
      std::uint32_t own = 0;
#pragma unroll 1
      for (unsigned digit = end - own_digits; digit < end; ++digit) own += shared.digit_counts[digit];
      std::uint32_t above = block_sum(own).before;
      const bool has_it = above < search.wanted && search.wanted <= above + own;
      unsigned digit = end - 1;
      while (has_it && above + shared.digit_counts[digit] < search.wanted) above += shared.digit_counts[digit--];
      search = from(has_it, Search{search.threshold | digit << shift, search.wanted - above});
    }
    return search.threshold;
  }

  TBE_DETAIL_DEVICE std::uint32_t claim(std::uint32_t* total, std::uint32_t count) const {
    return from_leader(leads() ? atomicAdd(total, count) : 0);
  }

  template <class T>
  TBE_DETAIL_DEVICE T from_leader(const T& value) const {
    return from(leads(), value);
  }

 private:
  /// Gives every thread the value of the one that `sends`.
  template <class T>
  TBE_DETAIL_DEVICE T from(bool sends, T value) const {
    static_assert(sizeof(T) <= sizeof shared.message);
    if (sends) memcpy(shared.message, &value, sizeof value);
    sync();
    memcpy(&value, shared.message, sizeof value);
    sync();
    return value;
  }
};

TBE_CUDA_NAMESPACE_END
