// The fused update: the sink of a reduction that steps an optimizer.
#pragma once

#include "../../../policies/sgd.hpp"
#include "reduce.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The rows that one call of a kernel has refused. It meets them in rising order.
struct RefusedRows {
  std::int64_t count = 0;
  std::int64_t first = 0;

  TBE_DETAIL_INLINE void add(std::int64_t row) {
    if (count++ == 0) first = row;
  }
};

/// Those of a whole update, which its threads share.
class Refusals {
 public:
  TBE_DETAIL_COLD void add(int table, const RefusedRows& rows) {
    __atomic_fetch_add(&count_, rows.count, __ATOMIC_RELAXED);
    lower_to(lowest_, std::int64_t{table} << 32 | rows.first);
  }

  bool any() const { return count_ != 0; }

  /// Counts them, and returns the fault of the lowest row of the lowest table, unless the update was guarded.
  TBE_DETAIL_COLD Status report(const TableList& tables) const {
    tables.step->skipped_rows += count_;
    if (tables.step->guarded != 0) return {};
    return Status(refusal_of(tables, static_cast<int>(lowest_ >> 32), lowest_ & 0xffffffff));
  }

 private:
  std::int64_t count_ = 0;
  std::int64_t lowest_ = INT64_MAX;
};

/// For FiniteTest.
TBE_DETAIL_INLINE float unforeseen_zero() {
  std::uint32_t bits = 0;
  asm("" : "+r"(bits));
  return detail::from_bits(bits);
}

template <class emb_t, class Optimizer>
struct StepRows {
  using Slots = SlotKinds<StateOf<Optimizer>>;
  /// State that decays would otherwise end among the subnormal numbers, and stay there. Nothing decays under Sgd.
  using FloatMode = std::conditional_t<std::is_same_v<Optimizer, Sgd>, KeepSubnormals, FlushSubnormals>;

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
  RefusedRows* refused;
  float zero = unforeseen_zero();
  /// A stored row that looks just as it would in scratch need not be copied there, unless the guard may refuse it.
  bool steps_in_place = std::is_same_v<emb_t, float> && !update.guard.on &&
                        in_whole_lines(table.data, table.stride, int{sizeof(float)} * table.dim);

  /// Clearing, adding and stepping; reading, testing and writing; and one for any state.
  TBE_DETAIL_INLINE int passes() const { return 3 + (steps_in_place ? 0 : 3) + (Slots::count == 0 ? 0 : 1); }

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
    if (!with_state<0>(gradient.width(), at, weights_handle, gradient_handle)) return refused->add(at.row);
    if constexpr (std::is_same_v<emb_t, float>) {
      if (!in_place) weights.write(stored);
    } else if (update.stochastic) {
      weights.write_stochastic(stored, update.random.row(at.row));
    } else {
      weights.write_saturated(stored);
    }
  }

  /// As RowGuard::refuses, which would take four times the instructions.
  template <class RowWidth, class... State>
  TBE_DETAIL_INLINE bool refuses(RowHandle<RowWidth>& weights, RowHandle<RowWidth>& /*gradient*/,
                                 State&... state) const {
    if (RowWidth::in_registers == 0 && steps_in_place) return false;
    FiniteTest<typename RowWidth::Set> test(zero);
    (test.add(state), ...);
    test.add(weights);
    if (TBE_DETAIL_UNLIKELY(test.failed())) return update.guard.on;
    if constexpr (!std::is_same_v<emb_t, float>) {
      if (TBE_DETAIL_UNLIKELY(update.guard.template limits_weights<emb_t>()))
        return total_excess(weights, largest_finite<emb_t>()) != 0;
    }
    return false;
  }

  /// Loads the state from `slot` on, calls the optimizer, and stores the state. False if the guard refuses the row.
  template <int slot, class RowWidth, class... Loaded>
  TBE_DETAIL_KERNEL_PART bool with_state(const RowWidth& width, const RunRows& at, Loaded&... loaded) const {
    if constexpr (slot == Slots::count) {
      update.optimizer(Step{update.step.number, update.step.lr, width.dim()}, loaded...);
      if (refuses(loaded...)) return false;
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

template <class emb_t, class Optimizer, class Tuning>
class StepTables final : public Sinks {
 public:
  StepTables(const TableList& tables, const Optimizer& optimizer, const Context<Tuning>& context)
      : tables_(tables), optimizer_(optimizer), context_(context) {}

  bool begin(const TablePlan* /*plans*/) const override {
    StepRecord& record = *tables_.step;
    if (!takes_step(record)) return false;
    // Atomic because a plan on another thread may be putting the step into a fault.
    __atomic_store_n(&record.step, record.step + 1, __ATOMIC_RELAXED);
    return true;
  }

  bool wants(int table) const override { return !is_frozen(*tables_.step, table); }

  /// Under a PerTable list, a table runs the very kernel that an owner with only its optimizer would.
  TBE_DETAIL_FEWER_PASSES void take(const ReadyRuns& ready) const override {
    const TableInfo& table = tables_.tables[ready.table];
    const Range share = ready.share;
    RefusedRows refused;
    with_optimizer(optimizer_, ready.table, [&](const auto& own) {
      using Rows = StepRows<emb_t, std::decay_t<decltype(own)>>;
      const float factor = first_rate_factor(optimizer_, ready.table);
      float* scratch = ready.rows + scratch_floats(table.dim);
      const Rows sink{typename Rows::Table(table), {own, tables_, ready.table, factor}, scratch, &refused};
      const std::int64_t ahead = rows_ahead(Tuning::backward_prefetch_bytes, sink.row_bytes());
      for (std::int64_t run = share.begin; run < min(share.begin + ahead, share.end); ++run)
        sink.prefetch_for(ready.runs.row(run)).prefetch_all(table.dim);
      context_.run(SumRuns<Rows>{ready.runs, share, ahead, ready.rows, sink, gains_from_bursts(table, ready.plan)},
                   table.dim);
    });
    if (refused.count != 0) refusals.add(ready.table, refused);
  }

  mutable Refusals refusals;

 private:
  const TableList& tables_;
  const Optimizer& optimizer_;
  const Context<Tuning>& context_;
};

inline void mark_stepped_rows(const TableList& tables, const PlanArrays& plan, const Team& team) {
  const Team awake = team.for_bytes(runs_planned(tables, plan.tables) * std::int64_t{cache_line});
  awake.run(tables.table_count, [&](std::int64_t table, Worker& /*worker*/) {
    std::uint32_t* changed = tables.tables[table].changed;
    if (changed == nullptr || is_frozen(*tables.step, static_cast<int>(table))) return;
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
Status run(const Layout& layout, const calls::Backward<emb_t, grad_t, Optimizer>& call,
           const Context<Tuning>& context) {
  const Reduction<grad_t>& sum = call.reduction;
  const TableList& tables = sum.tables;
  const std::int64_t step = tables.step->step;
  const StepTables<emb_t, Optimizer, Tuning> sinks(tables, call.optimizer, context);
  TBE_DETAIL_TRY(reduce(layout, sum, sinks, context));
  if (call.marks_changes && tables.step->step != step) {
    const auto mark = [&](Span<std::byte> plan, const Capacity& capacity) {
      mark_stepped_rows(tables, arrays_in<PlanArrays>(plan, layout, capacity), context.team);
    };
    if (!sum.plan_storage.empty()) mark(sum.plan_storage, sum.plan.capacity);
    for (const KeptPart& part : sum.plan_storage.empty() ? sum.kept->parts : Span<const KeptPart>())
      mark(part.plan, part.header.capacity);
  }
  return sinks.refusals.any() ? sinks.refusals.report(tables) : Status{};
}

TBE_CPU_NAMESPACE_END
