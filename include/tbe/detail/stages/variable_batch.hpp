// Checks the sizes of a variable batch, works out where its blocks go, and writes that map to the device.
#pragma once

#include "../../core/bag_map.hpp"
#include "../../core/batch.hpp"
#include "../../core/layout.hpp"
#include "../base/arena.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

struct MapArrays {
  std::int32_t* bag_starts;
  std::int64_t* element_starts;

  MapArrays(Arena& arena, std::int64_t blocks)
      : bag_starts(arena.take<std::int32_t>(blocks + 1)), element_starts(arena.take<std::int64_t>(blocks)) {}
};

/// The blocks of a variable batch, numbered in the order of the output: by rank, then by feature.
struct OutputBlocks {
  const Layout& layout;
  const BatchSizes& batch;

  std::int64_t count() const { return size_of(batch.sizes); }
  int rank(std::int64_t block) const { return static_cast<int>(block) / layout.feature_count(); }
  int feature(std::int64_t block) const { return static_cast<int>(block) % layout.feature_count(); }
  std::int64_t elements(std::int64_t block) const {
    return std::int64_t{batch.sizes[feature(block) * batch.ranks + rank(block)]} * layout.columns_of(feature(block));
  }
  Range place(std::int64_t block) const {
    return {batch.block_offsets[block], batch.block_offsets[block] + elements(block)};
  }

  /// Checks the given block offsets, and finds the end of the last block. `order` is optional scratch on the host.
  TBE_DETAIL_OUT_OF_LINE Status check_places(Span<std::int32_t> order, std::int64_t& end) const {
    constexpr std::int64_t furthest = std::int64_t{1} << 60;
    if (size_of(batch.block_offsets) != count() || lacks_memory(batch.block_offsets))
      return invalid("there are {} block offsets, but {} blocks", batch.block_offsets.size(), count());
    end = 0;
    bool rising = true;
    for (std::int64_t block = 0; block < count(); ++block) {
      if (batch.block_offsets[block] < 0 || batch.block_offsets[block] > furthest)
        return invalid("the block of rank {}, feature {} has offset {}", rank(block), feature(block),
                       batch.block_offsets[block]);
      const Range own = place(block);
      if (own.size() == 0) continue;
      rising = rising && own.begin >= end;
      end = max(end, own.end);
    }
    if (rising) return {};
    std::int32_t on_stack[stack_blocks];
    return check_apart(size_of(order) > stack_blocks ? order : Span<std::int32_t>(on_stack, stack_blocks));
  }

  static constexpr std::int64_t stack_blocks = 8192;  // Up to this many blocks can be sorted with no scratch.

 private:
  /// Compares each block with the one before it in the buffer. That takes one pass if `order` has room for all.
  Status check_apart(Span<std::int32_t> order) const {
    for (std::int32_t last = -1;;) {
      const Span<std::int32_t> next = sort_those_after(last, order);
      if (next.empty()) return {};
      for (const std::int32_t block : next) {
        if (last >= 0 && batch.block_offsets[block] < place(last).end) {
          const std::int32_t later = max(block, last);
          const std::int32_t earlier = min(block, last);
          return invalid("the block of rank {}, feature {} overlaps that of rank {}, feature {}", rank(later),
                         feature(later), rank(earlier), feature(earlier));
        }
        last = block;
      }
    }
  }

  /// The blocks that follow `last` and are not empty, in order: all of them, or enough to fill half of `order`.
  Span<std::int32_t> sort_those_after(std::int32_t last, Span<std::int32_t> order) const {
    const auto precedes = [offsets = batch.block_offsets.data()](std::int32_t a, std::int32_t b) {
      return offsets[a] != offsets[b] ? offsets[a] < offsets[b] : a < b;
    };
    std::int32_t* end = order.begin();
    std::int32_t left_out = -1;  // The first of those for which there is no room.
    for (std::int32_t block = 0; block < count(); ++block) {
      if (last >= 0 && !precedes(last, block)) continue;
      if (end == order.end()) {
        end -= order.size() / 2;
        std::nth_element(order.begin(), end, order.end(), precedes);
        left_out = *end;
      }
      if ((left_out < 0 || precedes(block, left_out)) && elements(block) != 0) *end++ = block;
    }
    std::sort(order.begin(), end, precedes);
    return {order.begin(), end - order.begin()};
  }
};

/// All of a variable batch's geometry but its pointers into the map. `order` is optional scratch on the host.
TBE_DETAIL_OUT_OF_LINE inline Status measure_variable(const Layout& layout, const BatchSizes& batch, Geometry& geometry,
                                                      Span<std::int32_t> order) {
  if (batch.ranks < 1) return invalid("a variable batch has {} ranks, but the least is 1", batch.ranks);
  const std::int64_t blocks = std::int64_t{layout.feature_count()} * batch.ranks;
  TBE_DETAIL_TRY(check_count("blocks (features times ranks)", blocks, limits::blocks));
  if (size_of(batch.sizes) != blocks)
    return invalid("there are {} batch sizes, but {} features and {} ranks need {}", batch.sizes.size(),
                   layout.feature_count(), batch.ranks, blocks);
  if (lacks_memory(batch.sizes)) return invalid("the batch sizes are a null pointer");

  std::int64_t bags = 0;
  std::int64_t largest = 0;
  std::int64_t elements = 0;
  for (int feature = 0; feature < layout.feature_count(); ++feature) {
    std::int64_t samples = 0;
    for (int rank = 0; rank < batch.ranks; ++rank) {
      const std::int32_t size = batch.sizes[feature * batch.ranks + rank];
      if (size < 0) return invalid("the batch size of feature {}, rank {} is {}", feature, rank, size);
      samples += size;
    }
    bags += samples;
    TBE_DETAIL_TRY(check_count("bags", bags, limits::bags));
    largest = max(largest, samples);
    elements += samples * layout.columns_of(feature);
  }
  geometry = {};
  geometry.bags.features = layout.feature_count();
  geometry.bags.ranks = batch.ranks;
  geometry.bags.batch_size = static_cast<std::int32_t>(largest);
  geometry.bags.count = static_cast<std::int32_t>(bags);
  geometry.output = {1, elements};
  geometry.own_elements = elements;
  geometry.variable = true;
  geometry.shared = !batch.block_offsets.empty();
  return geometry.shared ? OutputBlocks{layout, batch}.check_places(order, geometry.output.cols) : Status{};
}

inline std::size_t map_bytes(const Layout& layout, int ranks) {
  return bytes_for<MapArrays>(std::int64_t{layout.feature_count()} * max(ranks, 1));
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status fill_map(const Layout& layout, const BatchSizes& sizes, BagMap& map,
                                       const Device& device) {
  auto& contents = Access::contents(map);
  contents = {};
  TBE_DETAIL_TRY(layout.status());
  const OutputBlocks blocks{layout, sizes};
  Arena arena = arena_on<Device>(Access::storage(map));
  const MapArrays arrays(arena, min(blocks.count(), limits::blocks));
  const Status room = arena.check("map's storage");
  // Until it is filled, a map on the host serves as the scratch for sorting its blocks.
  const std::int64_t lent = Device::on_host && Device::has_data && room.ok() ? blocks.count() : 0;
  Geometry geometry;
  TBE_DETAIL_TRY(measure_variable(layout, sizes, geometry, {arrays.bag_starts, lent}));
  TBE_DETAIL_TRY(room);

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
  contents = {geometry, body_of(layout).shape};
  return {};
}

TBE_DETAIL_NAMESPACE_END
