// What a plan and its scratch are on CUDA. They are plain C++, outside the backend, so that Meta can size them.
//
// Every position of the indices is an *entry*, spare capacity included. Entries are sorted by table and row, those that
// name no row last; equal rows make a *run*. So no size of a launch depends on data that is on the device.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../../core/layout.hpp"
#include "../../../core/plan.hpp"
#include "../../../core/records.hpp"
#include "../../arena.hpp"
#include "../../update/pieces.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::gpu {

inline constexpr int warp_size = 32;

inline constexpr std::int32_t least_piece = 64;

/// Where a gradient's row starts: at element `row * stride + column`. The stride is not known when planning. A flat
/// gradient is taken for a matrix with the widest stride.
struct alignas(8) Place {
  std::uint32_t column;
  std::uint32_t row;

  static constexpr std::uint32_t flat_stride = 1U << 31;

  TBE_HOST_DEVICE static Place of(std::int64_t element) {
    return {static_cast<std::uint32_t>(element) % flat_stride, static_cast<std::uint32_t>(element >> 31)};
  }
};

/// A part of a long run.
struct Piece {
  std::int32_t begin;
  std::int32_t end;
  std::int32_t table;
};

/// Cleared to zeros when a plan starts.
struct PlanSummary {
  FaultRecord faults;
  std::int32_t pieces;
};

struct PlanArrays {
  PlanSummary* summary;
  Place* places;
  float* scales;          // Only in a scaled plan.
  std::int32_t* lengths;  // Of the run that starts at this entry; otherwise 0.
  std::int32_t* tables;   // Only where a run starts.
  std::uint32_t* rows;    // Likewise.
  Piece* pieces;          // In no order.

  PlanArrays(Arena& arena, const Layout& /*layout*/, const Capacity& capacity)
      : summary(arena.take<PlanSummary>(1)),
        places(arena.take<Place>(capacity.indices)),
        scales(arena.take<float>(capacity.indices)),
        lengths(arena.take<std::int32_t>(capacity.indices)),
        tables(arena.take<std::int32_t>(capacity.indices)),
        rows(arena.take<std::uint32_t>(capacity.indices)),
        pieces(arena.take<Piece>(capacity.indices / least_piece)) {}
};

/// A key is a row's number among the rows of all tables, and the number of those rows is the key of no row.
inline std::int64_t total_rows(const Layout& layout) { return layout.rows_before(layout.table_count()); }
inline bool needs_wide_keys(const Layout& layout) { return total_rows(layout) > 0xffffffff; }

struct PlanScratch {
  std::int64_t key_bytes;
  std::byte* sorted_keys;
  std::uint32_t* sorted_positions;
  std::int32_t* bag_of;  // For each position.
  Place* bag_places;
  float* bag_scales;
  Span<std::byte> for_cub;

  PlanScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : key_bytes(needs_wide_keys(layout) ? 8 : 4),
        sorted_keys(arena.take<std::byte>(capacity.indices * key_bytes)),
        sorted_positions(arena.take<std::uint32_t>(capacity.indices)),
        bag_of(arena.take<std::int32_t>(capacity.indices)),
        bag_places(arena.take<Place>(capacity.bags)),
        bag_scales(arena.take<float>(capacity.bags)),
        for_cub(arena.take_bytes(sort_scratch_bytes(capacity.indices, key_bytes))) {}
};

/// Up to this width the rows of every table type fit a warp's registers.
inline constexpr int always_narrow = warp_size * 4;

struct ReduceScratch {
  std::int32_t* going_ahead;
  float* piece_sums;
  std::int64_t row_floats;
  std::int64_t wide_warps;  // As many as 64 MiB has two rows for, within what fills a large device.
  float* rows;
  std::int32_t* run_numbers;  // These two only for a sparse gradient.
  Span<std::byte> for_cub;

  ReduceScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : going_ahead(arena.take<std::int32_t>(1)),
        piece_sums(arena.take<float>(capacity.indices)),
        row_floats(round_up(max(layout.max_dim(), 1), 32)),
        wide_warps(layout.max_dim() <= always_narrow ? 0
                                                     : min(divide_up<std::int64_t>(capacity.indices, 4),
                                                           min<std::int64_t>((8 << 20) / row_floats, 4096))),
        rows(arena.take<float>(2 * wide_warps * row_floats)),
        run_numbers(arena.take<std::int32_t>(capacity.indices)),
        for_cub(arena.take_bytes(scan_scratch_bytes(capacity.indices))) {}
};

inline std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) {
  return bytes_for<PlanArrays>(layout, capacity);
}

inline std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) {
  return max(bytes_for<PlanScratch>(layout, capacity), bytes_for<ReduceScratch>(layout, capacity));
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
