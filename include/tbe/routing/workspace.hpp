// Sizing the workspace of the routing operations, and reading its faults.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../detail/arena.hpp"
#include "../detail/fault.hpp"
#include "detail/scratch.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status check_limits(const RoutingLimits& sizes) {
  TBE_DETAIL_TRY(check_count("features", sizes.features, limits::blocks));
  TBE_DETAIL_TRY(check_count("bags", sizes.bags, limits::bags));
  TBE_DETAIL_TRY(check_count("indices", sizes.indices, limits::indices));
  if (sizes.ranks < 1) return invalid("there are {} ranks, but the least is 1", sizes.ranks);
  return check_count("blocks (features times ranks)", max<std::int64_t>(sizes.features, 1) * sizes.ranks,
                     limits::blocks);
}

template <class Device>
Status check_record(const RoutingWorkspace& workspace) {
  if (Device::on_host || workspace.record != nullptr) return {};
  return invalid("on this device the workspace needs a record for faults");
}

template <class Scratch, class Device>
Status check_workspace(const RoutingWorkspace& workspace, const RoutingLimits& sizes) {
  TBE_DETAIL_TRY(check_limits(sizes));
  const std::size_t given = missing<Device>(workspace.scratch) ? 0 : workspace.scratch.size();
  TBE_DETAIL_TRY(check_bytes("scratch", given, bytes_for<Scratch>(sizes)));
  return check_record<Device>(workspace);
}

template <class Scratch>
Scratch take_arrays(const RoutingWorkspace& workspace, const RoutingLimits& sizes) {
  Arena arena(workspace.scratch);
  return Scratch(arena, sizes);
}

}  // namespace detail

namespace ops {

/// Scratch that serves every routing operation within `largest`, on every device.
inline Status routing_bytes(const RoutingLimits& largest, std::size_t& bytes) {
  TBE_DETAIL_TRY(detail::check_limits(largest));
  bytes =
      std::max({detail::bytes_for<detail::ReorderScratch>(largest), detail::bytes_for<detail::BucketScratch>(largest),
                detail::bytes_for<detail::ExpandBackwardScratch>(largest)});
  return {};
}

/// Waits for the device, then returns the first fault that routing operations left in the record, and clears it.
template <class Device>
Status synchronize(const RoutingWorkspace& workspace, const Device& device) {
  TBE_DETAIL_TRY(detail::check_record<Device>(workspace));
  return Device::on_host ? Status{} : detail::take_fault(workspace.record, device);
}

}  // namespace ops
TBE_NAMESPACE_END
