// The team of a job on CUDA. See SoloTeam.
#pragma once

#include "../../cuda/group.cuh"
#include "../team.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// A block as one part of a team. Its threads are a power of two.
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
        const int line = first_lane(left);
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

/// Several blocks as the team of a job, none of which waits for another.
///
/// The job is launched once for each step. In launch n the blocks share step n. The steps before it only return the
/// results that they left, and those after it do nothing. The last launch has one block, which takes whatever steps are
/// left and is the only one with a leader. So any number of launches and of blocks gives the same result.
class GridTeam {
 public:
  static constexpr bool has_parts = true;

  struct Place {
    std::uint32_t launch;
    bool is_last;
    std::uint32_t part;
    std::uint32_t* results;   // They start as zeros.
    std::uint32_t* selected;  // One for each part.
  };

  /// Those that share the steps before the last launch.
  const std::uint32_t parts;

  TBE_DETAIL_DEVICE GridTeam(const BlockTeam& block, std::uint32_t blocks, const Place& place)
      : parts(blocks), block_(block), at_(place) {}

  TBE_DETAIL_DEVICE static void sync() { BlockTeam::sync(); }
  TBE_DETAIL_DEVICE bool leads() const { return at_.is_last && BlockTeam::leads(); }

  template <class Body>
  TBE_DETAIL_DEVICE void each(std::uint32_t count, Body body) const {
    if (next_step(count) != Turn::now) return;
    const Share own = share_of(count);
    block_.each(own.count, [&](std::uint32_t i) { body(own.first + i); });
  }

  template <class Address, class Body>
  TBE_DETAIL_DEVICE void each(std::uint32_t count, Address /*address*/, Body body) const {
    each(count, body);
  }

  /// Calls `body(part, i)` with all of some part, for each i below `count`. A part takes its own in rising order.
  template <class Body>
  TBE_DETAIL_DEVICE void each_by_part(std::uint32_t count, Body body) const {
    if (next_step(count) != Turn::now) return;
#pragma unroll 1
    for (std::uint32_t i = at_.part; i < count; i += at_.is_last ? 1 : parts) body(block_, i);
  }

  template <class Address, class Value>
  TBE_DETAIL_DEVICE std::uint32_t sum(std::uint32_t count, Address /*address*/, Value value) const {
    std::uint32_t* result = next_result<std::uint32_t>();
    const Turn turn = next_step(count);
    if (turn != Turn::now) return turn == Turn::past ? *result : 0;
    const std::uint32_t own = sum_share(count, value, result);
    return at_.is_last ? own : 0;
  }

  template <class Wanted, class Take>
  TBE_DETAIL_DEVICE std::uint32_t select(std::uint32_t count, Wanted wanted, Take take) const {
    std::uint32_t* result = next_result<std::uint32_t>();
    if (next_step(count) == Turn::now && !at_.is_last) {
      const auto one_if_wanted = [&](std::uint32_t i) { return wanted(i) ? 1U : 0U; };
      const std::uint32_t own = sum_share(count, one_if_wanted, result);
      if (block_.leads()) at_.selected[at_.part] = own;
    }
    const Turn turn = next_step(count);
    if (turn != Turn::now) return turn == Turn::past ? *result : 0;
    const Share own = share_of(count);
    const std::uint32_t before =
        at_.part == 0 ? 0 : block_.sum(at_.part, [&](std::uint32_t i) { return at_.selected[i]; });
    const std::uint32_t taken = block_.select(
        own.count, [&](std::uint32_t i) { return wanted(own.first + i); },
        [&](std::uint32_t i, std::uint32_t rank) { take(own.first + i, before + rank); });
    return at_.is_last ? taken : 0;
  }

  template <class Body>
  TBE_DETAIL_DEVICE auto alone(Body body) const {
    using Result = decltype(body(block_));
    Result* result = next_result<Result>();
    const Turn turn = next_step(1);
    if (turn != Turn::now || at_.part != 0) return turn == Turn::past ? *result : Result{};
    const Result own = body(block_);
    if (block_.leads()) *result = own;
    return at_.is_last ? own : Result{};
  }

 private:
  enum class Turn { past, now, not_now };

  struct Share {
    std::uint32_t first;
    std::uint32_t count;
  };

  /// A step with nothing to do takes no launch.
  TBE_DETAIL_DEVICE Turn next_step(std::uint32_t count) const {
    // The leader may have written what the others read next, or be about to write what they have just read.
    if (at_.is_last) sync();
    if (count == 0) return Turn::not_now;
    const std::uint32_t step = steps_++;
    return step < at_.launch ? Turn::past : step == at_.launch || at_.is_last ? Turn::now : Turn::not_now;
  }

  template <class T>
  TBE_DETAIL_DEVICE T* next_result() const {
    static_assert(alignof(T) == alignof(std::uint32_t));
    T* result = reinterpret_cast<T*>(at_.results + words_);
    words_ += sizeof(T) / sizeof(std::uint32_t);
    return result;
  }

  /// In whole warps.
  TBE_DETAIL_DEVICE Share share_of(std::uint32_t count) const {
    if (at_.is_last) return {0, count};
    const std::uint32_t size = round_up<std::uint32_t>(divide_up(count, parts), warp_size);
    const std::uint32_t first = min(at_.part * size, count);
    return {first, min(size, count - first)};
  }

  /// Returns this block's sum, and adds it to the team's.
  template <class Value>
  TBE_DETAIL_DEVICE std::uint32_t sum_share(std::uint32_t count, Value value, std::uint32_t* result) const {
    const Share own = share_of(count);
    const std::uint32_t sum = block_.sum(own.count, [&](std::uint32_t i) { return value(own.first + i); });
    if (block_.leads() && sum != 0) atomicAdd(result, sum);
    return sum;
  }

  const BlockTeam& block_;
  Place at_;
  mutable std::uint32_t steps_ = 0;
  mutable std::uint32_t words_ = 0;
};

TBE_CUDA_NAMESPACE_END
