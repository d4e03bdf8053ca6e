// Plans the sum of sparse gradients. Their entries come in any order, so they are first sorted by table.
#pragma once

#include "../../kernels/sparse_calls.hpp"
#include "../faults.cuh"
#include "list_runs.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct MergePlanning : Planning {
  Sort by_table;  // Its arrays are the tables, and then those of the sort by row.
  SparseGradient gradient;
  std::int32_t number;
  std::int32_t first_entry;
  std::int64_t first_element;  // Of its values, from the lowest of all the gradients' values.
  std::int32_t* not_finite;
  const std::int64_t* rows;
};

/// A sort that leaves its result where `by_row` takes its input. Its keys borrow the scales, which a merge lacks.
inline Sort sort_by_table(const Sort& by_row) {
  Sort sort = by_row;
  for (const int side : {0, 1}) {
    std::uint32_t* const* arrays = by_row.side(by_row.passes + side);
    for (int i = 0; i < Sort::most_arrays; ++i) sort.arrays[side][(i + 1) % Sort::most_arrays] = arrays[i];
  }
  sort.array_count = Sort::most_arrays;
  sort.segments = nullptr;
  sort.segment_count = 1;
  sort.passes = passes_for(static_cast<std::uint32_t>(by_row.segment_count));
  return sort;
}

/// An entry that is not used belongs to a table after the last.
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
  std::uint32_t* const* arrays = job.by_table.side(job.by_table.passes);
  for_each_thread(static_cast<std::int32_t>(gradient.tables.size()), [&](std::int32_t own) {
    const std::int32_t entry = job.first_entry + own;
    const bool given = own < *gradient.count && is_fine(entry_fault(job.tables, gradient, job.number, own));
    const std::int64_t row = !given ? no_row : (job.rows != nullptr ? job.rows[entry] : gradient.rows[own]);
    const bool used = row != no_row;
    const std::int64_t place = job.first_element + (used ? start_of_entry(gradient, own) : 0);
    arrays[0][entry] = static_cast<std::uint32_t>(used ? gradient.tables[own] : job.tables.table_count);
    arrays[1][entry] = static_cast<std::uint32_t>(used ? row : 0);
    arrays[2][entry] = static_cast<std::uint32_t>(place);
    arrays[3][entry] = static_cast<std::uint32_t>(place >> 32);
  });
}

/// All tables' entries are on the same side, so all take the same number of passes.
template <class Job>
TBE_DETAIL_KERNEL void find_segments(const TBE_DETAIL_IN_PLACE Job job) {
  const std::uint32_t* tables = job.by_table.arrays[0][0];
  for_each_thread(static_cast<unsigned>(job.tables.table_count) + 1, [&](unsigned table) {
    job.scratch.segments[table] = {first_where(0U, job.sort.count, [&](unsigned i) { return tables[i] >= table; }),
                                   job.sort.passes};
  });
}

template <class Tuning>
Status run(const Layout& layout, const MergePlanCall& call, const Queue<Tuning>& device) {
  using Job = Dependent<MergePlanning, Tuning>;
  const Queue<Tuning> queue = device.with(typename Tuning::Plan{});
  const Reduction<float>& sum = call.reduction;
  Arena storage(sum.plan_storage);
  Arena scratch(sum.scratch);
  const Planning planning(layout, sum.tables, sum.plan, storage, scratch);
  TBE_DETAIL_TRY(storage.check("plan's storage"));
  TBE_DETAIL_TRY(scratch.check("scratch"));
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(planning.plan.summary, 0, sizeof(PlanSummary), queue.stream)));

  Job job{planning, sort_by_table(planning.sort), {}, 0, 0, 0, call.not_finite, call.rows};
  for (const SparseGradient& gradient : call.gradients) {
    job.gradient = gradient;
    const auto distance =
        reinterpret_cast<std::uintptr_t>(gradient.values.data) - reinterpret_cast<std::uintptr_t>(sum.gradient);
    job.first_element = static_cast<std::int64_t>(distance / sizeof(float));
    TBE_DETAIL_TRY(queue.launch(write_entry_keys<Job>, queue.blocks_for_threads(size_of(gradient.tables)), job));
    job.first_entry += static_cast<std::int32_t>(gradient.tables.size());
    ++job.number;
  }
  if (job.sort.count == 0) return {};
  if (layout.table_count() == 0)
    return checked(cudaMemsetAsync(job.plan.lengths, 0, job.sort.count * sizeof(std::int32_t), queue.stream));
  TBE_DETAIL_TRY(run_sort(job.by_table, queue));
  TBE_DETAIL_TRY(queue.launch(find_segments<Job>, queue.blocks_for_threads(layout.table_count() + 1), job));
  TBE_DETAIL_TRY(run_sort(job.sort, queue));
  return list_all_runs(job, queue);
}

TBE_CUDA_NAMESPACE_END
