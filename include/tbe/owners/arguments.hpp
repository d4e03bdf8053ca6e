// Parameter types of the owners' calls. Each lasts only for its call, so it may refer to a temporary.
#pragma once

#include <vector>

#include "../core/config.hpp"
#include "../core/span.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A device, or nothing.
template <class Device>
class DeviceArgument {
 public:
  DeviceArgument() = default;
  DeviceArgument(const Device& device) : device_(&device) {}

  const Device& or_else(const Device& fallback) const { return device_ != nullptr ? *device_ : fallback; }

 private:
  const Device* device_ = nullptr;
};

struct HostFloats : Span<const float> {
  using Span::Span;
  HostFloats(std::vector<float>&& values) : Span(values) {}
};

}  // namespace detail
TBE_NAMESPACE_END
