// Counter-based random numbers, and rounding from fp32 to 16 bits with them or without.
#pragma once

#include "../../policies/math.hpp"
#include "../index/key_table.hpp"
#include "../tables/descriptors.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A function of seed, step, table, row and column, and so the same on every device, for any thread count and under
/// any sharding.
class RowRandom {
 public:
  TBE_HOST_DEVICE explicit RowRandom(std::uint64_t key) : key_(key) {}

  /// Bits for a column, or for each of a vector of them, in one multiplication. They are uniform, and all but the low
  /// ones are independent in pairs, which is all that the mean and the variance of rounding errors depend on.
  template <class Bits>
  TBE_HOST_DEVICE Bits for_rounding(const Bits& column) const {
    return column * static_cast<std::uint32_t>(key_ >> 32) + static_cast<std::uint32_t>(key_);
  }

  /// 32 well-mixed bits for a column.
  TBE_HOST_DEVICE std::uint32_t operator()(std::uint32_t column) const {
    std::uint32_t x = column * 0x9e3779b1U + static_cast<std::uint32_t>(key_);
    x = (x ^ (x >> 16) ^ static_cast<std::uint32_t>(key_ >> 32)) * 0x85ebca6bU;
    x = (x ^ (x >> 13)) * 0xc2b2ae35U;
    return x ^ (x >> 16);
  }

 private:
  std::uint64_t key_;
};

class TableRandom {
 public:
  /// Step 0 draws the initial values.
  TBE_HOST_DEVICE TableRandom(std::uint64_t seed, std::int64_t step, const TableInfo& table)
      : key_(hash_combine(hash_combine(mix64(seed), step), table.id) + static_cast<std::uint64_t>(table.first_row)),
        records_(table.keys == nullptr ? nullptr : table.keys->index.records) {}

  /// For an id or a key.
  TBE_HOST_DEVICE RowRandom id(std::int64_t value) const {
    return RowRandom(mix64(key_ + static_cast<std::uint64_t>(value)));
  }

  /// For a stored row, by what it is and not by where it lies.
  TBE_HOST_DEVICE RowRandom row(std::int64_t stored) const {
    return id(TBE_DETAIL_LIKELY(records_ == nullptr) ? stored : records_[stored].key());
  }

 private:
  std::uint64_t key_;
  const KeyRecord* records_;
};

template <class T>
TBE_HOST_DEVICE constexpr float largest_finite() {
  if (std::is_same_v<T, Half>) return 65504;
  return std::is_same_v<T, BFloat16> ? 0x1.fep127F : 0x1.fffffep127F;
}

/// `x`, or the largest finite `T` if `x` is past that but finite.
template <class T, class Floats>
TBE_HOST_DEVICE Floats saturated(const Floats& x) {
  const Floats magnitude = abs(x);
  return select(magnitude <= largest_finite<float>(), copysign(minimum(magnitude, largest_finite<T>()), x), x);
}

/// The bits of `x`, with any NaN replaced by one that adding to the low half cannot turn into a number.
template <class Floats>
TBE_HOST_DEVICE auto bits_for_bfloat16(const Floats& x) {
  return to_bits(select(x <= from_bits(0x7f800000U), x, from_bits(0x7fc00000U)));
}

/// The bfloat16 nearest to `x`, ties to even.
template <class Floats>
TBE_HOST_DEVICE auto nearest_bfloat16(const Floats& x) {
  const auto bits = bits_for_bfloat16(x);
  return (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

/// The bfloat16 just above or below `x`, given random bits. A finite value past the largest bfloat16 saturates.
template <class Floats, class Bits>
TBE_HOST_DEVICE Bits stochastic_bfloat16(const Floats& x, const Bits& random) {
  // Arithmetic gives only NaNs whose upper half is a NaN too.
  return to_bits(select(abs(x) <= largest_finite<BFloat16>(), from_bits(to_bits(x) + (random >> 16)), x)) >> 16;
}

/// `x` moved away from zero by a random part of the gap between the halves around it, given random bits. Rounding
/// that toward zero is unbiased. A finite value past the largest half saturates.
template <class Floats, class Bits>
TBE_HOST_DEVICE Floats dithered_for_half(const Floats& x, const Bits& random) {
  // The gap is 2^-10 of the power of two below x, and no less among the subnormals than at 2^-14. Its upper
  // bound keeps the largest floats finite.
  const Floats power = Math<Floats>::clamp_number(from_bits(to_bits(x) & 0x7f800000U), 0x1p-14F, 0x1p15F);
  // One of 2^13 steps, as many as x has between two normal halves, plus a quarter step so that it is never 0 x inf.
  const Floats fraction = from_bits((random & 0x7ffc00U) | 0x3a800100U) - 0x1p-10F;
  return x + copysign(power, x) * fraction;
}

TBE_DETAIL_NAMESPACE_END
