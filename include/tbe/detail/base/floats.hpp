// The bits of values, of floats and of the 16-bit types, and the functions behind policies/math.hpp.
#pragma once

#include <cmath>
#include <cstring>

#include "../../core/config.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class T>
TBE_HOST_DEVICE T load_unaligned(const void* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

template <class T>
TBE_HOST_DEVICE void store_unaligned(std::byte* to, T value) {
  std::memcpy(to, &value, sizeof value);
}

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

/// Correctly rounded even under nvcc's fast maths, since the codes depend on the last bit.
TBE_HOST_DEVICE float exact_quotient(float a, float b) {
#ifdef __CUDA_ARCH__
  return __fdiv_rn(a, b);
#else
  return a / b;
#endif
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

/// A backend's vector type specialises this with the same functions.
template <class T>
struct Math;

template <>
struct Math<float> {
  TBE_HOST_DEVICE static float sqrt(float x) {
#if defined(__SSE__) && !defined(__clang__) && !defined(__NVCC__)
    // For a negative number sqrtf makes a call, to set errno, and every kernel would have code to save its registers.
    using Four = float __attribute__((vector_size(16)));
    return __builtin_ia32_sqrtss(Four{x, x, x, x})[0];
#else
    return ::sqrtf(x);
#endif
  }
  TBE_HOST_DEVICE static float abs(float x) { return ::fabsf(x); }
  TBE_HOST_DEVICE static float copysign(float magnitude, float sign) { return ::copysignf(magnitude, sign); }
  /// None may be NaN.
  TBE_HOST_DEVICE static float clamp_number(float x, float low, float high) { return ::fminf(::fmaxf(x, low), high); }
  TBE_HOST_DEVICE static float select(bool condition, float yes, float no) { return condition ? yes : no; }
};

template <class T, class = void>
inline constexpr bool has_math = false;
template <class T>
inline constexpr bool has_math<T, std::void_t<decltype(Math<T>::sqrt(std::declval<const T&>()))>> = true;

/// The vector type if either is one, else float.
template <class A, class B = A>
using Element = std::conditional_t<std::is_arithmetic_v<A>, std::conditional_t<std::is_arithmetic_v<B>, float, B>, A>;

template <class Condition, class = void>
struct Compared {
  using type = float;
};
template <class Condition>
struct Compared<Condition, std::void_t<typename Condition::Operand>> {
  using type = typename Condition::Operand;
};

TBE_DETAIL_NAMESPACE_END
