// How the kernels of an update read the step record, and keep out the values that are not finite.
#pragma once

#include "decay.hpp"
#include "random.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// 2 where `x` is NaN or its magnitude is past `largest`, and otherwise 0. It reads bits, to hold under fast maths too.
template <class Floats>
TBE_HOST_DEVICE Floats excess(const Floats& x, float largest) {
  return from_bits((((to_bits(x) & 0x7fffffffU) + (0x7fffffffU - to_bits(largest))) >> 1) & 0x40000000U);
}

TBE_HOST_DEVICE float total_excess(float& scalar, float largest) { return excess(scalar, largest); }

template <class Row>
TBE_HOST_DEVICE float total_excess(Row& row, float largest) {
  return sum([=](auto x) TBE_INLINE_LAMBDA { return excess(x, largest); }, row);
}

/// Which rows an update refuses to store. Each device has a faster test of its own for the rows that are fine.
struct RowGuard {
  bool guarded;  // A refusal is then no fault.
  bool on;

  TBE_HOST_DEVICE explicit RowGuard(const StepRecord& record)
      : guarded(record.guarded != 0), on(guarded || !record.allow_not_finite) {}

  /// Whether a finite weight is refused if `emb_t` cannot hold it. Otherwise it stops at the largest value.
  template <class emb_t>
  TBE_HOST_DEVICE bool limits_weights() const {
    return !std::is_same_v<emb_t, float> && guarded;
  }

  /// Takes the rows and scalars that an optimizer has stepped, and says whether they must not be stored.
  template <class emb_t, class Row, class... State>
  TBE_HOST_DEVICE bool refuses(Row& weights, Row& /*gradient*/, State&... state) const {
    float total = total_excess(weights, limits_weights<emb_t>() ? largest_finite<emb_t>() : largest_finite<float>());
    ((total += total_excess(state, largest_finite<float>())), ...);
    return total != 0;
  }
};

/// The fault of a row that the running update has refused. `stored` is its place in `tables`, and so may be a slot.
TBE_HOST_DEVICE Fault refusal_of(const TableList& tables, int table, std::int64_t stored) {
  const KeyTable* keys = tables.tables[table].keys;
  Fault fault{Code::not_finite};
  fault.step = tables.step->step - 1;
  fault.table = table;
  fault.row = keys == nullptr ? stored : keys->index.records[stored].key();
  return fault;
}

/// What happens to each element of the output's gradient before anything else.
struct GradientRule {
  float scale = 1;
  float limit = 0;

  TBE_HOST_DEVICE static GradientRule of(const StepRecord* record) {
    return record == nullptr ? GradientRule{} : GradientRule{record->gradient_scale, record->max_gradient};
  }

  TBE_HOST_DEVICE bool changes_anything() const { return scale != 1 || limit != 0; }

  template <class Floats>
  TBE_HOST_DEVICE Floats operator()(const Floats& gradient) const {
    const Floats scaled = gradient * scale;
    return limit == 0 ? scaled : minimum(maximum(scaled, -limit), limit);
  }
};

/// Whether an update may go ahead, or else is counted as skipped. Either way it uses up the guard.
TBE_HOST_DEVICE bool takes_step(StepRecord& record) {
  record.guarded = record.guard;
  record.guard = 0;
  if (record.skip == 0) return true;
  record.skip = 0;
  ++record.skipped_steps;
  return false;
}

/// The rate of one table. `own_factor` is its rate factor if the record has none.
TBE_HOST_DEVICE float table_rate(const StepRecord& record, int table, float own_factor) {
  return record.lr * (record.tables == nullptr ? own_factor : record.tables[table].rate_factor);
}

/// All that an update of one table needs, once the record's step has been advanced.
template <class Optimizer>
struct TableUpdate {
  std::conditional_t<has<DecayHook, Optimizer>, CatchingUp<Optimizer>, Optimizer> optimizer;
  Step step;
  TableRandom random;
  bool stochastic;
  RowGuard guard;

  TBE_HOST_DEVICE TableUpdate(const Optimizer& settings, const TableList& tables, int table, float own_factor = 1)
      : optimizer(settings),
        step{tables.step->step, table_rate(*tables.step, table, own_factor), tables.tables[table].dim},
        random(tables.step->seed, step.number, tables.tables[table]),
        stochastic(tables.step->rounding == Rounding::stochastic),
        guard(*tables.step) {
    prepare_for<Optimizer>(optimizer, step, *tables.step);
    if constexpr (has<DecayHook, Optimizer>) {
      const DecayingTables own{{}, decay_rule_of(settings), own_factor};
      optimizer.set_clock(own.clock_of(*tables.step, table, step.number - 1), step.number);
    }
  }
};

TBE_DETAIL_NAMESPACE_END
