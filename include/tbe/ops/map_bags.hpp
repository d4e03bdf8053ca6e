// Checks the sizes of a variable batch and turns them into a BagMap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/bag_map.hpp"
#include "../core/batch.hpp"
#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/arena.hpp"
#include "../detail/ops/fill_map.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The bytes of device memory that a BagMap needs, for variable batches from up to this many ranks.
inline std::size_t map_bytes(const Layout& layout, int ranks) {
  return detail::bytes_for<detail::MapArrays>(std::int64_t{layout.feature_count()} * detail::max(ranks, 1));
}

/// Checks the sizes of a variable batch, and writes them to the device in the form that `Batch::map` takes.
/// @param layout The tables and the features that read them.
/// @param sizes The sizes, in host memory. They are read before the call returns.
/// @param map Receives them. Its storage holds at least `map_bytes`.
/// @param device The device to run on.
/// @return An error if the sizes or the block offsets are negative, too many or too few, if blocks overlap, or if the
///   storage is too small.
template <class Device>
Status map_bags(const Layout& layout, const BatchSizes& sizes, BagMap& map, const Device& device) {
  Span<std::int32_t> order;
  if constexpr (Device::on_host && Device::has_data) order = detail::unfilled_words<Device>(map, sizes);
  return detail::fill_map(layout, sizes, map, order, device);
}

}  // namespace ops
TBE_NAMESPACE_END
