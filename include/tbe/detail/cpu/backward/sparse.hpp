// Sparse gradients: the sink that writes one, and the plan that merges several.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../calls.hpp"
#include "../abi.hpp"
#include "reduce.hpp"
#include "table_sort.hpp"

TBE_CPU_NAMESPACE_BEGIN

struct StoreRows {
  static constexpr int passes = 3;

  GradientStore store;
  TableInfo table;
  std::int32_t number;
  std::int64_t first_run;

  std::int64_t row_bytes() const { return table.dim * std::int64_t{sizeof(float)}; }
  /// Entries are consecutive and need no prefetch, so for those it is always the first.
  Prefetch<float> prefetch_for(std::int64_t row) const {
    return {store.dense != nullptr ? store.dense + table.weights_before : store.sparse.values.data,
            store.dense != nullptr ? row : first_run, store.columns(table)};
  }

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(Row<RowWidth>& gradient, const RunRows& at) const {
    float* to = store.open_row(table, number, at.row, first_run + at.run);
    gradient.write(to);
    std::fill(to + table.dim, to + store.columns(table), 0.0F);
  }
};

struct StoreTables {
  const GradientStore& store;
  const TableList& tables;

  bool begin(const TablePlan* plans) const {
    const TablePlan* last = tables.table_count == 0 ? nullptr : plans + tables.table_count - 1;
    if (store.dense == nullptr) *store.sparse.count = last == nullptr ? 0 : last->first_run + last->runs;
    return true;
  }

  static bool wants(int /*table*/) { return true; }

  template <class Body>
  void with_sink(int table, const TablePlan& plan, float* /*scratch*/, const Body& body) const {
    body(StoreRows{store, tables.tables[table], table, plan.first_run});
  }
};

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Context<Tuning>& context) {
  return reduce(layout, call.reduction, StoreTables{call.store, call.reduction.tables}, context);
}

/// Checks the entries and deals them out by table: each one's row into `order`, and its values into `origins`.
inline Status group_by_table(const MergePlanCall& call, const PlanArrays& plan) {
  const TableList& tables = call.reduction.tables;
  std::fill_n(plan.tables, tables.table_count, TablePlan{});
  std::int32_t number = 0;
  for (const SparseGradient& gradient : call.gradients) {
    if (const Fault fault = count_fault(gradient, number); fault.code != Code::ok) return Status(fault);
    for (std::int32_t entry = 0; entry < *gradient.count; ++entry) {
      if (const Fault fault = entry_fault(tables, gradient, number, entry); fault.code != Code::ok)
        return Status(fault);
      ++plan.tables[gradient.tables[entry]].entries;
    }
    ++number;
  }
  for (int table = 1; table < tables.table_count; ++table)
    plan.tables[table].first_entry = plan.tables[table - 1].first_entry + plan.tables[table - 1].entries;
  for (const SparseGradient& gradient : call.gradients) {
    for (std::int32_t entry = 0; entry < *gradient.count; ++entry) {
      TablePlan& table = plan.tables[gradient.tables[entry]];
      const std::int32_t place = table.first_entry + table.sources++;
      plan.order[place] = static_cast<std::uint32_t>(gradient.rows[entry]);
      plan.origins()[place] = gradient.values.row(entry);
    }
  }
  return {};
}

template <class Tuning>
Status run(const Layout& layout, const MergePlanCall& call, const Context<Tuning>& context) {
  Arena storage(call.reduction.plan_storage);
  Arena scratch(call.reduction.scratch);
  const PlanArrays plan(storage, layout, call.reduction.plan.capacity);
  TBE_DETAIL_TRY(group_by_table(call, plan));
  const auto gather = [&](const TablePart& part, std::uint64_t* keys) {
    const TablePlan& table = plan.tables[part.table];
    const Range share = part.of({0, table.entries});
    for (std::int64_t entry = share.begin; entry < share.end; ++entry)
      keys[entry] = pack(plan.order[table.first_entry + entry], entry);
  };
  sort_tables(call.reduction.tables, plan, {scratch, layout, call.reduction.plan.capacity}, context.team, gather);
  return {};
}

TBE_CPU_NAMESPACE_END
