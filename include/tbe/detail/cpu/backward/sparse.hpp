// Sparse gradients: the sink that writes one, the plan that merges several, and the norm.
#pragma once

#include "../../kernels/sparse_calls.hpp"
#include "reduce.hpp"
#include "table_sort.hpp"

TBE_CPU_NAMESPACE_BEGIN

struct StoreRows {
  static constexpr int passes() { return 3; }

  GradientStore store;
  TableInfo table;
  std::int32_t number;
  std::int64_t first_run;

  std::int64_t row_bytes() const { return table.dim * std::int64_t{sizeof(float)}; }
  /// Entries are consecutive and need no prefetch, so for those it is always the first.
  Prefetch<float> prefetch_for(std::int64_t row) const {
    return {store.dense != nullptr ? store.dense + table.weights_before : values_of_entry(store.sparse, first_run),
            store.dense != nullptr ? row : 0, table.dim};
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
    if (!store.start(last == nullptr ? 0 : last->first_run + last->runs)) return false;
    std::int64_t next = 0;
    for (int table = 0; table < tables.table_count && is_compact(store.sparse); ++table) {
      const int dim = tables.tables[table].dim;
      for (std::int64_t& start : Span(store.sparse.starts.data() + plans[table].first_run, plans[table].runs))
        start = std::exchange(next, next + dim);
    }
    return true;
  }

  static bool wants(int /*table*/) { return true; }

  template <class Body>
  void with_sink(int table, const TablePlan& plan, float* /*scratch*/, const Body& body) const {
    body(StoreRows{store, tables.tables[table], table, plan.first_run});
  }
};

/// The floats in a row for each run of a plan or, with `&TablePlan::entries`, for each entry.
inline std::int64_t floats_planned(const TableList& tables, const PlanArrays& plan, std::int32_t TablePlan::*rows) {
  std::int64_t floats = 0;
  for (int table = 0; table < tables.table_count; ++table)
    floats += std::int64_t{plan.tables[table].*rows} * tables.tables[table].dim;
  return floats;
}

template <class Tuning>
Status run(const Layout& layout, const CountFloatsCall& call, const Context<Tuning>& /*context*/) {
  Arena storage(call.plan_storage);
  *call.floats = floats_planned(call.tables, {storage, layout, call.capacity}, &TablePlan::runs);
  return {};
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Context<Tuning>& context) {
  if (const SparseGradient& result = call.store.sparse; is_compact(result)) {
    Arena storage(call.reduction.plan_storage);
    const PlanArrays plan(storage, layout, call.reduction.plan.capacity);
    if (const auto floats = floats_planned(call.reduction.tables, plan, &TablePlan::runs);
        floats > result.values.cols) {
      *result.count = -1;
      return Status(size_fault(result.values.cols, floats));
    }
  }
  return reduce(layout, call.reduction, StoreTables{call.store, call.reduction.tables}, context);
}

/// Checks the entries and deals them out by table: each one's row into `order`, and its values into `origins`.
inline Status group_by_table(const MergePlanCall& call, const PlanArrays& plan) {
  const TableList& tables = call.reduction.tables;
  std::fill_n(plan.tables, tables.table_count, TablePlan{});
  std::int32_t number = 0;
  std::int64_t first = 0;
  const auto row_of = [&](const SparseGradient& gradient, std::int32_t entry) {
    return call.rows != nullptr ? call.rows[first + entry] : gradient.rows[entry];
  };
  for (const SparseGradient& gradient : call.gradients) {
    if (const Fault fault = count_fault(gradient, number, call.not_finite != nullptr); fault.code != Code::ok)
      return Status(fault);
    for (std::int32_t entry = 0; entry < *gradient.count; ++entry) {
      if (const Fault fault = entry_fault(tables, gradient, number, entry); fault.code != Code::ok)
        return Status(fault);
      plan.tables[gradient.tables[entry]].entries += row_of(gradient, entry) != no_row ? 1 : 0;
    }
    ++number;
    first += size_of(gradient.tables);
  }
  first = 0;
  // Compact entries that overlap could have more floats than the scratch was sized for.
  const std::int64_t room = call.reduction.plan.capacity.output_elements;
  if (const std::int64_t floats = floats_planned(tables, plan, &TablePlan::entries); floats > room)
    return Status(size_fault(room, floats));
  for (int table = 1; table < tables.table_count; ++table)
    plan.tables[table].first_entry = plan.tables[table - 1].first_entry + plan.tables[table - 1].entries;
  for (const SparseGradient& gradient : call.gradients) {
    if (*gradient.count == SparseGradient::not_finite) *call.not_finite = 1;
    for (std::int32_t entry = 0; entry < *gradient.count; ++entry) {
      if (row_of(gradient, entry) == no_row) continue;
      TablePlan& table = plan.tables[gradient.tables[entry]];
      const std::int32_t place = table.first_entry + table.sources++;
      plan.order[place] = static_cast<std::uint32_t>(row_of(gradient, entry));
      plan.origins()[place] = values_of_entry(gradient, entry);
    }
    first += size_of(gradient.tables);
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

template <class Tuning>
Status run(const Layout& /*layout*/, const NormCall& call, const Context<Tuning>& context) {
  const Range entries = call.entries();
  const std::int64_t floats = min(floats_in(call.gradient), entries.size() * call.gradient.values.cols);
  const Team team = context.team.for_bytes(floats * std::int64_t{sizeof(float)});
  double squares = 0;
  if (call.sums_squares()) {
    team.run(NormCall::slices, [&](std::int64_t slice, Worker& /*worker*/) {
      const Range own = entries.share(slice, NormCall::slices);
      double sum = 0;
      for (std::int64_t entry = own.begin; entry < own.end; ++entry) {
        const Span<float> row = call.values(entry, true);
        sum += std::transform_reduce(row.begin(), row.end(), 0.0, std::plus<>(), [](double x) { return x * x; });
      }
      call.sums[slice] = sum;
    });
    squares = std::accumulate(call.sums, call.sums + NormCall::slices, 0.0);
  }
  const double norm = call.norm(squares);
  call.report(norm);
  const double factor = call.factor(norm);
  if (!call.scales(factor)) return {};
  team.run(NormCall::slices, [&](std::int64_t slice, Worker& /*worker*/) {
    const Range own = entries.share(slice, NormCall::slices);
    for (std::int64_t entry = own.begin; entry < own.end; ++entry) {
      for (float& value : call.values(entry, false)) value = static_cast<float>(value * factor);
    }
  });
  return {};
}

TBE_CPU_NAMESPACE_END
