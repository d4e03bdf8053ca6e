// How kernels read the step record.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/records.hpp"
#include "../../core/table_set.hpp"
#include "../../policies/math.hpp"
#include "../../policies/optimizer.hpp"
#include "guard.hpp"
#include "optimizer_traits.hpp"
#include "random.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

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

TBE_HOST_DEVICE TableStep table_step(const StepRecord& record, int table) {
  return record.tables == nullptr ? TableStep{} : record.tables[table];
}

/// The rate of one table. `own_factor` is its rate factor if the record has none.
TBE_HOST_DEVICE float table_rate(const StepRecord& record, int table, float own_factor) {
  return record.lr * (record.tables == nullptr ? own_factor : record.tables[table].rate_factor);
}

template <class T>
using PrepareFromRecordMember =
    decltype(std::declval<T&>().prepare(std::declval<const Step&>(), std::declval<const StepRecord&>()));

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
    if constexpr (has<PrepareFromRecordMember, Optimizer>) {
      optimizer.prepare(step, *tables.step);
    } else if constexpr (has<PrepareMember, Optimizer>) {
      optimizer.prepare(step);
    }
  }
};

}  // namespace detail
TBE_NAMESPACE_END
