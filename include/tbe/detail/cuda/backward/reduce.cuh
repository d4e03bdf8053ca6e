// Sums each row's gradient along a plan and hands it to a sink, with no floating-point atomics:
//
// 1. `sum_pieces` sums the pieces of long runs, spread over the whole device, and decides whether the step goes ahead.
// 2. `reduce_narrow` gives each run a group of lanes, which holds the sum in registers.
// 3. `reduce_wide` gives each run of a table too wide for that a warp, which holds the sum in scratch.
#pragma once

#include <cstdint>

#include "../../arena.hpp"
#include "../../calls.hpp"
#include "../chunk.cuh"
#include "../cub.cuh"
#include "../faults.cuh"
#include "../group.cuh"
#include "../runtime.cuh"
#include "sum_runs.cuh"
#include "workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// `Sinks` has `chunk`, the elements that a lane holds; `begin(plan_is_good)`, which one thread calls first and which
/// may cancel the step; `wants(table)`; and `open(table)`, whose result takes the sums. See StepTables.
template <class grad_t, class Sinks>
struct Reducing {
  TableList tables;
  PlanArrays plan;
  ReduceScratch scratch;
  const grad_t* gradient;
  std::uint32_t stride;
  std::int32_t entries;
  std::int32_t window;  // The entries that a warp takes at a time.
  bool scaled;
  bool raw;  // The step record's scale and limit do not apply.
  Sinks sinks;

  TBE_DETAIL_DEVICE RunSums<grad_t> sums() const {
    return {plan.places,        scaled ? plan.scales : nullptr,
            gradient,           stride,
            scratch.piece_sums, GradientRule::of(raw ? nullptr : tables.step)};
  }
};

template <class grad_t, class Sinks>
TBE_DETAIL_KERNEL void sum_pieces(const TBE_DETAIL_IN_PLACE Reducing<grad_t, Sinks> job) {
  constexpr int chunk = widest_chunk<grad_t>;
  const Fault& fault = job.plan.summary->faults.fault;
  if (thread_index() == 0)
    *job.scratch.going_ahead = job.sinks.begin(may_update(job.tables, job.plan.summary->faults)) ? 1 : 0;
  if (fault.code != Code::ok) return;

  const RunSums<grad_t> sums = job.sums();
  for (auto number = static_cast<std::int32_t>(warp_index()); number < job.plan.summary->pieces;
       number += static_cast<std::int32_t>(warp_count())) {
    const Piece piece = job.plan.pieces[number];
    const int dim = job.tables.tables[piece.table].dim;
    for (int column = lane_index() * chunk; column < dim; column += warp_size * chunk) {
      Floats<chunk> total{};
      sums.add(piece.begin, piece.end, {column, dim - column}, total);
      Chunk<float, chunk>::nearest(total).store(sums.piece_sums + Pieces::slot(piece.begin) + column, dim - column);
    }
  }
}

/// Calls `body(runs, count)` with the whole warp, for each list of one table's runs that start in one of its windows.
template <class Tuning, class grad_t, class Sinks, class Body>
TBE_DETAIL_DEVICE void for_each_run_list(const Reducing<grad_t, Sinks>& job, unsigned warps, Body body) {
  __shared__ ListedRun<grad_t> all_runs[Tuning::block_threads];
  ListedRun<grad_t>* runs = all_runs + (threadIdx.x - threadIdx.x % warp_size);
  if (*job.scratch.going_ahead == 0 || warp_index() >= warps) return;
  const auto window = static_cast<unsigned>(job.window);
  const auto last = static_cast<unsigned>(job.entries - 1);
  for (unsigned first = warp_index() * window; first <= last; first += warps * window) {
    // All of it is loaded at once, before it is known whether the entry starts a run and the values mean anything.
    const unsigned own = first + threadIdx.x % warp_size;
    const auto entry = static_cast<std::int32_t>(min(own, min(first + window - 1, last)));
    const Term<grad_t> terms[] = {job.sums().term(entry), job.sums().term(min(entry + 1, job.entries - 1))};
    const Run run{job.plan.tables[entry], job.plan.rows[entry], entry, job.plan.lengths[entry]};
    const bool starts_run = run.length != 0 && static_cast<unsigned>(entry) == own;
    const unsigned starts = __ballot_sync(all_lanes, starts_run);
    const std::int32_t table = starts_run ? run.table : -1;
    __syncwarp();
    if (starts_run)
      runs[__popc(starts & ((1U << lane_index()) - 1))] = {
          run, {terms[0].row, terms[1].row}, {terms[0].scale, terms[1].scale}};
    __syncwarp();
    for (int done = 0; done < __popc(starts);) {
      const int count = __popc(__ballot_sync(all_lanes, table == runs[done].table));
      if (job.sinks.wants(runs[done].table)) body(runs + done, count);
      done += count;
    }
  }
}

template <class Tuning, class grad_t, class Sinks>
TBE_DETAIL_KERNEL void __launch_bounds__(Tuning::block_threads, 1)
    reduce_narrow(const TBE_DETAIL_IN_PLACE Reducing<grad_t, Sinks> job) {
  constexpr int chunk = Sinks::chunk;
  const RunSums<grad_t> sums = job.sums();
  for_each_run_list<Tuning>(job, warp_count(), [&](const ListedRun<grad_t>* runs, int count) {
    const auto sink = job.sinks.open(runs[0].table);
    if (sink.dim() > warp_size * chunk) return;
    with_dim(sink.dim(), typename Tuning::widths{}, [&](auto width) {
      const int dim = width.value();
      const Group group(divide_up<unsigned>(dim, chunk));
      const Share share{group.lane * chunk, dim - group.lane * chunk};
      for (int i = group.index; i < count; i += group.per_warp) {
        const ListedRun<grad_t>& run = runs[i];
        sink.narrow(Run(run), {group, share, dim}, [&] { return sums.template of_run<chunk>(run, dim, share); });
      }
    });
  });
}

template <class Tuning, class grad_t, class Sinks>
TBE_DETAIL_KERNEL void __launch_bounds__(Tuning::block_threads, 1)
    reduce_wide(const TBE_DETAIL_IN_PLACE Reducing<grad_t, Sinks> job) {
  constexpr int chunk = widest_chunk<float>;
  const RunSums<grad_t> sums = job.sums();
  const unsigned warps = min(warp_count(), static_cast<unsigned>(job.scratch.wide_warps));
  for_each_run_list<Tuning>(job, warps, [&](const ListedRun<grad_t>* runs, int count) {
    const auto sink = job.sinks.open(runs[0].table);
    const int dim = sink.dim();
    if (dim <= warp_size * Sinks::chunk) return;
    float* sum = job.scratch.rows + 2 * warp_index() * job.scratch.row_floats;
    for (int i = 0; i < count; ++i) {
      for (int column = lane_index() * chunk; column < dim; column += warp_size * chunk) {
        Chunk<float, chunk>::nearest(sums.template of_run<chunk>(runs[i], dim, {column, dim - column}))
            .store(sum + column, chunk);
      }
      sink.wide(runs[i], sum, sum + job.scratch.row_floats);
    }
  });
}

template <class grad_t, class Sinks, class Tuning>
Status reduce(const Layout& layout, const Reduction<grad_t>& call, const Sinks& sinks, const Queue<Tuning>& queue) {
  Arena storage(call.plan_storage);
  Arena scratch(call.scratch);
  const PlanHeader& plan = call.plan;
  const auto stride =
      plan.geometry.variable ? Place::flat_stride : static_cast<std::uint32_t>(plan.geometry.bags.row_stride);
  const auto entries = static_cast<std::int32_t>(plan.capacity.indices);
  Reducing<grad_t, Sinks> job{call.tables,
                              {storage, layout, plan.capacity},
                              {scratch, layout, plan.capacity},
                              call.gradient,
                              stride,
                              entries,
                              warp_size,
                              plan.scaled,
                              plan.merges,
                              sinks};
  TBE_DETAIL_TRY(scratch.check("scratch"));
  TBE_DETAIL_TRY(queue.launch(sum_pieces<grad_t, Sinks>,
                              queue.blocks_for_warps(min<std::int64_t>(entries / least_piece, queue.resident_warps())),
                              job));
  if (entries == 0) return {};

  // A warp's groups take its runs one after another, so a small batch gets short windows to keep the device full.
  const int groups = max(warp_size / divide_up(layout.min_dim(), Sinks::chunk), 1);
  while (job.window > 4 * groups && entries / job.window < queue.resident_warps() / 2) job.window /= 2;
  const std::int64_t windows = divide_up<std::int64_t>(entries, job.window);
  if (layout.min_dim() <= warp_size * Sinks::chunk)
    TBE_DETAIL_TRY(queue.launch(reduce_narrow<Tuning, grad_t, Sinks>, queue.blocks_for_warps(windows), job));
  if (layout.max_dim() <= warp_size * Sinks::chunk) return {};
  return queue.launch(reduce_wide<Tuning, grad_t, Sinks>, queue.blocks_for_warps(min(windows, job.scratch.wide_warps)),
                      job);
}

TBE_CUDA_NAMESPACE_END
