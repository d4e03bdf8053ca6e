// Plans the sum of sparse gradients, whose entries come in any order.
#pragma once

#include "../../kernels/sparse_calls.hpp"
#include "../faults.cuh"
#include "list_runs.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct MergePlanning : Planning {
  SparseGradient gradient;
  std::int32_t number;
  std::int32_t first_entry;
  std::int64_t first_element;  // Of its values, from the lowest of all the gradients' values. See kept.cuh too.
  std::int32_t* not_finite;
  const std::int64_t* rows;
};

template <class Job>
TBE_DETAIL_KERNEL void start_merge(const TBE_DETAIL_IN_PLACE Job job) {
  number_tables(job);
}

template <class Job>
TBE_DETAIL_KERNEL void write_entry_keys(const TBE_DETAIL_IN_PLACE Job job) {
  const SparseGradient& gradient = job.gradient;
  const auto is_fine = [&](const Fault& fault) {
    // The update reports the plan's fault.
    if (fault.code != Code::ok) record_fault(&job.plan.summary->faults, fault, nullptr);
    return fault.code == Code::ok;
  };
  if (thread_index() == 0 && is_fine(count_fault(gradient, job.number, job.not_finite != nullptr)) &&
      *gradient.count == SparseGradient::not_finite)
    *job.not_finite = 1;
  for_each_thread(static_cast<std::int32_t>(gradient.tables.size()), [&](std::int32_t own) {
    const std::int32_t entry = job.first_entry + own;
    const bool given = own < *gradient.count && is_fine(entry_fault(job.tables, gradient, job.number, own));
    const std::int64_t row = !given ? no_row : (job.rows != nullptr ? job.rows[entry] : gradient.rows[own]);
    if (row == no_row) return job.write_unused(entry);
    job.write(entry, job.scratch.first_keys[gradient.tables[own]] + row,
              {job.first_element + start_of_entry(gradient, own)});
  });
}

template <class Tuning>
Status run(const Layout& layout, const MergePlanCall& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Plan{});
  const Reduction<float>& sum = call.reduction;
  PlanMemory memory{Arena(sum.plan_storage), Arena(sum.scratch)};
  MergePlanning job{{layout, sum.tables, sum.plan, memory, false}, {}, 0, 0, 0, call.not_finite, call.rows};
  TBE_DETAIL_TRY(memory.check());
  TBE_DETAIL_TRY(queue.launch(start_merge, 1, job));
  for (const SparseGradient& gradient : call.gradients) {
    job.gradient = gradient;
    const std::uintptr_t floats = (address_bits(gradient.values.data) - address_bits(sum.gradient)) / sizeof(float);
    job.first_element = sum.kept != nullptr ? std::int64_t{job.number} << 32 : static_cast<std::int64_t>(floats);
    TBE_DETAIL_TRY(queue.launch_threads(write_entry_keys, size_of(gradient.tables), job));
    job.first_entry += static_cast<std::int32_t>(gradient.tables.size());
    ++job.number;
  }
  if (job.count == 0) return {};
  if (layout.table_count() == 0)
    return checked(cudaMemsetAsync(job.plan.lengths, 0, job.count * sizeof(std::int32_t), queue.stream));
  return sort_and_list(job, queue);
}

TBE_CUDA_NAMESPACE_END
