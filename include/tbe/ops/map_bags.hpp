// Checks the sizes of a variable batch and turns them into a BagMap.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/bag_map.hpp"
#include "../core/batch.hpp"
#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/arena.hpp"
#include "../detail/ops/upload.hpp"
#include "../detail/ops/variable_batch.hpp"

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
  auto& contents = detail::Access::contents(map);
  contents = {};
  TBE_DETAIL_TRY(layout.status());
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::measure_variable(layout, sizes, geometry));
  const detail::OutputBlocks blocks{layout, sizes};
  detail::Arena arena = detail::arena_on<Device>(detail::Access::storage(map));
  const detail::MapArrays arrays(arena, blocks.count());
  TBE_DETAIL_TRY(arena.check("map's storage"));

  std::int32_t bag = 0;
  std::int64_t element = 0;
  const auto bag_start = [&](std::int64_t block) { return block == 0 ? 0 : bag += sizes.sizes[block - 1]; };
  const auto element_start = [&](std::int64_t block) {
    if (geometry.shared) return sizes.block_offsets[block];
    return block == 0 ? 0 : element += blocks.elements(block - 1);
  };
  TBE_DETAIL_TRY(detail::upload_each(arrays.bag_starts, blocks.count() + 1, bag_start, device));
  TBE_DETAIL_TRY(detail::upload_each(arrays.element_starts, blocks.count(), element_start, device));
  geometry.bags.bag_starts = arrays.bag_starts;
  geometry.bags.element_starts = arrays.element_starts;
  contents = {geometry, layout.fingerprint()};
  return {};
}

}  // namespace ops
TBE_NAMESPACE_END
