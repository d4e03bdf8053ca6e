// Arithmetic for optimizers. Inside `for_each` and `sum` an element is a float on one device and a vector of them on
// another; these functions, the operators + - * / and the comparisons < <= > >= work on both, and on any mix.
#pragma once

#include "../detail/base/floats.hpp"

TBE_NAMESPACE_BEGIN

/// Whether `T` is a type that `for_each` and `sum` give to their function: float, or a device's vector of floats.
template <class T>
inline constexpr bool is_row_element = detail::has_math<T>;

/// The square root of each element.
template <class T>
TBE_HOST_DEVICE std::enable_if_t<is_row_element<T>, T> sqrt(const T& x) {
  return detail::Math<T>::sqrt(x);
}

/// The magnitude of each element.
template <class T>
TBE_HOST_DEVICE std::enable_if_t<is_row_element<T>, T> abs(const T& x) {
  return detail::Math<T>::abs(x);
}

/// Each element of `magnitude`, with the sign of the corresponding element of `sign`.
template <class A, class B>
TBE_HOST_DEVICE auto copysign(const A& magnitude, const B& sign) {
  return detail::Math<detail::Element<A, B>>::copysign(magnitude, sign);
}

/// Chooses `condition ? yes : no`, element by element. `condition` is the result of a comparison.
template <class Condition, class A, class B>
TBE_HOST_DEVICE auto select(const Condition& condition, const A& yes, const B& no) {
  using Result = detail::Element<typename detail::Compared<Condition>::type, detail::Element<A, B>>;
  return detail::Math<Result>::select(condition, yes, no);
}

/// The lesser of `a` and `b`, element by element. It is `a` if either is NaN.
template <class A, class B>
TBE_HOST_DEVICE auto minimum(const A& a, const B& b) {
  return select(b < a, b, a);
}

/// The greater of `a` and `b`, element by element. It is `a` if either is NaN.
template <class A, class B>
TBE_HOST_DEVICE auto maximum(const A& a, const B& b) {
  return select(a < b, b, a);
}

/// Divides element by element, but gives 0 where the divisor, which must not be negative, is 0. With no `eps`, a weight
/// that has seen only zeros would otherwise divide 0 by 0.
template <class A, class B>
TBE_HOST_DEVICE auto quotient_or_zero(const A& dividend, const B& divisor) {
  return select(divisor <= 0.0F, 0.0F, dividend / divisor);
}

TBE_NAMESPACE_END
