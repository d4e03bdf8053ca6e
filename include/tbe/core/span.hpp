// A view of contiguous elements.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "../detail/integers.hpp"
#include "config.hpp"

TBE_NAMESPACE_BEGIN

template <class T>
class Span;

namespace detail {

template <class Container>
using ElementOf = std::remove_pointer_t<decltype(std::declval<Container&>().data())>;

template <class From, class To>
inline constexpr bool adds_const_at_most = std::is_same_v<From, To> || std::is_same_v<const From, To>;

// A const view that still hands out its elements by the same pointer owns nothing: a Span, or a std::span.
template <class T, class = void>
inline constexpr bool is_view = false;
template <class T>
inline constexpr bool is_view<T, std::void_t<typename T::element_type>> =
    std::is_same_v<ElementOf<const T>, typename T::element_type>;

/// Whether `Container&&` is an lvalue or a view, so that its elements outlive the expression.
template <class Container>
inline constexpr bool can_be_viewed = std::is_lvalue_reference_v<Container> || is_view<std::decay_t<Container>>;

template <class Container, class T>
using IfViewableAs = std::enable_if_t<adds_const_at_most<ElementOf<Container>, T> && can_be_viewed<Container>,
                                      decltype(static_cast<int>(std::declval<Container&>().size()))>;

}  // namespace detail

/// A pointer and a size, in the memory of any device. It cannot be made from a temporary container.
template <class T>
class Span {
 public:
  using element_type = T;

  constexpr Span() = default;

  // The pointer is deduced so that a literal 0, as in {0, 3}, is not taken for a null pointer.
  template <class Pointer, class Size, std::enable_if_t<std::is_convertible_v<Pointer, T*>, int> = 0,
            detail::IfIntegers<Size> = 0>
  TBE_HOST_DEVICE constexpr Span(Pointer data, Size size) : data_(data), size_(static_cast<std::size_t>(size)) {}

  template <class Container, detail::IfViewableAs<Container, T> = 0>
  constexpr Span(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload): copies a Span too
      : data_(container.data()), size_(static_cast<std::size_t>(container.size())) {}

  TBE_HOST_DEVICE constexpr T* data() const { return data_; }
  TBE_HOST_DEVICE constexpr std::size_t size() const { return size_; }
  TBE_HOST_DEVICE constexpr bool empty() const { return size_ == 0; }
  TBE_HOST_DEVICE constexpr T* begin() const { return data_; }
  TBE_HOST_DEVICE constexpr T* end() const { return data_ + size_; }

  template <class Index>
  TBE_HOST_DEVICE constexpr T& operator[](Index index) const {
    return data_[index];
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

template <class T, class Size>
Span(T*, Size) -> Span<T>;
template <class Container>
Span(Container&&) -> Span<detail::ElementOf<Container>>;

namespace detail {

template <class Container>
constexpr std::int64_t size_of(const Container& container) {
  return saturate<std::int64_t>(container.size());
}

template <class View>
constexpr bool lacks_memory(const View& view) {
  return view.data() == nullptr && view.size() != 0;
}

/// The same for a view of a device's memory.
template <class Device, class View>
constexpr bool missing(const View& view) {
  return Device::has_data && lacks_memory(view);
}

}  // namespace detail
TBE_NAMESPACE_END
