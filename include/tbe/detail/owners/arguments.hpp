// Parameter types of the owners' calls. Each lasts only for its call, so it may refer to a temporary.
#pragma once

#include <initializer_list>
#include <iterator>
#include <vector>

#include "../../buffers.hpp"
#include "../../core/config.hpp"
#include "../../core/span.hpp"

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

/// One gradient or several: a view, a GradientBuffer, a braced list of those, or a container of views.
struct Gradients : Span<const SparseGradient> {
  using Span::Span;
  Gradients(Span<const SparseGradient> several) : Span(several) {}
  Gradients(const SparseGradient& one) : Span(&one, 1) {}
  Gradients(const GradientBuffer& one) : Gradients(one.view()) {}
  Gradients(std::initializer_list<SparseGradient> list) : Span(std::data(list), list.size()) {}
};

struct HostFloats : Span<const float> {
  using Span::Span;
  HostFloats(Span<const float> values) : Span(values) {}
  HostFloats(std::vector<float>&& values) : Span(values) {}
};

}  // namespace detail
TBE_NAMESPACE_END
