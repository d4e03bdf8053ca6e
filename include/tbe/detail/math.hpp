// The functions behind policies/math.hpp, for a float. Each backend adds those of its vector type.
#pragma once

#include <cmath>
#include <type_traits>
#include <utility>

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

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

}  // namespace detail
TBE_NAMESPACE_END
