// How the kernels of an update read the step record, and what they do under its guard.
#pragma once

#include "../../policies/detail/optimizer_traits.hpp"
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

struct RowGuard {
  StepRecord* record;
  bool on;

  TBE_HOST_DEVICE explicit RowGuard(StepRecord* step) : record(step), on(step->guarded != 0) {}

  /// Takes the rows and scalars that an optimizer has stepped, and says whether they must not be stored.
  template <class emb_t, class Row, class... State>
  TBE_HOST_DEVICE static bool refuses(Row& weights, Row& /*gradient*/, State&... state) {
    float total = total_excess(weights, largest_finite<emb_t>());
    ((total += total_excess(state, largest_finite<float>())), ...);
    return total != 0;
  }

  /// One thread calls this for each row that was refused.
  TBE_HOST_DEVICE void count_row() const {
#ifdef __CUDA_ARCH__
    atomicAdd(reinterpret_cast<unsigned long long*>(&record->skipped_rows), 1ULL);
#else
    __atomic_fetch_add(&record->skipped_rows, 1, __ATOMIC_RELAXED);
#endif
  }
};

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

/// Whether an update may go ahead. If the record says to skip it, this counts it as skipped. Either way it uses
/// up the guard.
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
  Optimizer optimizer;
  Step step;
  TableRandom random;
  bool stochastic;
  RowGuard guard;

  TBE_HOST_DEVICE TableUpdate(const Optimizer& settings, const TableList& tables, int table, float own_factor = 1)
      : optimizer(settings),
        step{tables.step->step, table_rate(*tables.step, table, own_factor), tables.tables[table].dim},
        random(tables.step->seed, step.number, tables.tables[table]),
        stochastic(tables.step->rounding == Rounding::stochastic),
        guard(tables.step) {
    prepare_for(optimizer, step, *tables.step);
  }
};

TBE_DETAIL_NAMESPACE_END
