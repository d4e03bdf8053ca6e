// The threads that run a job on one table. A job is written once, for a team: a block on a GPU, or this on a host.
//
// Every thread of a team makes the same calls. Each call returns when all have finished it.
#pragma once

#include "../base/integers.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The most rows whose scores a team holds at once.
inline constexpr std::uint32_t most_samples = 8192;

struct SoloTeam {
  std::uint32_t* scores;  // `most_samples` of them.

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

  template <class Value>
  TBE_HOST_DEVICE static std::uint32_t greatest(std::uint32_t count, Value value) {
    std::uint32_t result = 0;
    for (std::uint32_t i = 0; i < count; ++i) result = max(result, value(i));
    return result;
  }

  /// Calls `take(i, rank)` for each i that is `wanted`, where `rank` counts those before it. Returns their number.
  template <class Wanted, class Take>
  TBE_HOST_DEVICE static std::uint32_t select(std::uint32_t count, Wanted wanted, Take take) {
    std::uint32_t rank = 0;
    for (std::uint32_t i = 0; i < count; ++i)
      if (wanted(i)) take(i, rank++);
    return rank;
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
