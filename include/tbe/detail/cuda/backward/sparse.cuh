// Sparse gradients: the sink that writes one, and the plan that merges several.
#pragma once

#include <cstdint>

#include "../../calls.hpp"
#include "../cub.cuh"
#include "optimizer_row.cuh"
#include "plan.cuh"
#include "reduce.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct StoreRows {
  static constexpr int chunk = widest_chunk<float>;

  GradientStore store;
  TableInfo table;
  const std::int32_t* runs_so_far;

  TBE_DETAIL_DEVICE int dim() const { return table.dim; }

  template <class SumGradient>
  TBE_DETAIL_DEVICE void narrow(const Run& run, const RowLane& lane, SumGradient sum_gradient) const {
    Chunk<float, chunk>::nearest(sum_gradient()).store(open(run, lane.group) + lane.share.column, lane.share.count);
  }

  TBE_DETAIL_DEVICE void wide(const Run& run, const float* gradient, float* /*spare*/) const {
    float* to = open(run, Group(warp_size));
    MemoryRow::for_each_share(dim(), [&](Share share) {
      Chunk<float, chunk>::load(gradient + share.column).store(to + share.column, share.count);
    });
  }

 private:
  TBE_DETAIL_DEVICE float* open(const Run& run, const Group& group) const {
    float* to = store.open_row(table, run.table, run.row, runs_so_far[run.begin] - 1);
    for (int column = dim() + group.lane; column < store.columns(table); column += group.lanes) to[column] = 0;
    return to;
  }
};

struct StoreTables {
  static constexpr int chunk = StoreRows::chunk;

  GradientStore store;
  TableList tables;
  const std::int32_t* lengths;
  Span<std::int32_t> runs_so_far;  // For each entry, with its own.

  TBE_DETAIL_DEVICE bool begin(bool plan_is_good) const {
    const std::int32_t runs = runs_so_far.empty() ? 0 : runs_so_far[runs_so_far.size() - 1];
    if (store.dense == nullptr) *store.sparse.count = plan_is_good ? runs : -1;
    return plan_is_good;
  }

  TBE_DETAIL_DEVICE static bool wants(int /*table*/) { return true; }

  TBE_DETAIL_DEVICE StoreRows open(int table) const { return {store, tables.tables[table], runs_so_far.data()}; }
};

template <class Sinks>
TBE_DETAIL_KERNEL void mark_runs(const Sinks sinks) {
  for_each_thread(static_cast<std::int32_t>(sinks.runs_so_far.size()),
                  [&](std::int32_t entry) { sinks.runs_so_far[entry] = sinks.lengths[entry] != 0 ? 1 : 0; });
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Queue<Tuning>& queue) {
  const Capacity& capacity = call.reduction.plan.capacity;
  Arena storage(call.reduction.plan_storage);
  Arena arena(call.reduction.scratch);
  const ReduceScratch scratch(arena, layout, capacity);
  TBE_DETAIL_TRY(arena.check("scratch"));
  const StoreTables sinks{call.store,
                          call.reduction.tables,
                          PlanArrays(storage, layout, capacity).lengths,
                          {scratch.run_numbers, capacity.indices}};
  if (capacity.indices != 0) {
    TBE_DETAIL_TRY(queue.launch(mark_runs<StoreTables>, queue.blocks_for_threads(capacity.indices), sinks));
    TBE_DETAIL_TRY(running_sum(sinks.runs_so_far, scratch.for_cub, queue));
  }
  return reduce(layout, call.reduction, sinks, queue);
}

template <class Key>
struct MergePlanning : Planning<Key> {
  SparseGradient gradient;
  std::int32_t number;
  std::int32_t first_position;
  std::int64_t first_element;  // Of its values, from the lowest of all the gradients' values.
};

template <class Key>
TBE_DETAIL_KERNEL void write_entry_keys(const TBE_DETAIL_IN_PLACE MergePlanning<Key> job) {
  const SparseGradient& gradient = job.gradient;
  const auto is_fine = [&](const Fault& fault) {
    // The update reports the plan's fault.
    if (fault.code != Code::ok) record_fault(&job.plan.summary->faults, fault, nullptr);
    return fault.code == Code::ok;
  };
  if (thread_index() == 0) is_fine(count_fault(gradient, job.number));
  for_each_thread(static_cast<std::int32_t>(gradient.tables.size()), [&](std::int32_t entry) {
    const std::int32_t position = job.first_position + entry;
    const bool used = entry < *gradient.count && is_fine(entry_fault(job.tables, gradient, job.number, entry));
    job.unsorted().keys[position] =
        used ? static_cast<Key>(job.tables.tables[gradient.tables[entry]].rows_before + gradient.rows[entry])
             : job.no_row_key;
    job.unsorted().values[position] = static_cast<std::uint32_t>(position);
    job.scratch.bag_of[position] = position;
    job.scratch.bag_places[position] = Place::of(job.first_element + entry * gradient.values.stride);
  });
}

template <class Tuning>
Status run(const Layout& layout, const MergePlanCall& call, const Queue<Tuning>& queue) {
  const Reduction<float>& sum = call.reduction;
  return build_plan(
      layout, {sum.tables, sum.plan, sum.plan_storage, sum.scratch, nullptr}, queue, [&](const auto& planning) {
        using Key = decltype(planning.no_row_key);
        MergePlanning<Key> job{planning, {}, 0, 0, 0};
        for (const SparseGradient& gradient : call.gradients) {
          job.gradient = gradient;
          const auto distance =
              reinterpret_cast<std::uintptr_t>(gradient.values.data) - reinterpret_cast<std::uintptr_t>(sum.gradient);
          job.first_element = static_cast<std::int64_t>(distance / sizeof(float));
          TBE_DETAIL_TRY(queue.launch(write_entry_keys<Key>, queue.blocks_for_threads(size_of(gradient.tables)), job));
          job.first_position += static_cast<std::int32_t>(gradient.tables.size());
          ++job.number;
        }
        return Status{};
      });
}

TBE_CUDA_NAMESPACE_END
