// What a plan and its scratch are on the CPU. They lie outside the backend so that Meta can size them.
//
// Each table's positions are its *entries*, sorted by row; equal rows make a *run*. An entry names a *source*: a row of
// the table's share of the gradient, counted through the bags (under Sequence, the positions) of its features in order.
// A bag that is a sequence has a source for each of its places.
#pragma once

#include "../../../core/layout.hpp"
#include "../../../core/plan.hpp"
#include "../../base/arena.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::cpu {

inline constexpr int cache_line = 64;

/// The floats of scratch that hold a row on any instruction set.
inline std::int64_t scratch_floats(int dim) { return round_up<std::int64_t>(dim, cache_line / sizeof(float)); }

TBE_DETAIL_INLINE std::uint64_t pack(std::int64_t row, std::int64_t number) {
  return static_cast<std::uint64_t>(row) << 32 | static_cast<std::uint64_t>(number);
}
TBE_DETAIL_INLINE std::int64_t row_in(std::uint64_t packed) { return static_cast<std::int64_t>(packed >> 32); }
TBE_DETAIL_INLINE std::uint32_t number_in(std::uint64_t packed) { return static_cast<std::uint32_t>(packed); }

struct TablePlan {
  std::int32_t first_entry;  // Where its part of each array with an element for each index starts.
  std::int32_t entries;
  std::int32_t runs;
  std::int32_t sources;
  std::int32_t first_run;  // Among those of all tables.
  bool has_max = false;    // Max pools one of its features.
  bool is_summed = false;  // See kept.hpp.
};

struct FeaturePlan {
  std::int32_t first_position;
  std::int32_t first_entry;   // Within its table, before the sort.
  std::int32_t first_source;  // Within its table.
};

/// Set in the number of a source that is a bag under Max.
inline constexpr std::uint32_t under_max = 1U << 31;

struct alignas(8) Term {
  std::uint32_t source;
  float scale;
};

struct PlanArrays {
  TablePlan* tables = nullptr;
  FeaturePlan* features = nullptr;  // With a closing entry.
  std::uint64_t* runs;              // A row, and the entry at which its run ends.
  std::uint32_t* order;             // For each entry its source or, in a scaled plan, its term.
  Term* terms = nullptr;

  /// A plan that merges sparse gradients is not scaled, and keeps each source's values here instead.
  const float** origins() const { return reinterpret_cast<const float**>(terms); }
  /// Or, if those are kept, its part and its run there.
  std::uint64_t* kept_runs() const { return reinterpret_cast<std::uint64_t*>(terms); }

  PlanArrays(std::uint64_t* own_runs, std::uint32_t* own_order) : runs(own_runs), order(own_order) {}
  PlanArrays(Arena& arena, const Layout& layout, const Capacity& capacity)
      : tables(arena.take<TablePlan>(layout.table_count())),
        features(arena.take<FeaturePlan>(layout.feature_count() + 1)),
        runs(arena.take<std::uint64_t>(capacity.indices)),
        order(arena.take<std::uint32_t>(capacity.indices)),
        terms(arena.take<Term>(capacity.indices)) {}
};

struct PlanScratch {
  std::int32_t* first_part;
  std::uint64_t* keys;
  std::uint32_t* counts;

  PlanScratch(Arena& arena, const Layout& layout, const Capacity& capacity)
      : first_part(arena.take<std::int32_t>(layout.table_count() + 1)),
        keys(arena.take<std::uint64_t>(capacity.indices)),
        counts(arena.take<std::uint32_t>(capacity.indices / 2)) {}
};

/// The values of a kept gradient; see kept.hpp.
struct KeptArrays {
  std::int64_t* first_element;  // For each table, and their end.
  float* piece_sums;
  float* values;

  KeptArrays(Arena& arena, const Layout& layout, const Capacity& capacity)
      : first_element(arena.take<std::int64_t>(layout.table_count() + 1)),
        piece_sums(arena.take<float>(capacity.indices)),
        values(arena.take<float>(capacity.output_elements + std::int64_t{layout.table_count()} * (cache_line / 4))) {}
};

/// The sums of some runs, as a plan of their own; see maxima.hpp and kept.hpp.
struct RunTile {
  static constexpr std::int64_t most_runs = 1024;
  static constexpr std::int64_t usual_floats = 16 * 1024;

  std::uint64_t* runs;
  std::uint32_t* order;
  float* sums;

  explicit RunTile(float* memory)
      : runs(reinterpret_cast<std::uint64_t*>(memory)),
        order(reinterpret_cast<std::uint32_t*>(runs + most_runs)),
        sums(memory + 3 * most_runs) {}

  static std::int64_t runs_of_width(int dim) { return min(max<std::int64_t>(usual_floats / dim, 1), most_runs); }
  static std::int64_t floats(int dim) { return dim == 0 ? 0 : 3 * most_runs + max(usual_floats, scratch_floats(dim)); }
};

struct ReduceScratch {
  std::int32_t* first_part;
  std::int64_t* first_element;  // Of each table's share of `gradient`.
  float* gradient;
  float* piece_sums;
  std::int64_t row_floats;     // Room for a gradient, a row and its state.
  std::int64_t worker_floats;  // That, and under Max a tile.
  int workers;
  float* rows;

  /// Takes room for as many workers as fit, so that scratch sized for fewer threads still serves.
  ReduceScratch(Arena& arena, const Layout& layout, const Capacity& capacity, int threads = 1)
      : first_part(arena.take<std::int32_t>(layout.table_count() + 1)),
        first_element(arena.take<std::int64_t>(layout.table_count())),
        gradient(arena.take<float>(capacity.output_elements * (capacity.max_pooled_dim == 0 ? 1 : 2))),
        piece_sums(arena.take<float>(capacity.indices)),
        row_floats((2 + limits::state_slots) * scratch_floats(max(layout.max_dim(), 1))),
        worker_floats(row_floats + RunTile::floats(capacity.max_pooled_dim)),
        workers(static_cast<int>(max<std::int64_t>(1, arena.fitting<float>(worker_floats, threads)))),
        rows(arena.take<float>(workers * worker_floats)) {}
};

/// For memory whose size has been checked.
template <class Arrays, class... Arguments>
Arrays arrays_in(Span<std::byte> memory, const Arguments&... arguments) {
  Arena arena(memory);
  return Arrays(arena, arguments...);
}

/// With this, a ReduceScratch has only the workers' rows and tiles.
inline Capacity tile_capacity(const Layout& layout) { return {0, 0, 0, max(layout.max_dim(), 1)}; }

inline std::size_t plan_bytes(const Layout& layout, const Capacity& capacity) {
  return bytes_for<PlanArrays>(layout, capacity);
}

inline std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity, int threads) {
  return max(bytes_for<PlanScratch>(layout, capacity), bytes_for<ReduceScratch>(layout, capacity, threads));
}

}  // namespace detail::cpu
TBE_NAMESPACE_END
