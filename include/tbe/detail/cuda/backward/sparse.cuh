// Sparse gradients: writing one, and taking its norm.
#pragma once

#include "../../kernels/sparse_calls.hpp"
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

  TBE_DETAIL_DEVICE std::int32_t runs() const { return runs_so_far.empty() ? 0 : runs_so_far[runs_so_far.size() - 1]; }

  TBE_DETAIL_DEVICE bool operator()(bool plan_is_good) const {
    if (plan_is_good && has_room()) return store.start(runs());
    if (store.dense == nullptr) *store.sparse.count = -1;
    // The plan stays with the gradient, so a step along it reports what one on the arrays would.
    if (is_unwritten(store.sparse)) plan.summary->faults.fault = count_fault(store.sparse, 0, false);
    return false;
  }

  /// A compact result that is too small is a fault, which like any other uses up the skip flag.
  TBE_DETAIL_DEVICE bool has_room() const {
    const SparseGradient& result = store.sparse;
    if (!is_compact(result) || is_unwritten(result) || runs() == 0) return true;
    const std::int64_t floats = result.starts[runs() - 1] + tables.tables[result.tables[runs() - 1]].dim;
    if (floats <= result.values.cols) return true;
    refuse(size_fault(result.values.cols, floats), tables);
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
  if (has_fault(sinks.plan.summary->faults)) return;
  for_each_thread(static_cast<std::int32_t>(sinks.runs_so_far.size()), [&](std::int32_t entry) {
    if (sinks.plan.lengths[entry] == 0) return;
    const std::int32_t next = sinks.runs_so_far[entry];
    result.tables[next - 1] = sinks.plan.tables[entry];
    if (next < sinks.runs()) result.starts[next] = sinks.tables.tables[sinks.plan.tables[entry]].dim;
  });
}

template <class Sinks>
TBE_DETAIL_KERNEL void list_entries(const Sinks sinks) {
  const SparseGradient& result = sinks.store.sparse;
  for_each_thread(*result.count > 0 ? static_cast<std::int32_t>(sinks.runs_so_far.size()) : 0, [&](std::int32_t entry) {
    if (sinks.plan.lengths[entry] == 0) return;
    const std::int32_t own = sinks.runs_so_far[entry] - 1;
    result.tables[own] = sinks.plan.tables[entry];
    result.rows[own] = sinks.plan.rows[entry];
    result.starts[own] = entry;
  });
}

struct FloatCount : CountFloatsCall {
  PlanArrays plan;
};

template <class Count>
TBE_DETAIL_KERNEL void count_floats(const Count count) {
  std::int64_t own = 0;
  for_each_thread(has_fault(count.plan.summary->faults) ? 0 : count.capacity.indices, [&](std::int64_t entry) {
    if (count.plan.lengths[entry] != 0) own += count.tables.tables[count.plan.tables[entry]].dim;
  });
  const auto total = static_cast<unsigned long long>(block_sum(own).total);
  if (threadIdx.x == 0) atomicAdd(reinterpret_cast<unsigned long long*>(count.floats), total);
}

template <class Tuning>
Status run(const Layout& layout, const CountFloatsCall& call, const Queue<Tuning>& queue) {
  Arena storage(call.plan_storage);
  return queue.launch_threads(count_floats, call.capacity.indices, FloatCount{call, {storage, layout, call.capacity}});
}

/// What `KeptSum::functions` points to on CUDA.
struct KeptFunctions {
  Status (*store)(const Layout&, const StoreCall<float>&, cudaStream_t);
  Status (*find_norm)(const Layout&, NormCall, cudaStream_t);

  static const KeptFunctions& of(const KeptSum& sum) { return *static_cast<const KeptFunctions*>(sum.functions); }
};

/// Of an unwritten result it lists only the entries. For `piece_sums` see `reduce`.
template <class grad_t, class Tuning>
Status store_runs(const Layout& layout, const StoreCall<grad_t>& call, const Queue<Tuning>& queue,
                  float* piece_sums = nullptr) {
  const bool only_lists = is_unwritten(call.store.sparse);
  Arena arena(call.reduction.scratch);
  const PlannedRuns runs = planned_runs(layout, call.reduction, arena);
  TBE_DETAIL_TRY(arena.check("scratch"));
  const std::int64_t entries = runs.entries;
  const StoreTables sinks{call.store, runs.tables, runs.plan, {runs.scratch.run_numbers, entries}};
  if (entries != 0) {
    TBE_DETAIL_TRY(queue.launch_threads(mark_runs, entries, sinks));
    TBE_DETAIL_TRY(running_sum(sinks.runs_so_far, runs.scratch.for_scan, queue));
  }
  if (entries != 0 && is_compact(call.store.sparse) && !only_lists) {
    const Span starts(call.store.sparse.starts.data(), min(size_of(call.store.sparse.starts), entries));
    TBE_DETAIL_TRY(checked(cudaMemsetAsync(starts.data(), 0, starts.size() * sizeof(std::int64_t), queue.stream)));
    TBE_DETAIL_TRY(queue.launch_threads(list_widths, entries, sinks));
    TBE_DETAIL_TRY(running_sum(starts, runs.scratch.for_scan, queue));
  }
  const auto finish = [&](const auto& job) {
    return only_lists ? queue.launch_threads(list_entries, entries, sinks) : reduce_runs(layout, job, sinks, queue);
  };
  return reduce(layout, call.reduction, sinks, queue, finish, piece_sums);
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const StoreCall<grad_t>& call, const Queue<Tuning>& queue) {
  if constexpr (std::is_same_v<grad_t, float>) {
    if (const KeptSum* kept = call.reduction.kept; kept != nullptr)
      return KeptFunctions::of(*kept).store(layout, call, queue.stream);
  }
  return store_runs(layout, call, queue);
}

inline constexpr int norm_chunk = widest_chunk<float>;
using NormChunk = Chunk<float, norm_chunk>;

TBE_HOST_DEVICE unsigned norm_slices(std::int64_t entries) {
  return static_cast<unsigned>(min<std::int64_t>(entries / warp_size + 1, NormCall::most_slices));
}

/// Calls `body(entry, share)` for the chunks of a slice of the entries. A lane of the warp takes each of the narrow
/// ones, and all lanes together each of the others.
template <class Body>
TBE_DETAIL_DEVICE void for_each_in_slice(const NormCall& call, std::int64_t slice, bool for_norm, Body body) {
  constexpr int narrow = 16;
  const Range entries = call.entries().share(slice, norm_slices(call.entries().size()));
  for (std::int64_t first = entries.begin; first < entries.end; first += warp_size) {
    const int own = first + lane_index() < entries.end ? call.width(first + lane_index(), for_norm) : 0;
    unsigned wide = __ballot_sync(all_lanes, own > narrow);
    // One loop serves both, so that the body is compiled once.
#pragma unroll 1
    for (bool alone = true; alone || wide != 0; wide &= alone ? wide : wide - 1, alone = false) {
      const int lane = alone ? lane_index() : first_lane(wide);
      const int dim = __shfl_sync(all_lanes, own, lane);
      const int end = alone && dim > narrow ? 0 : dim;
#pragma unroll 1
      for (int column = alone ? 0 : lane_index() * norm_chunk; column < end;
           column += norm_chunk * (alone ? 1 : warp_size))
        body(first + lane, Share{column, dim - column});
    }
  }
}

/// The norm of a gradient that has been written out. See KeptNorm too.
struct WrittenNorm : NormCall {
  TBE_DETAIL_DEVICE NormChunk load(std::int64_t entry, Share share) const {
    return NormChunk::load(values_of_entry(gradient, entry) + share.column, share.count);
  }
};

template <class Norm>
TBE_DETAIL_KERNEL void sum_squares(const TBE_DETAIL_IN_PLACE Norm call) {
  for (unsigned slice = warp_index(); slice < norm_slices(call.entries().size()); slice += warp_count()) {
    double squares = 0;
    for_each_in_slice(call, slice, true, [&](std::int64_t entry, Share share) {
      const NormChunk chunk = call.load(entry, share);
      unrolled<norm_chunk>([&](int i) { squares += double{chunk.words[i]} * chunk.words[i]; });
    });
    squares = Group(warp_size).sum(squares);
    if (lane_index() == 0) call.sums[slice] = squares;
  }
}

/// One warp adds up the slices, reports, and leaves the factor in place of the first sum.
template <class Call>
TBE_DETAIL_KERNEL void find_norm(const Call call) {
  double squares = 0;
  const unsigned slices = call.sums_squares() ? norm_slices(call.entries().size()) : 0;
  for (unsigned slice = threadIdx.x; slice < slices; slice += warp_size) squares += call.sums[slice];
  squares = Group(warp_size).sum(squares);
  if (lane_index() != 0) return;
  const double norm = call.norm(squares);
  const double factor = call.factor(norm);
  call.report(norm);
  call.sums[0] = factor;
  if (call.kept != nullptr && call.result == nullptr && !call.guards)
    *call.kept_factor = call.scales(factor) ? factor : 1;
}

template <class Call>
TBE_DETAIL_KERNEL void scale_to_norm(const Call call) {
  const double factor = call.sums[0];
  const unsigned slices = call.scales(factor) ? norm_slices(call.entries().size()) : 0;
  for (unsigned slice = warp_index(); slice < slices; slice += warp_count()) {
    for_each_in_slice(call, slice, false, [&](std::int64_t entry, Share share) {
      NormChunk chunk = call.load(entry, share);
      unrolled<norm_chunk>([&](int i) { chunk.words[i] = static_cast<float>(chunk.words[i] * factor); });
      chunk.store(values_of_entry(call.gradient, entry) + share.column, share.count);
    });
  }
}

template <class Norm, class Tuning>
Status launch_norm(const Norm& call, const Queue<Tuning>& queue) {
  const unsigned slices = norm_slices(size_of(call.gradient.tables));
  if (call.sums_squares()) TBE_DETAIL_TRY(queue.launch_warps(sum_squares, slices, call));
  TBE_DETAIL_TRY(queue.with_threads(warp_size).launch(find_norm, 1, NormCall(call)));
  if (call.result != nullptr || call.kept != nullptr) return {};
  return queue.launch_warps(scale_to_norm, slices, WrittenNorm{call});
}

template <class Tuning>
Status run(const Layout& layout, const NormCall& call, const Queue<Tuning>& queue) {
  return call.kept != nullptr ? KeptFunctions::of(*call.kept).find_norm(layout, call, queue.stream)
                              : launch_norm(WrittenNorm{call}, queue);
}

TBE_CUDA_NAMESPACE_END
