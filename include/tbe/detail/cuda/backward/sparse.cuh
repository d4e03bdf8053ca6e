// The sink of a reduction that writes a sparse or a dense gradient.
#pragma once

#include <cstdint>

#include "../../calls.hpp"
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
  const std::int32_t* lengths;
  Span<std::int32_t> runs_so_far;  // For each entry, with its own.

  StoreTables start() const { return *this; }

  TBE_DETAIL_DEVICE bool operator()(bool plan_is_good) const {
    const std::int32_t runs = runs_so_far.empty() ? 0 : runs_so_far[runs_so_far.size() - 1];
    if (store.dense == nullptr) *store.sparse.count = plan_is_good ? runs : -1;
    return plan_is_good;
  }

  static bool covers(int /*table*/) { return true; }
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
    TBE_DETAIL_TRY(running_sum(sinks.runs_so_far, scratch.for_scan, queue));
  }
  return reduce(layout, call.reduction, sinks, queue);
}

TBE_CUDA_NAMESPACE_END
