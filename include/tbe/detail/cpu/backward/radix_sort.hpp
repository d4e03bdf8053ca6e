// The passes of a stable least-significant-digit radix sort of 64-bit keys by their upper halves.
#pragma once

#include <algorithm>

#include "../../../core/span.hpp"
#include "../abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

class RadixSort {
 public:
  static constexpr int most_digits = 1 << 11;

  /// Sorts only the bits that `largest` needs, with digits no wider than `count` keys can repay.
  RadixSort(std::int64_t count, std::int64_t largest) {
    constexpr std::int64_t few = 24;
    if (count <= few) return;
    const int bits = 64 - __builtin_clzll(static_cast<std::uint64_t>(largest) | 1);
    const int widest = min(63 - __builtin_clzll(static_cast<std::uint64_t>(count)), bit_width(most_digits - 1));
    passes_ = divide_up(bits, widest);
    digit_bits_ = divide_up(bits, passes_);
  }

  /// 0 for so few keys that `insertion_sort` is quicker.
  int passes() const { return passes_; }

  /// Also requests as many keys of `target`, in order. A scatter into uncached memory would wait for each line.
  TBE_DETAIL_OUT_OF_LINE void count(int pass, Span<const std::uint64_t> keys, std::uint32_t* counts,
                                    const std::uint64_t* target) const {
    const Digit digit = digit_of(pass);
    std::fill_n(counts, digit.mask + 1, 0U);
    in_groups<8>(keys.size(), [&](std::size_t first, auto group) TBE_DETAIL_INLINE_LAMBDA {
      constexpr std::size_t size = decltype(group)::value;
      __builtin_prefetch(target + first, 1);
      std::uint32_t digits[size];
      TBE_DETAIL_UNROLL(8)
      for (std::size_t i = 0; i < size; ++i) digits[i] = digit(keys[first + i]);
      TBE_DETAIL_UNROLL(8)
      for (const std::uint32_t own : digits) ++counts[own];
    });
  }

  /// From the counts of all parts, `most_digits` apart, to where `part` puts its first key of each digit.
  void find_starts(Span<const std::uint32_t> counts, std::size_t part, std::uint32_t* starts) const {
    const std::size_t parts = counts.size() / most_digits;
    const std::size_t digits = std::size_t{1} << digit_bits_;
    std::uint32_t total = 0;
    std::uint32_t later[most_digits];
    std::fill_n(starts, digits, 0U);
    std::fill_n(later, digits, 0U);
    for (std::size_t other = 0; other < parts; ++other) {
      std::uint32_t* sums = other < part ? starts : later;
      for (std::size_t digit = 0; digit < digits; ++digit) sums[digit] += counts[other * most_digits + digit];
    }
    for (std::size_t digit = 0; digit < digits; ++digit) {
      starts[digit] += total;
      total = starts[digit] + later[digit];
    }
  }

  /// Every pass, on one thread, back and forth between `keys` and `spare`.
  void sort_alone(Span<std::uint64_t> keys, std::uint64_t* spare) const {
    std::uint32_t starts[most_digits];
    for (int pass = 0; pass < passes_; ++pass) {
      count(pass, keys, starts, spare);
      std::uint32_t total = 0;
      for (std::uint32_t& start : Span(starts, std::size_t{1} << digit_bits_)) total += std::exchange(start, total);
      scatter(pass, keys, starts, spare);
      keys = {std::exchange(spare, keys.data()), keys.size()};
    }
  }

  TBE_DETAIL_OUT_OF_LINE void scatter(int pass, Span<const std::uint64_t> keys, std::uint32_t* starts,
                                      std::uint64_t* sorted) const {
    const Digit digit = digit_of(pass);
    in_groups<4>(keys.size(), [&](std::size_t first, auto group) TBE_DETAIL_INLINE_LAMBDA {
      constexpr std::size_t size = decltype(group)::value;
      std::uint64_t own[size];
      std::uint32_t places[size];
      TBE_DETAIL_UNROLL(4)
      for (std::size_t i = 0; i < size; ++i) own[i] = keys[first + i];
      TBE_DETAIL_UNROLL(4)
      for (std::size_t i = 0; i < size; ++i) places[i] = starts[digit(own[i])]++;
      TBE_DETAIL_UNROLL(4)
      for (std::size_t i = 0; i < size; ++i) sorted[places[i]] = own[i];
    });
  }

  static void insertion_sort(Span<std::uint64_t> keys) {
    for (std::size_t next = 1; next < keys.size(); ++next) {
      // Without a branch on the keys, which would be mispredicted about once for each.
      std::uint64_t carried = keys[next];
      for (std::size_t i = 0; i < next; ++i) {
        const std::uint64_t key = keys[i];
        keys[i] = min(key, carried);
        carried = max(key, carried);
      }
      keys[next] = carried;
    }
  }

 private:
  struct Digit {
    int shift;
    std::uint32_t mask;
    std::uint32_t operator()(std::uint64_t key) const { return static_cast<std::uint32_t>(key >> shift) & mask; }
  };

  /// Calls `body(first, group)` for groups of `most` keys, and then for single ones. A body does all its loads before
  /// its stores, so that few loads come behind a store whose address is not yet known.
  template <std::size_t most, class Body>
  TBE_DETAIL_INLINE static void in_groups(std::size_t count, Body body) {
    std::size_t first = 0;
    for (; first + most <= count; first += most) body(first, std::integral_constant<std::size_t, most>{});
    for (; first < count; ++first) body(first, std::integral_constant<std::size_t, 1>{});
  }

  Digit digit_of(int pass) const { return {32 + pass * digit_bits_, (1U << digit_bits_) - 1}; }

  int passes_ = 0;
  int digit_bits_ = 0;
};

TBE_CPU_NAMESPACE_END
