// Finds values that are not finite: in a whole gradient, and in the sparse gradients of a guarded update.
#pragma once

#include <cstdint>

#include "../../../core/float16.hpp"
#include "../../kernels/calls.hpp"
#include "../../kernels/step.hpp"
#include "../runtime.cuh"
#include "workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

template <class grad_t>
TBE_DETAIL_KERNEL void find_not_finite(const FiniteCall<grad_t> call) {
  const MatrixView<const grad_t>& gradient = call.gradient;
  const bool dense = gradient.stride == gradient.cols;
  bool finite = true;
  for_each_thread(gradient.rows * gradient.cols, [&](std::int64_t i) {
    finite &= is_finite(dense ? gradient.data[i] : gradient.row(i / gradient.cols)[i % gradient.cols]);
  });
  if (thread_index() == 0) call.step->guard = 1;
  if (!finite) call.step->skip = 1;
}

template <class grad_t, class Tuning>
Status run(const Layout& /*layout*/, const FiniteCall<grad_t>& call, const Queue<Tuning>& queue) {
  return queue.launch(find_not_finite<grad_t>, queue.blocks_for_threads(call.gradient.rows * call.gradient.cols), call);
}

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
