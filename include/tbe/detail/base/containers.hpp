// What the library asks of the containers and views that it is given.
#pragma once

#include "integers.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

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

template <class Container, class T, class = int>
inline constexpr bool has_viewable = false;
template <class Container, class T>
inline constexpr bool
    has_viewable<Container, T,
                 std::enable_if_t<adds_const_at_most<ElementOf<Container>, T> && can_be_viewed<Container>,
                                  decltype(static_cast<int>(std::declval<Container&>().size()))>> = true;

/// A list on the host whose elements a function makes on demand, so that it needs no memory. It refers to the function.
template <class T>
class Listing {
 public:
  Listing() = default;
  template <class Make>
  Listing(std::size_t count, const Make& make)
      : count_(count),
        make_(&make),
        at_([](const void* maker, std::size_t index) -> T { return (*static_cast<const Make*>(maker))(index); }) {}

  std::size_t size() const { return count_; }
  template <class Index>
  T operator[](Index index) const {
    return at_(make_, static_cast<std::size_t>(index));
  }

 private:
  std::size_t count_ = 0;
  const void* make_ = nullptr;
  T (*at_)(const void*, std::size_t) = nullptr;
};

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

TBE_DETAIL_NAMESPACE_END
