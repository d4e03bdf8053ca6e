// Sparse gradients: the sink that writes one, the plan that merges several, and the norm.
#pragma once

#include "../../kernels/sparse_calls.hpp"
#include "reduce.hpp"
#include "squares.hpp"
#include "table_sort.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Writes runs as the entries of a sparse gradient from `first` on. A compact one has their starts already.
template <class Tuning>
void store_entries(const ReadyRuns& ready, const SparseGradient& result, std::int64_t first,
                   const Context<Tuning>& context) {
  const int dim = ready.runs.dim();
  std::fill_n(result.tables.data() + first, ready.share.size(), ready.table);
  for (std::int64_t run = ready.share.begin; run < ready.share.end; ++run)
    result.rows[first + run - ready.share.begin] = ready.runs.row(run);
  const StoreSums sink{values_of_entry(result, first), is_compact(result) ? dim : result.values.stride,
                       ready.share.begin, is_compact(result) ? 0 : static_cast<int>(result.values.cols) - dim};
  store_sums(ready, sink, context);
}

template <class Tuning>
class StoreTables final : public Sinks {
 public:
  StoreTables(const GradientStore& store, const TableList& tables, Isa isa)
      : store_(store), tables_(tables), context_{{}, isa} {}

  bool begin(const TablePlan* plans) const override {
    if (!store_.start(runs_planned(tables_, plans))) return false;
    std::int64_t next = 0;
    for (int table = 0; table < tables_.table_count && is_compact(store_.sparse); ++table) {
      const int dim = tables_.tables[table].dim;
      for (std::int64_t& start : Span(store_.sparse.starts.data() + plans[table].first_run, plans[table].runs))
        start = std::exchange(next, next + dim);
    }
    return true;
  }

  void take(const ReadyRuns& ready) const override {
    if (store_.dense == nullptr)
      return store_entries(ready, store_.sparse, ready.plan.first_run + ready.share.begin, context_);
    const TableInfo& table = tables_.tables[ready.table];
    store_sums(ready, {store_.dense + table.weights_before, table.dim, 0, 0, /*by_row=*/true}, context_);
  }

 private:
  const GradientStore& store_;
  const TableList& tables_;
  Context<Tuning> context_;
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
  const auto plan = arrays_in<PlanArrays>(call.plan_storage, layout, call.capacity);
  *call.floats = floats_planned(call.tables, plan, &TablePlan::runs);
  return {};
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Context<Tuning>& context) {
  const Reduction<grad_t>& sum = call.reduction;
  if (const SparseGradient& result = call.store.sparse; is_compact(result)) {
    const auto plan = arrays_in<PlanArrays>(sum.plan_storage, layout, sum.plan.capacity);
    if (const auto floats = floats_planned(sum.tables, plan, &TablePlan::runs); floats > result.values.cols) {
      *result.count = -1;
      return Status(size_fault(result.values.cols, floats));
    }
  }
  return reduce(layout, sum, StoreTables<Tuning>(call.store, sum.tables, context.isa), context);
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
  const bool is_kept = call.reduction.kept != nullptr;
  if (const std::int64_t floats = floats_planned(tables, plan, &TablePlan::entries); floats > room && !is_kept)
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
      if (is_kept) {
        plan.kept_runs()[place] = pack(&gradient - call.gradients.data(), gradient.starts[entry]);
      } else {
        plan.origins()[place] = values_of_entry(gradient, entry);
      }
    }
    first += size_of(gradient.tables);
  }
  return {};
}

template <class Tuning>
Status run(const Layout& layout, const MergePlanCall& call, const Context<Tuning>& context) {
  const auto plan = arrays_in<PlanArrays>(call.reduction.plan_storage, layout, call.reduction.plan.capacity);
  const auto scratch = arrays_in<PlanScratch>(call.reduction.scratch, layout, call.reduction.plan.capacity);
  TBE_DETAIL_TRY(group_by_table(call, plan));
  const auto gather = [&](const TablePart& part, std::uint64_t* keys) {
    const TablePlan& table = plan.tables[part.table];
    const Range share = part.of({0, table.entries});
    for (std::int64_t entry = share.begin; entry < share.end; ++entry)
      keys[entry] = pack(plan.order[table.first_entry + entry], entry);
  };
  sort_tables(call.reduction.tables, plan, scratch, context.team, gather);
  return {};
}

template <class Tuning>
Status run(const Layout& layout, const NormCall& call, const Context<Tuning>& context) {
  const Range entries = call.entries();
  const std::int64_t floats = min(floats_in(call.gradient), entries.size() * call.gradient.values.cols);
  const std::int64_t bytes = floats * std::int64_t{sizeof(float)};
  double squares = 0;
  if (call.sums_squares() && call.kept != nullptr) {
    const StepRecord& record = *call.tables.step;
    const KeptFeed feed{layout, *call.kept, call.kept_scratch, context.team, context.isa};
    if (!call.guards || (call.reads_values() && !call.kept->is_finite))
      squares = KeptFunctions::of(*call.kept).squares(feed, call.guards ? nullptr : &record);
    const auto frozen = [](const TableStep& table) { return table.frozen; };
    if (!call.guards && call.result == nullptr)
      call.kept->is_finite =
          is_finite_sum(squares) && std::none_of(record.tables, record.tables + layout.table_count(), frozen);
  } else if (call.sums_squares()) {
    ExactSum total;
    const auto row_at = [&](std::int64_t entry) { return call.values(entry, true); };
    context.team.share_out(entries, bytes, [&](Range share) {
      ExactSum own;
      add_squares(share, row_at, own, context);
      total.add(own);
    });
    squares = total.value();
  }
  const double norm = call.norm(squares);
  call.report(norm);
  const double factor = call.factor(norm);
  if (!call.scales(factor)) return {};
  if (call.kept != nullptr) {
    *call.kept_factor = factor;
    return {};
  }
  in_shares(entries.end, bytes, context, [&](Range own) TBE_DETAIL_INLINE_LAMBDA {
    for (; own.size() > 0; ++own.begin)
      for (float& value : call.values(own.begin, false)) value = static_cast<float>(value * factor);
  });
  return {};
}

TBE_CPU_NAMESPACE_END
