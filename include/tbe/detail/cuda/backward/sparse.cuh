// Sparse gradients: writing one, and taking its norm.
#pragma once

#include "../../kernels/sparse_calls.hpp"
#include "../cub.cuh"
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
  TBE_DETAIL_DEVICE void in_registers(Run run, const RowLane<Form>& lane, SumGradient sum_gradient) const {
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

TBE_DETAIL_DEVICE double warp_sum(double value) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(all_lanes, value, distance);
  return value;
}

/// A warp takes a slice of the entries: a lane each of the narrow ones, and all lanes together each of the others.
template <class Body>
TBE_DETAIL_DEVICE void for_each_in_slice(const NormCall& call, std::int64_t slice, bool for_norm, Body body) {
  constexpr std::size_t narrow = 8;
  const Range entries = call.entries().share(slice, NormCall::slices);
  for (std::int64_t first = entries.begin; first < entries.end; first += warp_size) {
    const std::int64_t entry = first + lane_index();
    const Span<float> own = entry < entries.end ? call.values(entry, for_norm) : Span<float>();
    if (own.size() <= narrow) {
      for (float& value : own) body(value);
    }
    for (unsigned wide = __ballot_sync(all_lanes, own.size() > narrow); wide != 0; wide &= wide - 1) {
      const Span<float> row = call.values(first + __ffs(static_cast<int>(wide)) - 1, for_norm);
      for (int column = lane_index(); column < static_cast<int>(row.size()); column += warp_size) body(row[column]);
    }
  }
}

template <class Call>
TBE_DETAIL_KERNEL void sum_squares(const Call call) {
  for (unsigned slice = warp_index(); slice < Call::slices; slice += warp_count()) {
    double squares = 0;
    for_each_in_slice(call, slice, true, [&](double value) { squares += value * value; });
    squares = warp_sum(squares);
    if (lane_index() == 0) call.sums[slice] = squares;
  }
}

/// One warp adds up the slices, reports, and leaves the factor in place of the first sum.
template <class Call>
TBE_DETAIL_KERNEL void find_norm(const Call call) {
  double squares = 0;
  if (call.sums_squares()) {
    for (int slice = lane_index(); slice < Call::slices; slice += warp_size) squares += call.sums[slice];
  }
  squares = warp_sum(squares);
  if (lane_index() != 0) return;
  const double norm = call.norm(squares);
  call.report(norm);
  call.sums[0] = call.factor(norm);
}

template <class Call>
TBE_DETAIL_KERNEL void scale_to_norm(const Call call) {
  const double factor = call.sums[0];
  for (unsigned slice = warp_index(); slice < Call::slices && call.scales(factor); slice += warp_count())
    for_each_in_slice(call, slice, false, [&](float& value) { value = static_cast<float>(value * factor); });
}

template <class Tuning>
Status run(const Layout& /*layout*/, const NormCall& call, const Queue<Tuning>& queue) {
  using Call = Dependent<NormCall, Tuning>;
  const unsigned blocks = queue.blocks_for_warps(NormCall::slices);
  if (call.sums_squares()) TBE_DETAIL_TRY(queue.launch(sum_squares<Call>, blocks, call));
  TBE_DETAIL_TRY(queue.launch(find_norm<Call>, 1, call, warp_size));
  return call.result != nullptr ? Status{} : queue.launch(scale_to_norm<Call>, blocks, call);
}

TBE_CUDA_NAMESPACE_END
