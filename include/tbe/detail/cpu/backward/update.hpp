// The fused update: the sink of a reduction that steps an optimizer.
#pragma once

#include "../../../policies/sgd.hpp"
#include "reduce.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class emb_t, class Optimizer>
struct StepRows {
  using Slots = SlotKinds<StateOf<Optimizer>>;

  /// The few members of a TableInfo that the kernel needs, since it starts by copying them.
  struct Table {
    std::byte* data;
    std::int64_t stride;
    int dim;
    std::array<float*, Slots::count> state;

    explicit Table(const TableInfo& info) : data(info.data), stride(info.stride), dim(info.dim) {
      for (std::size_t slot = 0; slot != state.size(); ++slot) state[slot] = info.state[slot];
    }
  };

  Table table;
  TableUpdate<Optimizer> update;
  float* scratch;
  /// A stored row that looks just as it would in scratch need not be copied there, unless the guard may refuse it.
  bool steps_in_place = std::is_same_v<emb_t, float> && !update.guard.on &&
                        in_whole_lines(table.data, table.stride, int{sizeof(float)} * table.dim);

  /// Clearing, adding and stepping; reading and writing; and one for any state.
  TBE_DETAIL_INLINE int passes() const { return 3 + (steps_in_place ? 0 : 2) + (Slots::count == 0 ? 0 : 1); }

  std::int64_t row_bytes() const {
    return table.dim * std::int64_t{sizeof(emb_t) + Slots::per_weight_count * sizeof(float)};
  }

  TBE_DETAIL_INLINE Prefetch<emb_t> prefetch_for(std::int64_t row) const { return Prefetch<emb_t>::in(table, row); }

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(Row<RowWidth>& gradient, const RunRows& at) const {
    auto* stored = reinterpret_cast<emb_t*>(table.data + at.row * table.stride);
    const bool in_place = RowWidth::in_registers == 0 && steps_in_place;
    Row<RowWidth> weights(gradient.width(), in_place ? reinterpret_cast<float*>(stored) : scratch);
    if constexpr (RowWidth::in_registers == 0) {
      if (!in_place) weights.read(stored);  // See SpreadingWidth.
    } else {
      weights.read(stored, prefetch_for(at.row_ahead));
    }
    RowHandle weights_handle(weights);
    RowHandle gradient_handle(gradient);
    if (!with_state<0>(gradient.width(), at, weights_handle, gradient_handle)) return update.guard.count_row();
    if constexpr (std::is_same_v<emb_t, float>) {
      if (!in_place) weights.write(stored);
    } else if (update.stochastic) {
      weights.write_stochastic(stored, update.random.row(at.row));
    } else {
      weights.write_saturated(stored);
    }
  }

  /// Loads the state from `slot` on, calls the optimizer, and stores the state. False if the guard refuses the row.
  template <int slot, class RowWidth, class... Loaded>
  TBE_DETAIL_KERNEL_PART bool with_state(const RowWidth& width, const RunRows& at, Loaded&... loaded) const {
    if constexpr (slot == Slots::count) {
      update.optimizer(Step{update.step.number, update.step.lr, width.dim()}, loaded...);
      if (TBE_DETAIL_UNLIKELY(update.guard.on) && RowGuard::refuses<emb_t>(loaded...)) return false;
    } else if constexpr (Slots::template per_weight<slot>) {
      float* data = table.state[slot];
      Row<RowWidth> state(width, scratch + (1 + slot) * scratch_floats(width.dim()));
      state.read(data + at.row * width.dim(), Prefetch<float>(data, at.row_ahead, width.dim()));
      RowHandle handle(state);
      if (!with_state<slot + 1>(width, at, loaded..., handle)) return false;
      state.write(data + at.row * width.dim());
    } else {
      __builtin_prefetch(table.state[slot] + at.row_ahead);
      float state = table.state[slot][at.row];
      if (!with_state<slot + 1>(width, at, loaded..., state)) return false;
      table.state[slot][at.row] = state;
    }
    return true;
  }
};

/// State that decays would otherwise end among the subnormal numbers, and stay there. Nothing decays under Sgd.
template <class emb_t, class Optimizer>
struct FloatMode<StepRows<emb_t, Optimizer>> {
  using type = std::conditional_t<std::is_same_v<Optimizer, Sgd>, KeepSubnormals, FlushSubnormals>;
};

template <class emb_t, class Optimizer>
struct StepTables {
  const TableList& tables;
  const Optimizer& optimizer;

  bool begin(const TablePlan* /*plans*/) const {
    if (!takes_step(*tables.step)) return false;
    // Atomic because a plan on another thread may be putting the step into a fault.
    __atomic_store_n(&tables.step->step, tables.step->step + 1, __ATOMIC_RELAXED);
    return true;
  }

  bool wants(int table) const { return !table_step(*tables.step, table).frozen; }

  /// Under a PerTable list, a table runs the very kernel that an owner with only its optimizer would.
  template <class Body>
  void with_sink(int table, const TablePlan& /*plan*/, float* scratch, const Body& body) const {
    with_optimizer(optimizer, table, [&](const auto& own) {
      using Rows = StepRows<emb_t, std::decay_t<decltype(own)>>;
      const typename Rows::Table memory(tables.tables[table]);
      body(Rows{memory, {own, tables, table, first_rate_factor(optimizer, table)}, scratch});
    });
  }
};

inline void mark_stepped_rows(const TableList& tables, const PlanArrays& plan, const Team& team) {
  if (tables.table_count == 0) return;
  const TablePlan& last = plan.tables[tables.table_count - 1];
  const Team awake = team.for_bytes((std::int64_t{last.first_run} + last.runs) * cache_line);
  awake.run(tables.table_count, [&](std::int64_t table, Worker& /*worker*/) {
    std::uint32_t* changed = tables.tables[table].changed;
    if (changed == nullptr || table_step(*tables.step, static_cast<int>(table)).frozen) return;
    const Span runs(plan.runs + plan.tables[table].first_entry, plan.tables[table].runs);
    if (tables.tables[table].keys != nullptr) {
      // A prefetch on another thread may be marking new rows.
      for (const std::uint64_t run : runs) tables.tables[table].mark_changed(row_in(run));
    } else {
      for (const std::uint64_t run : runs) changed[row_in(run) >> 5] |= 1U << (row_in(run) & 31);
    }
  });
}

template <class emb_t, class grad_t, class Optimizer, class Tuning>
Status run(const Layout& layout, const BackwardCall<emb_t, grad_t, Optimizer>& call, const Context<Tuning>& context) {
  const TableList& tables = call.reduction.tables;
  const std::int64_t step = tables.step->step;
  TBE_DETAIL_TRY(reduce(layout, call.reduction, StepTables<emb_t, Optimizer>{tables, call.optimizer}, context));
  if (call.marks_changes && tables.step->step != step) {
    Arena storage(call.reduction.plan_storage);
    mark_stepped_rows(tables, {storage, layout, call.reduction.plan.capacity}, context.team);
  }
  return {};
}

TBE_CPU_NAMESPACE_END
