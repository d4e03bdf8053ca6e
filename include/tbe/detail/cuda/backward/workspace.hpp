// What a plan and its scratch are on CUDA. They are plain C++, outside the backend, so that Meta can size them.
//
// Each id in a bag is an *entry*. Entries are sorted by table and row, with those that name no row last in their table;
// equal rows make a *run*. The arrays have room for all indices, so no size of a launch depends on data on the device.
#pragma once

#include "../../../core/layout.hpp"
#include "../../../core/plan.hpp"
#include "../../../core/records.hpp"
#include "../../base/arena.hpp"
#include "../../kernels/pieces.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::gpu {

inline constexpr int warp_size = 32;

// These three fix the order of sums, so they are not part of the tuning.

/// The fewest entries in a piece of a long run.
inline constexpr std::int32_t least_piece = 64;
/// A sum over a row's columns first adds up each slab of this many.
inline constexpr int slab_columns = 128;
/// Wider rows are summed in scratch.
inline constexpr int widest_in_registers = 1024;

/// An entry's *place* says where its row of the gradient starts: at element `row * stride + column`, where `column` is
/// the place's low bits and `row` the others. The stride is not known when planning. A flat gradient is taken for a
/// matrix with the widest stride.
struct PlaceFormat {
  static constexpr int flat_bits = 31;

  int column_bits = flat_bits;
  bool wide = true;  // Places need a second word.
  /// Under Max an entry's place is its position plus this, which is past the gradient, until that has been spread.
  std::int64_t first_spread = 0;

  PlaceFormat(const Layout& layout, const PlanHeader& plan) {
    const Geometry& geometry = plan.geometry;
    if (!geometry.variable) column_bits = plan.pooled ? bit_width(static_cast<std::uint64_t>(layout.total_dim())) : 0;
    first_spread = geometry.variable ? geometry.output.cols : geometry.output.rows << column_bits;
    const std::int64_t places = first_spread + (plan.capacity.max_pooled_dim == 0 ? 0 : plan.capacity.indices);
    wide = plan.merges || places > std::int64_t{1} << 32;
  }
};

/// What one warp sums of the pieces of a long run. All their chunks of 4 columns are numbered, and a lane takes one.
struct alignas(16) PieceTask {
  static constexpr int chunk = 4;

  std::int32_t table;
  std::int32_t run_begin;
  std::int32_t run_length;
  std::int32_t first_chunk;
};

/// Cleared to zeros when a plan starts.
struct PlanSummary {
  FaultRecord faults;
  std::uint32_t piece_tasks;
  std::uint32_t bad_weights;  // Not 0 if a row that is present has a weight that is not finite.
};

struct PlanArrays {
  PlanSummary* summary;
  std::uint32_t* rows;  // The table's number of rows stands for no row.
  std::uint32_t* places;
  std::uint32_t* high_places;  // Only if the places are wide.
  std::uint32_t* scales;       // The bits of floats. Only in a scaled plan.
  std::int32_t* lengths;       // Of the run that starts at this entry; otherwise 0, as in the spare capacity.
  std::int32_t* tables;
  PieceTask* piece_tasks;  // In no order.

  PlanArrays(Arena& arena, const Layout& /*layout*/, const Capacity& capacity)
      : summary(arena.take<PlanSummary>(1)),
        rows(arena.take<std::uint32_t>(capacity.indices)),
        places(arena.take<std::uint32_t>(capacity.indices)),
        high_places(arena.take<std::uint32_t>(capacity.indices)),
        scales(arena.take<std::uint32_t>(capacity.indices)),
        lengths(arena.take<std::int32_t>(capacity.indices)),
        tables(arena.take<std::int32_t>(capacity.indices)),
        piece_tasks(arena.take<PieceTask>(capacity.indices / least_piece)) {}
};

/// Keys that are sorted among themselves. In a plan they are one table's.
struct alignas(8) Segment {
  std::uint32_t begin;
  std::int32_t passes;
};

/// The entries and the bags before a feature, when the features are grouped by table.
struct alignas(8) FeatureStart {
  std::uint32_t entry;
  std::uint32_t bag;
};

struct PlanScratch {
  std::uint32_t* spare_rows;  // The sort's second side is these two, and the plan's lengths and tables.
  std::uint32_t* spare_places;
  Segment* segments;  // Both lists have a closing entry.
  FeatureStart* feature_starts;
  float* bag_scales;
  Span<std::byte> for_sort;

  PlanScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : spare_rows(arena.take<std::uint32_t>(capacity.indices)),
        spare_places(arena.take<std::uint32_t>(capacity.indices)),
        segments(arena.take<Segment>(layout.table_count() + 1)),
        feature_starts(arena.take<FeatureStart>(layout.feature_count() + 1)),
        bag_scales(arena.take<float>(capacity.bags)),
        for_sort(arena.take_bytes(sort_scratch_bytes(capacity.indices))) {}
};

/// It is empty unless Max pools some feature.
struct SpreadScratch {
  float* rows;  // One for each position, in the gradient's own type.
  std::uint32_t* places;
  std::uint32_t* high_places;
  std::int64_t* slots;  // Only with caches.

  SpreadScratch(Arena& arena, std::int64_t positions, int dim, bool has_caches)
      : rows(arena.take<float>(positions * dim)),
        places(arena.take<std::uint32_t>(dim == 0 ? 0 : positions)),
        high_places(arena.take<std::uint32_t>(dim == 0 ? 0 : positions)),
        slots(arena.take<std::int64_t>(dim == 0 || !has_caches ? 0 : positions)) {}
};

/// A plan's runs, divided by where their rows are. Both parts have the plan's entries, with no length for the other's.
struct SplitScratch {
  std::uint32_t* slots;
  std::int32_t* in_slots;  // With the runs of tables that have no cache.
  std::int32_t* on_host;

  SplitScratch(Arena& arena, std::int64_t entries)
      : slots(arena.take<std::uint32_t>(entries)),
        in_slots(arena.take<std::int32_t>(entries)),
        on_host(arena.take<std::int32_t>(entries)) {}
};

struct ReduceScratch {
  // A warp that sums in scratch has two rows there. These bound the number of such warps.
  static constexpr std::int64_t most_row_bytes = 64 << 20;
  static constexpr std::int64_t least_entries_per_warp = 4;
  static constexpr std::int64_t most_warps = 4096;
  /// An update works on copies of a row's state, so fewer of its warps share the same rows.
  static constexpr std::int64_t most_rows_held = 2 + limits::state_slots;

  std::int32_t* going_ahead;
  float* piece_sums;
  std::int64_t row_floats;
  std::int64_t warps;
  float* rows;
  std::int32_t* run_numbers;  // These two only for a sparse gradient.
  Span<std::byte> for_scan;
  SpreadScratch spread;
  SplitScratch split;

  ReduceScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : going_ahead(arena.take<std::int32_t>(1)),
        piece_sums(arena.take<float>(capacity.indices)),
        row_floats(round_up(max(layout.max_dim(), 1), warp_size)),
        warps(layout.max_dim() <= widest_in_registers
                  ? 0
                  : min(max(divide_up(capacity.indices, least_entries_per_warp), most_rows_held / 2),
                        min(most_row_bytes / (2 * row_floats * std::int64_t{sizeof(float)}), most_warps))),
        rows(arena.take<float>(2 * warps * row_floats)),
        run_numbers(arena.take<std::int32_t>(capacity.indices)),
        for_scan(arena.take_bytes(scan_scratch_bytes(capacity.indices))),
        spread(arena, capacity.indices, capacity.max_pooled_dim, layout.has_caches()),
        split(arena, layout.has_caches() ? capacity.indices : 0) {}
};

inline std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) {
  return bytes_for<PlanArrays>(layout, capacity);
}

inline std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) {
  return max(bytes_for<PlanScratch>(layout, capacity), bytes_for<ReduceScratch>(layout, capacity));
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
