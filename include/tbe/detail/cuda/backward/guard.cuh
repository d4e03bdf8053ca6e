// Finds, before a guarded update starts, the values of sparse gradients that are not finite. A batch's plan notes such
// per-sample weights itself, which spares every weighted step a launch.
#pragma once

#include <cstdint>

#include "../../../core/float16.hpp"
#include "../../update/guard.hpp"
#include "../runtime.cuh"
#include "workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// A warp reads the entries of each run. `Job` is a Summing.
template <class Job>
TBE_DETAIL_KERNEL void skip_if_terms_not_finite(const TBE_DETAIL_IN_PLACE Job job) {
  if (!guard_is_on(job.tables.step) || job.plan.summary->faults.fault.code != Code::ok) return;
  bool finite = true;
  for (unsigned first = warp_index(); first < static_cast<unsigned>(job.entries); first += warp_count()) {
    const auto begin = static_cast<std::int32_t>(first);
    for (std::int32_t entry = begin; entry < begin + job.plan.lengths[begin]; ++entry) {
      const float* values = job.terms.row(entry, job.terms.place(entry));
      for (int column = lane_index(); column < job.tables.tables[job.plan.tables[begin]].dim; column += warp_size)
        finite &= is_finite(values[column]);
    }
  }
  if (!finite) job.tables.step->skip = 1;
}

TBE_CUDA_NAMESPACE_END
