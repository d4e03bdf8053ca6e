// The scratch of the routing operations. It has room for what any device needs, so its size is the same on all.
#pragma once

#include "../../detail/base/arena.hpp"
#include "../../detail/tables/descriptors.hpp"
#include "../views.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

struct ScanScratch {
  Span<std::byte> bytes;

  ScanScratch(Arena& arena, const RoutingLimits& sizes)
      : bytes(arena.take_bytes(scan_scratch_bytes(max(sizes.bags, sizes.features)))) {}
};

/// For a stable sort of the positions of the indices by 32-bit keys.
struct PositionSort {
  std::uint32_t* keys;
  std::uint32_t* positions;
  std::uint32_t* sorted_keys;
  std::uint32_t* sorted_positions;
  Span<std::byte> bytes;

  PositionSort(Arena& arena, std::int64_t count)
      : keys(arena.take<std::uint32_t>(count)),
        positions(arena.take<std::uint32_t>(count)),
        sorted_keys(arena.take<std::uint32_t>(count)),
        sorted_positions(arena.take<std::uint32_t>(count)),
        bytes(arena.take_bytes(sort_scratch_bytes(count))) {}
};

/// Arrays of starts have a closing entry.
struct ReorderScratch {
  std::int32_t* sources;
  std::int64_t* input_bag_starts;
  std::int64_t* output_bag_starts;
  std::int64_t* input_starts;   // Of each feature's indices.
  std::int64_t* output_starts;  // Likewise.
  std::int64_t* offsets;        // Of the input's bags.
  ScanScratch scan;

  ReorderScratch(Arena& arena, const RoutingLimits& sizes)
      : sources(arena.take<std::int32_t>(sizes.features)),
        input_bag_starts(arena.take<std::int64_t>(sizes.features + 1)),
        output_bag_starts(arena.take<std::int64_t>(sizes.features + 1)),
        input_starts(arena.take<std::int64_t>(sizes.features + 1)),
        output_starts(arena.take<std::int64_t>(sizes.features + 1)),
        offsets(arena.take<std::int64_t>(sizes.bags + 1)),
        scan(arena, sizes) {}
};

/// Where an id goes.
struct Route {
  std::uint32_t rank;
  std::int64_t row;
};

/// The row blocks of one feature's table.
struct FeatureBlocks {
  std::int64_t first_bag;
  std::uint32_t rows;
  std::uint32_t block_rows;
  std::uint64_t reciprocal;         // (2^64 - 1) / block_rows
  const std::uint32_t* boundaries;  // In place of those two, unless null.
  bool keyed;                       // In place of all those.

  TBE_HOST_DEVICE bool is_bad(std::int64_t id) const { return !keyed && PlainResolver{rows}.resolve(id).bad; }

  /// `no_row`, and a bad id with it, goes to rank 0 as `no_row`.
  TBE_HOST_DEVICE Route route(std::int64_t id, int ranks) const {
    if (keyed) return {id == no_row ? 0U : static_cast<std::uint32_t>(rank_of_key(id, ranks)), id};
    const std::uint64_t next = is_bad(id) ? 0 : static_cast<std::uint64_t>(id) + 1;
    const std::int64_t row = static_cast<std::int64_t>(next) - 1;
    if (boundaries != nullptr) {
      // A binary search with no branch on the id, which nothing could predict.
      std::uint32_t rank = 0;
      for (auto left = static_cast<std::uint32_t>(ranks); left > 1; left -= left / 2)
        rank = boundaries[rank + left / 2] < next ? rank + left / 2 : rank;
      return {rank, row - boundaries[rank]};
    }
    // The upper 64 bits of reciprocal * (id + 1), which for 32-bit numbers are exactly id / block_rows.
    const auto rank =
        static_cast<std::uint32_t>(((reciprocal >> 32) * next + (((reciprocal & 0xffffffffU) * next) >> 32)) >> 32);
    return {rank, row - std::int64_t{rank} * block_rows};
  }
};

struct BucketScratch {
  static constexpr std::int64_t most_tasks = 256;

  FeatureBlocks* features;  // With a closing entry.
  std::uint32_t* boundaries;
  std::int64_t* offsets;
  std::int64_t cursor_stride;  // Whole cache lines.
  std::uint32_t* cursors;      // [task][rank]
  std::int64_t* rows;          // Each id's row in its block, or its key.
  ScanScratch scan;
  PositionSort sort;

  BucketScratch(Arena& arena, const RoutingLimits& sizes)
      : features(arena.take<FeatureBlocks>(sizes.features + 1)),
        boundaries(arena.take<std::uint32_t>(sizes.features * (std::int64_t{sizes.ranks} + 1))),
        offsets(arena.take<std::int64_t>(sizes.bags + 1)),
        cursor_stride(round_up<std::int64_t>(sizes.ranks, 16)),
        cursors(arena.take<std::uint32_t>(most_tasks * cursor_stride)),
        rows(arena.take<std::int64_t>(sizes.indices)),
        scan(arena, sizes),
        sort(arena, sizes.indices) {}
};

/// One feature of a deduplicated batch.
struct DistinctBlock {
  std::int64_t first_element;
  std::int32_t first_bag;
  std::int32_t bags;
  std::int32_t column;
  std::int32_t dim;

  TBE_HOST_DEVICE bool has_bag(std::int64_t bag) const {
    return static_cast<std::uint64_t>(bag) < static_cast<std::uint64_t>(bags);
  }
  TBE_HOST_DEVICE bool is_bad(std::int64_t bag) const { return !has_bag(bag) && bag != no_row; }
};

struct ExpandScratch {
  DistinctBlock* features;

  ExpandScratch(Arena& arena, const RoutingLimits& sizes) : features(arena.take<DistinctBlock>(sizes.features)) {}
};

struct ExpandBackwardScratch : ExpandScratch {
  std::uint32_t* run_ends;  // For each distinct bag, where its samples end among the sorted ones.
  PositionSort sort;

  ExpandBackwardScratch(Arena& arena, const RoutingLimits& sizes)
      : ExpandScratch(arena, sizes), run_ends(arena.take<std::uint32_t>(sizes.bags)), sort(arena, sizes.indices) {}
};

TBE_DETAIL_NAMESPACE_END
