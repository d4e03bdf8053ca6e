// The sink of a reduction that writes a sparse or a dense gradient.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "../../kernels/sparse_calls.hpp"
#include "../scan.cuh"
#include "optimizer_row.cuh"
#include "reduce.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct StoreRows {
  static constexpr int chunk = widest_chunk<float>;

  GradientStore store;
  TableInfo table;
  const std::int32_t* runs_so_far;

  TBE_DETAIL_DEVICE int dim() const { return table.dim; }

  template <class Form, class SumGradient>
  TBE_DETAIL_DEVICE void in_registers(const Run& run, const RowLane<Form>& lane, SumGradient sum_gradient) const {
    sum_gradient().store(open(run, lane), lane.share);
  }

  TBE_DETAIL_DEVICE void in_scratch(const Run& run, const float* gradient, float* /*spare*/) const {
    float* to = open(run, MemoryRow::lane());
    MemoryRow::for_each_share(dim(), [&](Share share) {
      Chunk<float, chunk>::load(gradient + share.column).store(to + share.column, share.count);
    });
  }

 private:
  template <class Lane>
  TBE_DETAIL_DEVICE float* open(const Run& run, const Lane& lane) const {
    float* to = store.open_row(table, run.table, run.row, runs_so_far[run.begin] - 1);
    for (int column = dim() + lane.lane; column < store.columns(table); column += lane.lanes()) to[column] = 0;
    return to;
  }
};

struct StoreTables {
  static constexpr int chunk = StoreRows::chunk;
  static constexpr int rows_held = 2;  // The sum, and as much again for the addresses of the result.

  GradientStore store;
  TableList tables;
  PlanArrays plan;
  Span<std::int32_t> runs_so_far;  // For each entry, with its own.

  StoreTables start() const { return *this; }

  TBE_DETAIL_DEVICE std::int32_t runs() const { return runs_so_far.empty() ? 0 : runs_so_far[runs_so_far.size() - 1]; }

  TBE_DETAIL_DEVICE bool operator()(bool plan_is_good) const {
    if (plan_is_good && has_room()) return store.start(runs());
    if (store.dense == nullptr) *store.sparse.count = -1;
    return false;
  }

  /// A compact result that is too small is a fault, which like any other uses up the skip flag.
  TBE_DETAIL_DEVICE bool has_room() const {
    const SparseGradient& result = store.sparse;
    if (!is_compact(result) || runs() == 0) return true;
    const std::int64_t floats = result.starts[runs() - 1] + tables.tables[result.tables[runs() - 1]].dim;
    if (floats <= result.values.cols) return true;
    record_fault(tables.faults, size_fault(result.values.cols, floats), tables.step);
    if (tables.step != nullptr) tables.step->skip = 0;
    return false;
  }

  static bool covers(int /*table*/) { return true; }
  TBE_DETAIL_DEVICE static bool wants(int /*table*/) { return true; }

  TBE_DETAIL_DEVICE StoreRows open(int table) const { return {store, tables.tables[table], runs_so_far.data()}; }
};

template <class Sinks>
TBE_DETAIL_KERNEL void mark_runs(const Sinks sinks) {
  for_each_thread(static_cast<std::int32_t>(sinks.runs_so_far.size()),
                  [&](std::int32_t entry) { sinks.runs_so_far[entry] = sinks.plan.lengths[entry] != 0 ? 1 : 0; });
}

/// Gives each entry of a compact result its table, and as its start the width of the entry before. A running sum then
/// makes them starts.
template <class Sinks>
TBE_DETAIL_KERNEL void list_widths(const Sinks sinks) {
  const SparseGradient& result = sinks.store.sparse;
  if (sinks.plan.summary->faults.fault.code != Code::ok) return;
  for_each_thread(static_cast<std::int32_t>(sinks.runs_so_far.size()), [&](std::int32_t entry) {
    if (sinks.plan.lengths[entry] == 0) return;
    const std::int32_t next = sinks.runs_so_far[entry];
    result.tables[next - 1] = sinks.plan.tables[entry];
    if (next < sinks.runs()) result.starts[next] = sinks.tables.tables[sinks.plan.tables[entry]].dim;
  });
}

struct FloatCount {
  TableList tables;
  PlanArrays plan;
  std::int64_t entries;
  std::int64_t* floats;
};

template <class Count>
TBE_DETAIL_KERNEL void count_floats(const Count count) {
  std::int64_t own = 0;
  for_each_thread(count.plan.summary->faults.fault.code == Code::ok ? count.entries : 0, [&](std::int64_t entry) {
    if (count.plan.lengths[entry] != 0) own += count.tables.tables[count.plan.tables[entry]].dim;
  });
  const auto total = static_cast<unsigned long long>(block_sum(own).total);
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(count.floats), total);
}

template <class Tuning>
Status run(const Layout& layout, const CountFloatsCall& call, const Queue<Tuning>& queue) {
  using Count = Dependent<FloatCount, Tuning>;
  Arena storage(call.plan_storage);
  const Count count{call.tables, {storage, layout, call.capacity}, call.capacity.indices, call.floats};
  return queue.launch(count_floats<Count>, queue.blocks_for_threads(count.entries), count);
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Queue<Tuning>& queue) {
  const Capacity& capacity = call.reduction.plan.capacity;
  Arena storage(call.reduction.plan_storage);
  Arena arena(call.reduction.scratch);
  const ReduceScratch scratch(arena, layout, capacity);
  TBE_DETAIL_TRY(arena.check("scratch"));
  const StoreTables sinks{
      call.store, call.reduction.tables, {storage, layout, capacity}, {scratch.run_numbers, capacity.indices}};
  if (capacity.indices != 0) {
    TBE_DETAIL_TRY(queue.launch(mark_runs<StoreTables>, queue.blocks_for_threads(capacity.indices), sinks));
    TBE_DETAIL_TRY(running_sum(sinks.runs_so_far, scratch.for_scan, queue));
  }
  if (capacity.indices != 0 && is_compact(call.store.sparse)) {
    const Span starts(call.store.sparse.starts.data(), min(size_of(call.store.sparse.starts), capacity.indices));
    TBE_DETAIL_TRY(checked(cudaMemsetAsync(starts.data(), 0, starts.size() * sizeof(std::int64_t), queue.stream)));
    TBE_DETAIL_TRY(queue.launch(list_widths<StoreTables>, queue.blocks_for_threads(capacity.indices), sinks));
    TBE_DETAIL_TRY(running_sum(starts, scratch.for_scan, queue));
  }
  return reduce(layout, call.reduction, sinks.start(), queue,
                [&](const auto& job) { return reduce_runs(layout, job, sinks, queue); });
}

TBE_CUDA_NAMESPACE_END
