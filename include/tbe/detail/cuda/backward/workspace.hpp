// What a plan and its scratch are on CUDA. They are plain C++, outside the backend, so that Meta can size them.
//
// Each id in a bag is an *entry*. Entries are sorted by table and row, and equal rows make a *run*.
// The arrays have room for all indices, so no size of a launch depends on data on the device.
#pragma once

#include "../../../core/layout.hpp"
#include "../../../core/plan.hpp"
#include "../../../core/records.hpp"
#include "../../base/arena.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::gpu {

inline constexpr int warp_size = 32;

// These two fix the order of sums, so they are not part of the tuning.

/// A sum over a row's columns first adds up each slab of this many.
inline constexpr int slab_columns = 128;
/// Wider rows are summed in scratch.
inline constexpr int widest_in_registers = 1024;

/// How a long run is cut, so that many blocks can sum it and still give the same bits.
///
/// A run of 32 terms or more is cut into *pieces* of 32, the last of which takes what is left over. Their sums are the
/// run's terms at the next *level*, until fewer than 32 remain. The cuts depend on nothing but the run's length.
///
/// There is a row of scratch for every 32 entries, so a run has one for each piece of the first level. A later sum
/// replaces the first of its terms.
struct Pieces {
  static constexpr int term_bits = 5;
  static constexpr std::int32_t terms = 1 << term_bits;
  static constexpr int most_levels = 6;
  static constexpr int chunk = 4;  // The columns that a lane sums.

  /// The pieces that so many entries make at a level, counted from 0.
  TBE_HOST_DEVICE static constexpr std::int32_t count(std::int32_t entries, int level) {
    return entries >> (term_bits * level) >> term_bits;
  }
};

/// What one warp sums of a long run: a piece for each of its groups of lanes.
struct alignas(16) PieceTask {
  std::int32_t table;
  std::int32_t run_begin;
  std::int32_t run_length;
  std::int32_t first_piece;
};

struct PieceSums {
  float* rows;
  std::int64_t row_floats;

  TBE_HOST_DEVICE float* of(std::int32_t run_begin, int level, std::int32_t piece) const {
    const unsigned own = static_cast<unsigned>(piece) << (Pieces::term_bits * level);
    return rows + (static_cast<unsigned>(run_begin) / Pieces::terms + own) * row_floats;
  }
};

/// An entry's *place* says where its row of the gradient starts: at element `row * stride + column`, where `column` is
/// the place's low bits and `row` the others. The stride is not known when planning. A flat gradient is taken for a
/// matrix with the widest stride.
struct PlaceFormat {
  static constexpr int flat_bits = 31;

  int column_bits = flat_bits;
  bool wide = true;  // Places need a second word.

  PlaceFormat(const Layout& layout, const PlanHeader& plan) {
    const Geometry& geometry = plan.geometry;
    if (!geometry.variable) column_bits = plan.pooled ? bit_width(static_cast<std::uint64_t>(layout.total_dim())) : 0;
    const std::int64_t places = geometry.variable ? geometry.output.cols : geometry.output.rows << column_bits;
    wide = plan.merges || places > std::int64_t{1} << 32;
  }
};

/// Cleared to zeros when a plan starts.
struct PlanSummary {
  FaultRecord faults;
  std::uint32_t piece_tasks[Pieces::most_levels];
  std::uint32_t bad_weights;  // Not 0 if a row that is present has a weight that is not finite.
};

/// Each entry's *term*: a row of the gradient times a scale.
struct TermArrays {
  static constexpr std::uint32_t no_position = 0xffffffff;

  std::uint32_t* places;
  std::uint32_t* high_places;  // Only if the places are wide.
  float* scales;               // Only in a scaled plan.
  std::uint32_t* positions;    // Of the ids that Max pools. Null if there can be none.

  TermArrays(Arena& arena, const Capacity& capacity)
      : places(arena.take<std::uint32_t>(capacity.indices)),
        high_places(arena.take<std::uint32_t>(capacity.indices)),
        scales(arena.take<float>(capacity.indices)),
        positions(capacity.max_pooled_dim == 0 ? nullptr : arena.take<std::uint32_t>(capacity.indices)) {}
};

struct PlanArrays {
  PlanSummary* summary;
  TermArrays terms;
  std::int32_t* lengths;  // Of the run that starts at this entry; otherwise 0, as in the spare capacity.
  std::uint32_t* rows;    // These two mean something only where a run starts.
  std::int32_t* tables;
  PieceTask* piece_tasks;  // Level after level, and within each in no order.

  PlanArrays(Arena& arena, const Layout& /*layout*/, const Capacity& capacity)
      : summary(arena.take<PlanSummary>(1)),
        terms(arena, capacity),
        lengths(arena.take<std::int32_t>(capacity.indices)),
        rows(arena.take<std::uint32_t>(capacity.indices)),
        tables(arena.take<std::int32_t>(capacity.indices)),
        piece_tasks(arena.take<PieceTask>(capacity.indices / (Pieces::terms - 1))) {}

  /// The room for a level's tasks.
  TBE_HOST_DEVICE Span<PieceTask> tasks_of(int level, std::int32_t entries) const {
    PieceTask* first = piece_tasks;
    for (int earlier = 0; earlier < level; ++earlier) first += Pieces::count(entries, earlier);
    return {first, Pieces::count(entries, level)};
  }
};

/// The entries and the bags before a feature, when the features are grouped by table.
struct alignas(8) FeatureStart {
  std::uint32_t entry;
  std::uint32_t bag;
};

inline constexpr int key_word_bits = 32;

/// An entry's *sort key* is its row, counted over all tables with one more in each for no row. See
/// PlanHeader::most_rows.
inline int sort_key_bits(const Layout& layout, std::int64_t most_rows) {
  const int tables = layout.table_count();
  return bit_width(static_cast<std::uint64_t>(layout.rows_before(tables) + tables * (most_rows + 1)));
}

struct PlanScratch {
  std::uint64_t* first_keys;  // Of each table. Both lists have a closing entry.
  FeatureStart* feature_starts;
  float* bag_scales;
  TermArrays terms;  // Before the sort.
  std::uint32_t* sorted_keys;
  Span<std::byte> for_sort;
  std::uint64_t* long_keys = nullptr;  // These two only where a key may need a second word.
  std::uint32_t* sorted_high_keys = nullptr;

  PlanScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : first_keys(arena.take<std::uint64_t>(layout.table_count() + 1)),
        feature_starts(arena.take<FeatureStart>(layout.feature_count() + 1)),
        bag_scales(arena.take<float>(capacity.bags)),
        terms(arena, capacity),
        sorted_keys(arena.take<std::uint32_t>(capacity.indices)),
        for_sort(arena.take_bytes(sort_scratch_bytes(capacity.indices))) {
    if (sort_key_bits(layout, layout.has_keys() ? capacity.indices : 0) <= key_word_bits) return;
    long_keys = arena.take<std::uint64_t>(capacity.indices);
    sorted_high_keys = arena.take<std::uint32_t>(capacity.indices);
  }
};

/// For each position that Max pools, a bit for each column, which is set if its row is the first to hold the maximum.
struct Winners {
  static constexpr int columns = 4;  // For each byte, so that no two lanes write the same one.

  std::uint8_t* bits;
  std::int64_t row_bytes;

  TBE_HOST_DEVICE std::uint8_t& at(std::uint32_t position, int column) const {
    return bits[position * row_bytes + static_cast<unsigned>(column) / columns];
  }
};

/// It is empty unless Max pools some feature.
struct MaxScratch {
  Winners winners;
  std::int64_t* slots;  // Only with caches.

  MaxScratch(Arena& arena, std::int64_t positions, int dim, bool has_caches)
      : winners{arena.take<std::uint8_t>(positions * divide_up(dim, Winners::columns)),
                divide_up(dim, Winners::columns)},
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

inline PieceSums take_piece_sums(Arena& arena, const Layout& layout, const Capacity& capacity) {
  const std::int64_t row_floats = round_up(layout.max_dim(), Pieces::chunk);
  return {arena.take<float>(capacity.indices / Pieces::terms * row_floats), row_floats};
}

struct ReduceScratch {
  // A warp that sums in scratch has two rows there. These bound the number of such warps.
  static constexpr std::int64_t most_row_bytes = 64 << 20;
  static constexpr std::int64_t least_entries_per_warp = 4;
  static constexpr std::int64_t most_warps = 4096;
  /// An update works on copies of a row's state, so fewer of its warps share the same rows.
  static constexpr std::int64_t most_rows_held = 2 + limits::state_slots;

  std::int32_t* going_ahead;
  std::int64_t row_floats;
  PieceSums piece_sums;
  std::int64_t warps;
  float* rows;
  std::int32_t* run_numbers;  // These two only for a sparse gradient.
  Span<std::byte> for_scan;
  MaxScratch maxima;
  SplitScratch split;

  ReduceScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : going_ahead(arena.take<std::int32_t>(1)),
        row_floats(round_up(max(layout.max_dim(), 1), warp_size)),
        piece_sums(take_piece_sums(arena, layout, capacity)),
        warps(layout.max_dim() <= widest_in_registers
                  ? 0
                  : min(max(divide_up(capacity.indices, least_entries_per_warp), most_rows_held / 2),
                        min(most_row_bytes / (2 * row_floats * std::int64_t{sizeof(float)}), most_warps))),
        rows(arena.take<float>(2 * warps * row_floats)),
        run_numbers(arena.take<std::int32_t>(capacity.indices)),
        for_scan(arena.take_bytes(scan_scratch_bytes(capacity.indices))),
        maxima(arena, capacity.indices, capacity.max_pooled_dim, layout.has_caches()),
        split(arena, layout.has_caches() ? capacity.indices : 0) {}
};

/// The values of a kept gradient; see kept.cuh.
struct KeptArrays {
  static constexpr int head_bytes = 256;

  std::byte* head;
  PieceSums piece_sums;
  float* gradient;

  KeptArrays(Arena& arena, const Layout& layout, const Capacity& capacity)
      : head(arena.take<std::byte>(head_bytes)),
        piece_sums(take_piece_sums(arena, layout, capacity)),
        gradient(arena.take<float>(capacity.output_elements)) {}
};

inline std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) {
  return bytes_for<PlanArrays>(layout, capacity);
}

inline std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity) {
  return max(bytes_for<PlanScratch>(layout, capacity), bytes_for<ReduceScratch>(layout, capacity));
}

}  // namespace detail::gpu
TBE_NAMESPACE_END
