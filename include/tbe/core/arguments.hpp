// Parameter types that let a call take several kinds of argument. Programs pass what converts to them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "config.hpp"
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
  template <class From, class To>
  using IfOctets = std::enable_if_t<std::is_same_v<Value, std::byte> && std::is_convertible_v<From, To>, int>;

 public:
  using Span<T>::Span;

  /// Views what `values` views.
  HostSpan(Span<T> values) : Span<T>(values) {}

  /// Views a temporary, which lasts until the call returns.
  template <class Element = T, std::enable_if_t<std::is_const_v<Element>, int> = 0>
  HostSpan(std::vector<Value>&& values) : Span<T>(values) {}

  /// Views `size` values of `std::uint8_t` as bytes.
  template <class Pointer, class Size, IfOctets<Pointer*, Octet*> = 0>
  HostSpan(Pointer* data, Size size) : Span<T>(reinterpret_cast<T*>(data), size) {}

  /// Views a container of `std::uint8_t` as bytes.
  template <class Container, IfOctets<Container, Span<Octet>> = 0>
  HostSpan(Container&& bytes)  // NOLINT(bugprone-forwarding-reference-overload): does not match itself
      : HostSpan(bytes.data(), bytes.size()) {}
};

TBE_NAMESPACE_END
