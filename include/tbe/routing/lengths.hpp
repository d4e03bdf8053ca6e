// Between lengths and offsets, each of them int32 or int64.
#pragma once

#include <type_traits>

#include "../core/config.hpp"
#include "../detail/ops/arguments.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Lengths [2, 0, 3] give offsets [0, 2, 2, 5]. A negative length, or a sum that the offsets cannot hold, is a fault
/// that leaves them unspecified.
template <class Lengths, class Output, class Device>
Status lengths_to_offsets(const Lengths& lengths, Output&& offsets, const RoutingWorkspace& workspace,
                          const Device& device) {
  detail::require_integer_views<Device, Lengths, Output>();
  using offset_t = detail::ElementOf<Output>;
  const RoutingLimits sizes{0, detail::size_of(lengths)};
  TBE_DETAIL_TRY(detail::check_lengths_and_offsets<Device>(lengths, offsets));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ScanScratch, Device>(workspace, sizes));
  return device.run(detail::LengthsToOffsetsCall<std::remove_const_t<detail::ElementOf<const Lengths>>, offset_t>{
      {lengths, offsets.data(), detail::largest_of<offset_t>, detail::RoutingCheck::past_offset_type},
      detail::take_arrays<detail::ScanScratch>(workspace, sizes),
      workspace.record});
}

/// The inverse. Offsets need not start at 0, but ones that are negative or fall are a fault. It uses no scratch.
template <class Input, class Output, class Device>
Status offsets_to_lengths(const Input& offsets, Output&& lengths, const RoutingWorkspace& workspace,
                          const Device& device) {
  detail::require_integer_views<Device, Input, Output>();
  TBE_DETAIL_TRY(detail::check_lengths_and_offsets<Device>(lengths, offsets));
  TBE_DETAIL_TRY(detail::check_record<Device>(workspace));
  using Call =
      detail::OffsetsToLengthsCall<std::remove_const_t<detail::ElementOf<const Input>>, detail::ElementOf<Output>>;
  return device.run(Call{offsets.data(), lengths, workspace.record});
}

}  // namespace ops
TBE_NAMESPACE_END
