// Sizing the workspace of the routing operations, and reading its faults.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../detail/arena.hpp"
#include "../detail/fault.hpp"
#include "detail/arguments.hpp"
#include "detail/scratch.hpp"

TBE_NAMESPACE_BEGIN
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
