// The update of cached tables. Its plan is that of any table, so sums and random numbers are the same. The plan's runs
// are then split by where their rows are now, and the usual kernels step each part.
#pragma once

#include "reduce.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct Splitting {
  TableList tables;
  PlanArrays plan;
  SplitScratch split;
  const std::int32_t* going_ahead;
  std::int32_t entries;
  Range among{};  // The tables whose state is written through.

  template <class grad_t>
  static Splitting of(const Summing<grad_t>& job) {
    return {job.tables, job.plan, job.scratch.split, job.scratch.going_ahead, job.entries};
  }
};

/// Also marks the slots that are about to change. A prefetch may be running, but it moves no row of this plan.
template <class Job>
TBE_DETAIL_KERNEL void split_runs(const TBE_DETAIL_IN_PLACE Job job) {
  if (*job.going_ahead == 0) return;
  for_each_thread(job.entries, [&](std::int32_t entry) {
    const std::int32_t length = job.plan.lengths[entry];
    std::uint32_t row = length == 0 ? 0 : job.plan.rows[entry];
    bool on_host = false;
    if (length != 0 && job.tables.tables[job.plan.tables[entry]].cache != nullptr) {
      const TableInfo& table = job.tables.tables[job.plan.tables[entry]];
      const std::uint32_t slot = slot_of(table, row);
      on_host = slot == KeyIndex::none;
      if (!on_host && !table_step(*job.tables.step, job.plan.tables[entry]).frozen) {
        table.cache->dirty[slot] = 1;
        if (table.keys != nullptr) table.cache->names.index.records[slot] = table.keys->index.records[row];
      }
      row = slot;
    }
    job.split.slots[entry] = row;
    job.split.in_slots[entry] = on_host ? 0 : length;
    job.split.on_host[entry] = on_host ? length : 0;
  });
}

/// Calls `step(part)` for each part of an update that has started. Without caches the whole is one.
template <class grad_t, class Tuning, class Step>
Status step_where_rows_are(const Summing<grad_t>& job, const Queue<Tuning>& queue, Step step) {
  if (!Tuning::caches || !job.tables.has_caches()) return step(job);
  TBE_DETAIL_TRY(queue.launch(split_runs<Dependent<Splitting, Tuning>>, queue.blocks_for_threads(job.entries),
                              Splitting::of(job)));
  Summing<grad_t> part = job;
  part.plan.lengths = job.scratch.split.on_host;
  TBE_DETAIL_TRY(step(part));
  part.tables = job.tables.in_slots();
  part.plan.rows = job.scratch.split.slots;
  part.plan.lengths = job.scratch.split.in_slots;
  return step(part);
}

template <int state_slot>
TBE_DETAIL_KERNEL void write_state_through(const TBE_DETAIL_IN_PLACE Splitting job) {
  if (*job.going_ahead == 0) return;
  for_each_thread(job.entries, [&](std::int32_t entry) {
    if (job.split.in_slots[entry] == 0 || job.plan.tables[entry] < job.among.begin ||
        job.plan.tables[entry] >= job.among.end)
      return;
    const TableInfo& table = job.tables.tables[job.plan.tables[entry]];
    if (table.cache != nullptr && table.resets[state_slot].floats == 1)
      table.state[state_slot][job.plan.rows[entry]] = table.cache->slots->state[state_slot][job.split.slots[entry]];
  });
}

/// Copies one float of state for each stepped row from its slot to the host. A scan of that state can then read the
/// host alone, even while a prefetch moves rows.
template <int state_slot, class grad_t, class Tuning>
Status write_through(const Summing<grad_t>& job, Range among, const Queue<Tuning>& queue) {
  if (!job.tables.has_caches()) return {};
  Splitting some = Splitting::of(job);
  some.among = among;
  return queue.launch(write_state_through<state_slot>, queue.blocks_for_threads(job.entries), some);
}

TBE_CUDA_NAMESPACE_END
