// Sizing the workspace of the routing operations, and reading its faults.
#pragma once

#include <algorithm>
#include <cstddef>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../detail/base/arena.hpp"
#include "../detail/tables/findings.hpp"
#include "detail/arguments.hpp"
#include "detail/scratch.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Works out a size of scratch that serves every routing operation up to some limits, on every device.
/// @param largest The limits.
/// @param bytes Receives the result.
/// @return An error if a limit is negative or too large, or there is no rank.
inline Status routing_bytes(const RoutingLimits& largest, std::size_t& bytes) {
  TBE_DETAIL_TRY(detail::check_limits(largest));
  bytes =
      std::max({detail::bytes_for<detail::ReorderScratch>(largest), detail::bytes_for<detail::BucketScratch>(largest),
                detail::bytes_for<detail::ExpandBackwardScratch>(largest)});
  return {};
}

/// Waits for the device, then returns the first fault in the workspace's record and clears it. On the CPU there is
/// none, since every operation returns its own.
/// @param workspace The workspace that the routing operations were given.
/// @param device The device to wait for.
/// @return That fault, a failure of the device, or an error if the device needs a record and the workspace has none.
template <class Device>
Status synchronize(const RoutingWorkspace& workspace, const Device& device) {
  TBE_DETAIL_TRY(detail::check_record<Device>(workspace));
  return Device::on_host ? Status{} : detail::take_fault(workspace.record, device);
}

}  // namespace ops
TBE_NAMESPACE_END
