// Writes the map of a variable batch to the device.
#pragma once

#include <cstdint>

#include "../../core/bag_map.hpp"
#include "../../core/batch.hpp"
#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../arena.hpp"
#include "upload.hpp"
#include "variable_batch.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A word for each block, in a map's own storage. It is empty if that is too small.
template <class Device>
Span<std::int32_t> unfilled_words(const BagMap& map, const BatchSizes& sizes) {
  const std::int64_t blocks = min(size_of(sizes.sizes), limits::blocks);
  Arena arena = arena_on<Device>(Access::storage(map));
  const MapArrays arrays(arena, blocks);
  return arena.check("map's storage").ok() ? Span<std::int32_t>(arrays.bag_starts, blocks) : Span<std::int32_t>();
}

/// `order` is optional scratch on the host, for sorting the blocks.
template <class Device>
Status fill_map(const Layout& layout, const BatchSizes& sizes, BagMap& map, Span<std::int32_t> order,
                const Device& device) {
  auto& contents = Access::contents(map);
  contents = {};
  TBE_DETAIL_TRY(layout.status());
  Geometry geometry;
  TBE_DETAIL_TRY(measure_variable(layout, sizes, geometry, order));
  const OutputBlocks blocks{layout, sizes};
  Arena arena = arena_on<Device>(Access::storage(map));
  const MapArrays arrays(arena, blocks.count());
  TBE_DETAIL_TRY(arena.check("map's storage"));

  std::int32_t bag = 0;
  std::int64_t element = 0;
  const auto bag_start = [&](std::int64_t block) { return block == 0 ? 0 : bag += sizes.sizes[block - 1]; };
  const auto element_start = [&](std::int64_t block) {
    if (geometry.shared) return sizes.block_offsets[block];
    return block == 0 ? 0 : element += blocks.elements(block - 1);
  };
  TBE_DETAIL_TRY(upload_each(arrays.bag_starts, blocks.count() + 1, bag_start, device));
  TBE_DETAIL_TRY(upload_each(arrays.element_starts, blocks.count(), element_start, device));
  geometry.bags.bag_starts = arrays.bag_starts;
  geometry.bags.element_starts = arrays.element_starts;
  contents = {geometry, layout.fingerprint()};
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
