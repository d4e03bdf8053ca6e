// The 16-bit element types, and the trait that admits a framework's own.
#pragma once

#include "../detail/base/floats.hpp"

TBE_NAMESPACE_BEGIN

/// IEEE binary16, for storage. Converting from float rounds to nearest, ties to even.
struct __attribute__((may_alias)) Half {
  std::uint16_t bits;  ///< The sign, 5 bits of exponent and 10 of mantissa.

  /// Leaves the value uninitialised, as a float's would be.
  Half() = default;
  /// Rounds to nearest. A magnitude too large for a half becomes infinity.
  TBE_HOST_DEVICE explicit Half(float value) : bits(detail::float_to_half<detail::Round::nearest>(value)) {}
  /// Converts exactly.
  TBE_HOST_DEVICE operator float() const { return detail::half_to_float(bits); }
};

/// The upper half of a float, for storage. Converting from float rounds to nearest, ties to even.
struct __attribute__((may_alias)) BFloat16 {
  std::uint16_t bits;  ///< The sign, 8 bits of exponent and 7 of mantissa.

  /// Leaves the value uninitialised, as a float's would be.
  BFloat16() = default;
  /// Rounds to nearest.
  TBE_HOST_DEVICE explicit BFloat16(float value) : bits(detail::float_to_bfloat16(value)) {}
  /// Converts exactly.
  TBE_HOST_DEVICE operator float() const { return detail::from_bits(std::uint32_t{bits} << 16); }
};

/// Admits a type to tables, outputs and gradients. Specialise it with `using type = tbe::Half` (or `float`, or
/// `tbe::BFloat16`) for a type that has the same bits.
template <class T>
struct StoredAs {
  using type = T;  ///< The library's element type that has the bits of `T`.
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
