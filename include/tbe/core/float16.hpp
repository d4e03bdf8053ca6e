// The 16-bit element types, and the trait that admits a framework's own.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "config.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

TBE_HOST_DEVICE std::uint32_t to_bits(float value) {
  std::uint32_t bits = 0;
  std::memcpy(&bits, &value, sizeof bits);
  return bits;
}

TBE_HOST_DEVICE float from_bits(std::uint32_t bits) {
  float value = 0;
  std::memcpy(&value, &bits, sizeof value);
  return value;
}

enum class Round { nearest, toward_zero };

template <Round mode>
TBE_HOST_DEVICE std::uint16_t float_to_half(float value) {
  constexpr bool nearest = mode == Round::nearest;
  const std::uint32_t sign = (to_bits(value) >> 16) & 0x8000U;
  const std::uint32_t magnitude = to_bits(value) & 0x7fffffffU;
  std::uint32_t half = 0;
  if (magnitude >= 0x7f800000U) {
    half = magnitude == 0x7f800000U ? 0x7c00U : 0x7e00U;
  } else if (magnitude >= 0x47800000U) {  // 2^16 and up
    half = nearest ? 0x7c00U : 0x7bffU;
  } else if (magnitude >= 0x38800000U) {  // 2^-14 and up: a normal half
    const std::uint32_t tie_to_even = nearest ? 0xfffU + ((magnitude >> 13) & 1U) : 0U;
    half = (magnitude - 0x38000000U + tie_to_even) >> 13;
  } else if (nearest) {
    // Floats between 0.5 and 1 are 2^-24 apart, as subnormal halves are, so the addition rounds for us.
    half = to_bits(from_bits(magnitude) + 0.5F) - to_bits(0.5F);
  } else {
    half = static_cast<std::uint32_t>(from_bits(magnitude) * 0x1p24F);
  }
  return static_cast<std::uint16_t>(sign | half);
}

TBE_HOST_DEVICE float half_to_float(std::uint16_t half) {
  const std::uint32_t sign = (half & 0x8000U) << 16;
  const std::uint32_t magnitude = half & 0x7fffU;
  if (magnitude < 0x400U) return from_bits(sign | to_bits(static_cast<float>(magnitude) * 0x1p-24F));
  return from_bits(sign | ((magnitude << 13) + (magnitude >= 0x7c00U ? 0x70000000U : 0x38000000U)));
}

TBE_HOST_DEVICE std::uint16_t float_to_bfloat16(float value) {
  const std::uint32_t bits = to_bits(value);
  if ((bits & 0x7fffffffU) > 0x7f800000U) return 0x7fc0U;
  return static_cast<std::uint16_t>((bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16);
}

}  // namespace detail

/// IEEE binary16, for storage. Converting from float rounds to nearest, ties to even.
struct __attribute__((may_alias)) Half {
  std::uint16_t bits;

  Half() = default;
  TBE_HOST_DEVICE explicit Half(float value) : bits(detail::float_to_half<detail::Round::nearest>(value)) {}
  TBE_HOST_DEVICE operator float() const { return detail::half_to_float(bits); }
};

/// The upper half of a float, for storage. Converting from float rounds to nearest, ties to even.
struct __attribute__((may_alias)) BFloat16 {
  std::uint16_t bits;

  BFloat16() = default;
  TBE_HOST_DEVICE explicit BFloat16(float value) : bits(detail::float_to_bfloat16(value)) {}
  TBE_HOST_DEVICE operator float() const { return detail::from_bits(std::uint32_t{bits} << 16); }
};

/// Admits a type to tables, outputs and gradients. Specialise it with `using type = tbe::Half` (or `float`, or
/// `tbe::BFloat16`) for a type that has the same bits.
template <class T>
struct StoredAs {
  using type = T;
};

namespace detail {

/// By the bits, so that it holds under -ffast-math too.
TBE_HOST_DEVICE bool is_finite(float value) { return (to_bits(value) & 0x7f800000U) != 0x7f800000U; }
TBE_HOST_DEVICE bool is_finite(Half value) { return (value.bits & 0x7c00U) != 0x7c00U; }
TBE_HOST_DEVICE bool is_finite(BFloat16 value) { return (value.bits & 0x7f80U) != 0x7f80U; }

template <class T>
struct CheckedStorage {
  using type = typename StoredAs<std::remove_const_t<T>>::type;
  static_assert(std::is_same_v<type, float> || std::is_same_v<type, Half> || std::is_same_v<type, BFloat16>,
                "tbe: elements must be float, tbe::Half or tbe::BFloat16; specialise tbe::StoredAs for your own type");
  static_assert(sizeof(type) == sizeof(T), "tbe: StoredAs must name a type of the same size");
};

/// The library's own element type with the bits, and the constness, of `T`.
template <class T>
using Stored =
    std::conditional_t<std::is_const_v<T>, const typename CheckedStorage<T>::type, typename CheckedStorage<T>::type>;

}  // namespace detail
TBE_NAMESPACE_END
