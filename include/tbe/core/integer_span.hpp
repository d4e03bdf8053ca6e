// A view of int32 or int64 values.
#pragma once

#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// A Span whose elements are int32 or int64. Their width is a run-time tag, so it multiplies no kernels.
class IntegerSpan {
 public:
  /// An empty view.
  constexpr IntegerSpan() = default;

  /// Views `size` integers from `data` on.
  template <
      class T, class Size,
      std::enable_if_t<std::is_same_v<T, int> || std::is_same_v<T, long> || std::is_same_v<T, long long>, int> = 0,
      std::enable_if_t<std::is_integral_v<Size>, int> = 0>
  constexpr IntegerSpan(const T* data, Size size)
      : data_(data), size_(static_cast<std::size_t>(size)), wide_(sizeof(T) == 8) {}

  /// Views the integers of a Span or of a container, which must not be a temporary.
  template <class Container,
            std::enable_if_t<is_viewable_as<Container, const int> || is_viewable_as<Container, const long> ||
                                 is_viewable_as<Container, const long long>,
                             int> = 0>
  constexpr IntegerSpan(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload): does not match itself
      : IntegerSpan(container.data(), container.size()) {}

  /// The address of the first element.
  TBE_HOST_DEVICE const void* data() const { return data_; }
  /// The number of elements.
  TBE_HOST_DEVICE std::size_t size() const { return size_; }
  /// Whether there are no elements.
  TBE_HOST_DEVICE bool empty() const { return size_ == 0; }
  /// Whether the elements are int64 rather than int32.
  TBE_HOST_DEVICE bool is_64_bit() const { return wide_; }

  /// Reads an element, without checking `index`. The memory must be that of the processor which calls this.
  TBE_HOST_DEVICE std::int64_t operator[](std::int64_t index) const {
    return wide_ ? static_cast<const std::int64_t*>(data_)[index] : static_cast<const std::int32_t*>(data_)[index];
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = false;
};

namespace detail {

/// Ids of any type.
template <class Id>
IntegerSpan integers_in(Span<Id> ids) {
  return {reinterpret_cast<const std::make_signed_t<Id>*>(ids.data()), ids.size()};
}

/// As many integers as `like` has, and as wide, at another address.
inline IntegerSpan integers_at(const void* data, const IntegerSpan& like) {
  return like.is_64_bit() ? IntegerSpan(static_cast<const std::int64_t*>(data), like.size())
                          : IntegerSpan(static_cast<const std::int32_t*>(data), like.size());
}

inline std::int64_t bytes_in(const IntegerSpan& values) { return size_of(values) * (values.is_64_bit() ? 8 : 4); }

/// The values at two places, with one branch.
TBE_HOST_DEVICE Range values_at(const IntegerSpan& values, Range places) {
  const auto* wide = static_cast<const std::int64_t*>(values.data());
  const auto* narrow = static_cast<const std::int32_t*>(values.data());
  return values.is_64_bit() ? Range{wide[places.begin], wide[places.end]}
                            : Range{narrow[places.begin], narrow[places.end]};
}

}  // namespace detail
TBE_NAMESPACE_END
