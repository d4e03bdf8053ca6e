// Between lengths and offsets, each of them int32 or int64.
#pragma once

#include <type_traits>

#include "../core/config.hpp"
#include "../detail/stages/values.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Turns the lengths of bags into offsets, so that `[2, 0, 3]` gives `[0, 2, 2, 5]`. Either side may be int32 or int64.
/// @param lengths One for each bag, in device memory.
/// @param offsets Receives one element more than there are lengths.
/// @param workspace Scratch of at least `routing_bytes`, and on CUDA the record that keeps a fault.
/// @param device The device to run on.
/// @return An error if a size or a pointer is wrong, or the workspace is too small. A negative length, or a sum that
///   the offsets' type cannot hold, is a fault that leaves them unspecified.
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

/// Turns offsets into the lengths of their bags, so that `[0, 2, 2, 5]` gives `[2, 0, 3]`. Either side may be int32 or
/// int64.
/// @param offsets One for each bag and a closing one, in device memory. They need not start at 0.
/// @param lengths Receives one element fewer than there are offsets.
/// @param workspace On CUDA, the record that keeps a fault. Its scratch is not used.
/// @param device The device to run on.
/// @return An error if a size or a pointer is wrong. Offsets that are negative or fall, or a length that its type
///   cannot hold, are a fault.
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
