// What a plan is on the CPU.
//
// Each table's positions are its *entries*, sorted by row; equal rows make a *run*. An entry names a *source*: a row of
// the table's share of the gradient, counted through the bags (under Sequence, the positions) of its features in order.
#pragma once

#include <cstdint>

#include "../core/carver.hpp"
#include "../core/layout.hpp"
#include "../core/plan.hpp"
#include "abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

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
};

struct FeaturePlan {
  std::int32_t first_position;
  std::int32_t first_entry;   // Within its table, before the sort.
  std::int32_t first_source;  // Within its table.
};

struct alignas(8) Term {
  std::uint32_t source;
  float scale;
};

struct PlanArrays {
  TablePlan* tables;
  FeaturePlan* features;  // With a closing entry.
  std::uint64_t* runs;    // A row, and the entry at which its run ends.
  std::uint32_t* order;   // For each entry its source or, in a scaled plan, its term.
  Term* terms;

  /// A plan that merges sparse gradients is not scaled, and keeps each source's values here instead.
  const float** origins() const { return reinterpret_cast<const float**>(terms); }

  PlanArrays(Carver& carver, const Layout& layout, const Capacity& capacity)
      : tables(carver.take<TablePlan>(layout.table_count())),
        features(carver.take<FeaturePlan>(layout.feature_count() + 1)),
        runs(carver.take<std::uint64_t>(capacity.indices)),
        order(carver.take<std::uint32_t>(capacity.indices)),
        terms(carver.take<Term>(capacity.indices)) {}
};

TBE_CPU_NAMESPACE_END
