// Finds values that are not finite: in a whole gradient, and in the plan of a guarded update.
#pragma once

#include <cstdint>

#include "../../../core/float16.hpp"
#include "../../../core/plan.hpp"
#include "../../kernels/calls.hpp"
#include "../../tables/descriptors.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "../team.hpp"
#include "workspace.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class grad_t, class Tuning>
Status run(const Layout& /*layout*/, const FiniteCall<grad_t>& call, const Context<Tuning>& context) {
  call.step->guard = 1;
  const MatrixView<const grad_t> gradient = call.gradient;
  const Range all{0, gradient.rows * gradient.cols};
  const std::int64_t tasks = context.team.tasks_for(all.size() * std::int64_t{sizeof(grad_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    int found = 0;
    for (Range left = all.share(task, tasks); left.size() > 0;) {
      const std::int64_t column = left.begin % gradient.cols;
      const Span values(gradient.row(left.begin / gradient.cols) + column, min(gradient.cols - column, left.size()));
      for (const grad_t& value : values) found |= is_finite(value) ? 0 : 1;
      left.begin += size_of(values);
    }
    if (found != 0) __atomic_store_n(&call.step->skip, 1, __ATOMIC_RELAXED);
  });
  return {};
}

/// Raises the skip flag for a per-sample weight of a row that is present, or a value of a sparse gradient.
TBE_DETAIL_OUT_OF_LINE inline void skip_if_terms_not_finite(const TableList& tables, const PlanHeader& header,
                                                            const PlanArrays& plan, const Team& team) {
  if (!header.scaled && !header.merges) return;
  team.for_bytes(header.capacity.indices * cache_line).run(tables.table_count, [&](std::int64_t table, Worker&) {
    const TablePlan& own = plan.tables[table];
    const std::uint32_t present = own.runs == 0 ? 0 : number_in(plan.runs[own.first_entry + own.runs - 1]);
    int found = 0;
    for (const std::uint32_t number : Span(plan.order + own.first_entry, present)) {
      const std::int64_t place = std::int64_t{own.first_entry} + number;
      const Span values(header.merges ? plan.origins()[place] : &plan.terms[place].scale,
                        header.merges ? tables.tables[table].dim : 1);
      for (const float value : values) found |= is_finite(value) ? 0 : 1;
    }
    if (found != 0) __atomic_store_n(&tables.step->skip, 1, __ATOMIC_RELAXED);
  });
}

TBE_CPU_NAMESPACE_END
