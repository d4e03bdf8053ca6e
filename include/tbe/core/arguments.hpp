// Parameter types that let a call take several kinds of argument. Programs pass what converts to them.
#pragma once

#include <vector>

#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// The last argument of an owner's calls: a device that replaces the owner's own for that call, or nothing. It refers
/// to the device, so it must not outlive the call.
template <class Device>
class OptionalDevice {
 public:
  /// No device, so the owner's own is used.
  OptionalDevice() = default;
  /// Refers to `device`.
  OptionalDevice(const Device& device) : device_(&device) {}

  /// The device that was given, or else `fallback`.
  const Device& or_else(const Device& fallback) const { return device_ != nullptr ? *device_ : fallback; }

 private:
  const Device* device_ = nullptr;
};

/// An argument that views host memory until its call returns. It takes whatever a Span takes. A read-only one also
/// takes a temporary `std::vector`, and one of `std::byte` also views `std::uint8_t`.
template <class T>
class HostSpan : public Span<T> {
  using Value = std::remove_const_t<T>;
  using Octet = std::conditional_t<std::is_const_v<T>, const std::uint8_t, std::uint8_t>;
  /// The other element type that it can view, or `T` again.
  using Alias = std::conditional_t<std::is_same_v<Value, std::byte>, Octet, T>;

 public:
  /// An empty view.
  HostSpan() = default;

  /// Views what `values` views.
  HostSpan(Span<T> values) : Span<T>(values) {}

  /// Views `size` elements from `data` on.
  template <class Pointer, class Size,
            std::enable_if_t<std::is_convertible_v<Pointer, T*> && std::is_integral_v<Size>, int> = 0>
  HostSpan(Pointer data, Size size) : Span<T>(data, size) {}

  /// Views `size` values of `std::uint8_t` as bytes.
  template <class Size, std::enable_if_t<!std::is_same_v<Alias, T> && std::is_integral_v<Size>, int> = 0>
  HostSpan(Octet* data, Size size) : Span<T>(reinterpret_cast<T*>(data), size) {}

  /// Views the elements of a container or of another view.
  template <class Container,
            std::enable_if_t<is_viewable_as<Container, T> || is_viewable_as<Container, Alias>, int> = 0>
  HostSpan(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload): copies one too
      : HostSpan(container.data(), container.size()) {}

  /// Views a temporary, which lasts until the call returns.
  template <class Element = T, std::enable_if_t<std::is_const_v<Element>, int> = 0>
  HostSpan(std::vector<Value>&& values) : Span<T>(values) {}
};

TBE_NAMESPACE_END
