// Builds a plan: write a key for each position, sort, and list the runs.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "../../../policies/pooling.hpp"
#include "../../calls.hpp"
#include "../cub.cuh"
#include "../faults.cuh"
#include "../runtime.cuh"
#include "workspace.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// What the kernels of a plan share.
template <class Key>
struct Planning {
  TableList tables;
  PlanArrays plan;
  PlanScratch scratch;
  std::int32_t entries;
  Key no_row_key;
  bool pooled;
  bool scaled;
  const float* weights;

  /// Until the sort has read them, the keys and their positions borrow two of the plan's arrays.
  TBE_HOST_DEVICE Pairs<Key> unsorted() const {
    return {reinterpret_cast<Key*>(plan.places), reinterpret_cast<std::uint32_t*>(plan.scales)};
  }
  TBE_HOST_DEVICE Pairs<Key> sorted() const {
    return {reinterpret_cast<Key*>(scratch.sorted_keys), scratch.sorted_positions};
  }
};

template <class Key, class index_t>
struct BatchPlanning : Planning<Key> {
  Lookup<index_t> lookup;
};

/// A thread for each bag checks it, and one for each position finds its bag: long and short bags cost the same.
template <class Key, class index_t, class Pooling>
TBE_DETAIL_KERNEL void write_keys(const TBE_DETAIL_IN_PLACE BatchPlanning<Key, index_t> job) {
  const Lookup<index_t>& lookup = job.lookup;
  Findings findings;
  for_each_thread(lookup.bags.count, [&](std::int32_t bag) {
    const Range positions = findings.positions_of(lookup, bag);
    if constexpr (pools<Pooling>) {
      const int feature = lookup.bags.feature_of(bag);
      Bags packed = lookup.bags;
      packed.row_stride = Place::flat_stride;
      job.scratch.bag_places[bag] = Place::of(packed.element_of(bag, feature, lookup.tables.features[feature].columns));
      if (job.scaled)
        job.scratch.bag_scales[bag] = bag_scale<Pooling>(lookup.tables.features[feature].ids, lookup.ids, positions);
    }
  });

  for_each_thread(job.entries, [&](std::int32_t position) {
    Key key = job.no_row_key;
    if (lookup.in_bags(position)) {
      const std::int32_t bag = lookup.bag_of(position);
      const TableInfo& table = lookup.tables.table_of(lookup.bags.feature_of(bag));
      const Resolved id = table.resolver.ids.resolve(lookup.ids[position]);
      if (id.present) key = static_cast<Key>(table.rows_before + id.row);
      findings.note(id, position);
      job.scratch.bag_of[position] = bag;
    }
    job.unsorted().keys[position] = key;
    job.unsorted().values[position] = static_cast<std::uint32_t>(position);
  });
  report(findings, lookup, &lookup.tables.faults->skipped.backward, &job.plan.summary->faults);
}

/// Most runs are short, so the search for the end first doubles its step.
template <class Key>
TBE_DETAIL_DEVICE std::int32_t run_length(const Key* keys, std::int32_t left) {
  std::uint32_t step = 1;
  while (step < static_cast<std::uint32_t>(left) && keys[step] == keys[0]) step *= 2;
  const std::uint32_t last = min(step, static_cast<std::uint32_t>(left));
  return static_cast<std::int32_t>(
      first_where(step / 2 + 1, last, [&](std::uint32_t i) { return keys[i] != keys[0]; }));
}

template <class Key>
TBE_DETAIL_KERNEL void list_runs(const TBE_DETAIL_IN_PLACE Planning<Key> job) {
  const PlanArrays& plan = job.plan;
  const Key* keys = job.sorted().keys;
  for_each_thread(job.entries, [&](std::int32_t entry) {
    const Key key = keys[entry];
    const bool starts_run = key != job.no_row_key && (entry == 0 || keys[entry - 1] != key);
    const std::int32_t length = starts_run ? run_length(keys + entry, job.entries - entry) : 0;
    plan.lengths[entry] = length;
    if (key == job.no_row_key) return;

    const std::uint32_t position = job.sorted().values[entry];
    const std::int32_t bag = job.scratch.bag_of[position];
    plan.places[entry] = job.pooled ? job.scratch.bag_places[bag] : Place{0, position};
    if (job.scaled)
      plan.scales[entry] = job.scratch.bag_scales[bag] * (job.weights == nullptr ? 1.0F : job.weights[position]);
    if (!starts_run) return;

    const TableInfo* tables = job.tables.tables;
    const int table = first_where(0, job.tables.table_count - 1,
                                  [&](int t) { return static_cast<Key>(tables[t + 1].rows_before) > key; });
    plan.tables[entry] = table;
    plan.rows[entry] = static_cast<std::uint32_t>(key - static_cast<Key>(tables[table].rows_before));
    const Pieces pieces(entry, length, Pieces::shortest(least_piece, tables[table].dim));
    Piece* listed = plan.pieces + (pieces.count == 0 ? 0 : atomicAdd(&plan.summary->pieces, pieces.count));
    for (std::int32_t i = 0; i < pieces.count; ++i) listed[i] = {pieces.begin(i), pieces.begin(i + 1), table};
  });
}

/// The memory of a plan, and what it is to hold.
struct PlanRequest {
  TableList tables;
  PlanHeader header;
  Span<std::byte> storage;
  Span<std::byte> scratch;
  const float* weights;
};

/// `write(planning)` queues the kernels that fill in the unsorted keys.
template <class Key, class Tuning, class Write>
Status build_plan_with(const Layout& layout, const PlanRequest& request, const Queue<Tuning>& queue, Write write) {
  Arena storage(request.storage);
  Arena scratch(request.scratch);
  const PlanHeader& header = request.header;
  const Planning<Key> job{request.tables,
                          {storage, layout, header.capacity},
                          {scratch, layout, header.capacity},
                          static_cast<std::int32_t>(header.capacity.indices),
                          static_cast<Key>(total_rows(layout)),
                          header.pooled,
                          header.scaled,
                          request.weights};
  TBE_DETAIL_TRY(storage.check("plan's storage"));
  TBE_DETAIL_TRY(scratch.check("scratch"));
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(job.plan.summary, 0, sizeof(PlanSummary), queue.stream)));
  TBE_DETAIL_TRY(write(job));
  if (job.entries == 0) return {};
  const Sort<Key> sort{job.unsorted(), job.sorted(), job.entries, bit_width(std::uint64_t{job.no_row_key} | 1)};
  TBE_DETAIL_TRY(sort.run(job.scratch.for_cub, queue.stream));
  return queue.launch(list_runs<Key>, queue.blocks_for_threads(job.entries), job);
}

template <class Tuning, class Write>
Status build_plan(const Layout& layout, const PlanRequest& request, const Queue<Tuning>& queue, Write write) {
  if (needs_wide_keys(layout)) return build_plan_with<std::uint64_t>(layout, request, queue, write);
  return build_plan_with<std::uint32_t>(layout, request, queue, write);
}

template <class index_t, class Pooling, class Tuning>
Status run(const Layout& layout, const PlanCall<index_t, Pooling>& call, const Queue<Tuning>& queue) {
  const Lookup<index_t>& lookup = call.lookup;
  return build_plan(
      layout, {lookup.tables, call.header, call.storage, call.scratch, lookup.weights}, queue, [&](const auto& job) {
        using Key = decltype(job.no_row_key);
        const unsigned blocks = queue.blocks_for_threads(max(job.entries, lookup.bags.count));
        return queue.launch(write_keys<Key, index_t, Pooling>, blocks, BatchPlanning<Key, index_t>{job, lookup});
      });
}

TBE_CUDA_NAMESPACE_END
