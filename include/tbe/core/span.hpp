// A view of contiguous elements.
#pragma once

#include <cstddef>
#include <type_traits>
#include <utility>

#include "../detail/containers.hpp"
#include "../detail/integers.hpp"
#include "config.hpp"

TBE_NAMESPACE_BEGIN

/// Whether a `Span<T>` can view a `Container&&`. The container needs `data()` and `size()`, with elements of `T` or of
/// `T` without its const, and it must be an lvalue or a view itself, so that its elements outlive the expression.
template <class Container, class T>
inline constexpr bool is_viewable_as = detail::has_viewable<Container, T>;

/// A pointer and a size, in the memory of any device. It cannot be made from a temporary container.
template <class T>
class Span {
 public:
  using element_type = T;

  constexpr Span() = default;

  // The pointer is deduced so that a literal 0, as in {0, 3}, is not taken for a null pointer.
  template <class Pointer, class Size, std::enable_if_t<std::is_convertible_v<Pointer, T*>, int> = 0,
            std::enable_if_t<std::is_integral_v<Size>, int> = 0>
  TBE_HOST_DEVICE constexpr Span(Pointer data, Size size) : data_(data), size_(static_cast<std::size_t>(size)) {}

  template <class Container, std::enable_if_t<is_viewable_as<Container, T>, int> = 0>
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
Span(Container&&) -> Span<std::remove_pointer_t<decltype(std::declval<Container&>().data())>>;

TBE_NAMESPACE_END
