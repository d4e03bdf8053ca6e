// Integer helpers that host and device code share.
#pragma once

#include <limits>

#include "../../core/config.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class T>
inline constexpr bool is_index =
    std::is_same_v<std::remove_const_t<T>, int> || std::is_same_v<std::remove_const_t<T>, long> ||
    std::is_same_v<std::remove_const_t<T>, long long>;

/// Ids may also be 64-bit hashes. They are read as the signed numbers with the same bits.
template <class T>
inline constexpr bool is_id = is_index<T> || (std::is_unsigned_v<T> && sizeof(T) == 8);

/// Converts to a signed type, clamping so that a size that does not fit is still seen to be past its limit.
template <class To, class From>
constexpr To saturate(From value) {
  using Range = std::numeric_limits<To>;
  if (value > 0)
    return static_cast<std::uint64_t>(value) > std::uint64_t{Range::max()} ? Range::max() : static_cast<To>(value);
  return static_cast<std::int64_t>(value) < Range::min() ? Range::min() : static_cast<To>(value);
}

template <class T>
TBE_HOST_DEVICE constexpr T min(T a, T b) {
  return b < a ? b : a;
}

template <class T>
TBE_HOST_DEVICE constexpr T max(T a, T b) {
  return a < b ? b : a;
}

template <class T>
TBE_HOST_DEVICE constexpr T divide_up(T value, T divisor) {
  return (value + divisor - 1) / divisor;
}

template <class T>
TBE_HOST_DEVICE constexpr T round_up(T value, T multiple) {
  return divide_up(value, multiple) * multiple;
}

/// The number of bits that `value` needs.
TBE_HOST_DEVICE constexpr int bit_width(std::uint64_t value) {
  int bits = 0;
  for (; value != 0; value >>= 1) ++bits;
  return bits;
}

/// The first number in [first, last) that satisfies `reached`, which must go from false to true once; else `last`.
#if defined(__NVCC__) && defined(__CUDACC__)
#pragma nv_exec_check_disable  // Host code passes host lambdas.
#endif
template <class T, class Predicate>
TBE_HOST_DEVICE T first_where(T first, T last, Predicate reached) {
  while (first < last) {
    const T middle = first + ((last - first) >> 1);
    if (reached(middle)) {
      last = middle;
    } else {
      first = middle + 1;
    }
  }
  return first;
}

/// Raises a number that other threads may be raising too. On a GPU they see that before this thread's later writes.
TBE_HOST_DEVICE void raise_to(std::int32_t& number, std::int32_t value) {
#ifdef __CUDA_ARCH__
  if (*static_cast<volatile std::int32_t*>(&number) >= value) return;
  atomicMax(&number, value);
  __threadfence();
#else
  std::int32_t seen = __atomic_load_n(&number, __ATOMIC_RELAXED);
  while (seen < value &&
         !__atomic_compare_exchange_n(&number, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
#endif
}

/// Lowers a number that other threads of the host may be lowering too.
template <class T>
void lower_to(T& number, T value) {
  T seen = __atomic_load_n(&number, __ATOMIC_RELAXED);
  while (value < seen &&
         !__atomic_compare_exchange_n(&number, &seen, value, true, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) {
  }
}

/// Sets bits of a word in which other threads may be setting others, and returns what it was.
TBE_HOST_DEVICE std::uint32_t set_bits(std::uint32_t& word, std::uint32_t bits) {
#ifdef __CUDA_ARCH__
  return atomicOr(&word, bits);
#else
  return __atomic_fetch_or(&word, bits, __ATOMIC_RELAXED);
#endif
}

/// The half-open interval [begin, end).
struct Range {
  std::int64_t begin = 0;
  std::int64_t end = 0;

  TBE_HOST_DEVICE std::int64_t size() const { return end - begin; }

  /// One of `parts` nearly equal pieces.
  TBE_HOST_DEVICE Range share(std::int64_t part, std::int64_t parts) const {
    if (parts == 1) return *this;
    return {begin + size() * part / parts, begin + size() * (part + 1) / parts};
  }
};

/// The SplitMix64 finaliser: every input bit reaches every output bit.
TBE_HOST_DEVICE constexpr std::uint64_t mix64(std::uint64_t x) {
  x = (x ^ (x >> 30)) * 0xbf58476d1ce4e5b9U;
  x = (x ^ (x >> 27)) * 0x94d049bb133111ebU;
  return x ^ (x >> 31);
}

TBE_HOST_DEVICE constexpr std::uint64_t hash_combine(std::uint64_t hash, std::int64_t value) {
  return mix64(hash + 0x9e3779b97f4a7c15U * (static_cast<std::uint64_t>(value) + 1));
}

TBE_DETAIL_NAMESPACE_END
