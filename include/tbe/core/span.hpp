// A view of contiguous elements.
#pragma once

#include "../detail/base/containers.hpp"

TBE_NAMESPACE_BEGIN

/// Whether a `Span<T>` can view a `Container&&`. The container needs `data()` and `size()`, with elements of `T` or of
/// `T` without its const, and it must be an lvalue or a view itself, so that its elements outlive the expression.
template <class Container, class T>
inline constexpr bool is_viewable_as = detail::has_viewable<Container, T>;

/// A pointer and a size, in the memory of any device. It cannot be made from a temporary container.
template <class T>
class Span {
 public:
  using element_type = T;  ///< The type of the elements.

  /// An empty view.
  constexpr Span() = default;

  /// Views `size` elements from `data` on. `Pointer` is deduced, so that the 0 of `{0, 3}` is not taken for null.
  template <class Pointer, class Size, std::enable_if_t<std::is_convertible_v<Pointer, T*>, int> = 0,
            std::enable_if_t<std::is_integral_v<Size>, int> = 0>
  TBE_HOST_DEVICE constexpr Span(Pointer data, Size size) : data_(data), size_(static_cast<std::size_t>(size)) {}

  /// Views the elements of another view, or of a container such as a `std::vector`.
  template <class Container,
            std::enable_if_t<is_viewable_as<Container, T> && !std::is_same_v<std::decay_t<Container>, Span>, int> = 0>
  constexpr Span(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload): does not match itself
      : data_(container.data()), size_(static_cast<std::size_t>(container.size())) {}

  /// The address of the first element.
  TBE_HOST_DEVICE constexpr T* data() const { return data_; }
  /// The number of elements.
  TBE_HOST_DEVICE constexpr std::size_t size() const { return size_; }
  /// Whether there are no elements.
  TBE_HOST_DEVICE constexpr bool empty() const { return size_ == 0; }
  /// The start of the elements, for a loop over them.
  TBE_HOST_DEVICE constexpr T* begin() const { return data_; }
  /// The place after the last element.
  TBE_HOST_DEVICE constexpr T* end() const { return data_ + size_; }

  /// An element. It does not check `index`, and the memory must be that of the processor which calls this.
  template <class Index>
  TBE_HOST_DEVICE constexpr T& operator[](Index index) const {
    return data_[index];
  }

 private:
  T* data_ = nullptr;
  std::size_t size_ = 0;
};

/// Deduces the element type from a pointer.
template <class T, class Size>
Span(T*, Size) -> Span<T>;
/// Deduces the element type from a container.
template <class Container>
Span(Container&&) -> Span<std::remove_pointer_t<decltype(std::declval<Container&>().data())>>;

TBE_NAMESPACE_END
