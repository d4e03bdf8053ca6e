// The threads that run a job on one table. A job is written once, for a team: blocks on a GPU, or this on a host.
//
// Every thread of a team makes the same calls, and each call is a *step* that ends before the next begins. A GPU has no
// barrier between blocks, so it runs the job again for each step, with the results that the earlier ones gave. Outside
// its steps a job therefore reads no memory that they change, and only the leader writes any.
//
// A team is made of *parts*, which are single blocks. Those have the same calls, with none of these rules.
#pragma once

#include "../base/integers.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The most rows whose scores a team holds at once.
inline constexpr std::uint32_t most_samples = 8192;

/// It is its own only part.
struct SoloTeam {
  static constexpr bool has_parts = false;

  std::uint32_t* scores;  // Of a part: `most_samples` of them.

  TBE_HOST_DEVICE static void sync() {}
  TBE_HOST_DEVICE static bool leads() { return true; }

  /// Calls `body(i)` for each i below `count`.
  template <class Body>
  TBE_HOST_DEVICE static void each(std::uint32_t count, Body body) {
    for (std::uint32_t i = 0; i < count; ++i) body(i);
  }

  /// The same, where `body(i)` starts by reading `address(i)`.
  template <class Address, class Body>
  TBE_HOST_DEVICE static void each(std::uint32_t count, [[maybe_unused]] Address address, Body body) {
    constexpr std::uint32_t ahead = 16;
    for (std::uint32_t i = 0; i < count + ahead; ++i) {
#ifndef __CUDA_ARCH__
      if (i < count) __builtin_prefetch(address(i));
#endif
      if (i >= ahead) body(i - ahead);
    }
  }

  template <class Value>
  TBE_HOST_DEVICE static std::uint32_t sum(std::uint32_t count, Value value) {
    std::uint32_t total = 0;
    for (std::uint32_t i = 0; i < count; ++i) total += value(i);
    return total;
  }

  template <class Address, class Value>
  TBE_HOST_DEVICE static std::uint32_t sum(std::uint32_t count, Address address, Value value) {
    std::uint32_t total = 0;
    each(count, address, [&](std::uint32_t i) { total += value(i); });
    return total;
  }

  /// Calls `take(i, rank)` for each i that is `wanted`, where `rank` counts those before it. Returns their number.
  /// It is two steps, and no `take` may change whether another i is wanted.
  template <class Wanted, class Take>
  TBE_HOST_DEVICE static std::uint32_t select(std::uint32_t count, Wanted wanted, Take take) {
    std::uint32_t rank = 0;
    for (std::uint32_t i = 0; i < count; ++i)
      if (wanted(i)) take(i, rank++);
    return rank;
  }

  /// Returns `body(part)` of one part, which is a few 32-bit words.
  template <class Body>
  TBE_HOST_DEVICE auto alone(Body body) const {
    return body(*this);
  }

  // The rest is for a part.

  /// The highest threshold that `wanted` of the first `count` scores reach. Passes that each find one bit vectorise.
  TBE_HOST_DEVICE std::uint32_t nth_highest(std::uint32_t count, std::uint32_t wanted) const {
    std::uint32_t greatest = 0;
    for (std::uint32_t i = 0; i < count; ++i) greatest = max(greatest, scores[i]);
    std::uint32_t threshold = 0;
    for (int bit = bit_width(greatest); bit-- > 0;) {
      const std::uint32_t tried = threshold | 1U << bit;
      if (sum(count, [&](std::uint32_t i) { return std::uint32_t{scores[i] >= tried}; }) >= wanted) threshold = tried;
    }
    return threshold;
  }

  /// Adds to a total that other teams add to as well, and returns what it was.
  // NOLINTNEXTLINE(readability-non-const-parameter): the atomic writes it
  TBE_HOST_DEVICE static std::uint32_t claim(std::uint32_t* total, std::uint32_t count) {
#ifdef __CUDA_ARCH__
    return atomicAdd(total, count);
#else
    return __atomic_fetch_add(total, count, __ATOMIC_RELAXED);
#endif
  }
};

TBE_DETAIL_NAMESPACE_END
