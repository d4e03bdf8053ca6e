// Keys on CUDA. A thread finds one key, and the tables' jobs share one grid, so no launch depends on their number.
#pragma once

#include "../../cuda/in_place.cuh"
#include "../../kernels/initial_values.hpp"
#include "../jobs.hpp"
#include "team.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Whether this thread's share of the offsets, the lengths, the table numbers and the plain ids is good.
TBE_DETAIL_DEVICE bool check_source(const FindKeysCall& call, bool reports) {
  const KeySource& source = call.source;
  bool good = !source.has_sequences || check_lengths(source.lookup);
  if (source.lookup.bounds == Bounds::trust) return good;
  Findings findings;
  for_each_thread(source.lookup.bags.count, [&](std::int32_t bag) { findings.positions_of(source.lookup, bag); });
  for_each_thread(source.lookup.bounds == Bounds::fail ? source.size() : 0, [&](std::int64_t position) {
    const int table = source.table_at(position);
    if (source.is_list()) {
      good = good && table >= 0;
      if (table < 0 && reports) refuse(source.table_fault(position), source.tables());
    } else if (table >= 0 && !call.indexes[table].has_index()) {
      findings.note(source.tables().tables[table].resolver.ids.resolve(source.ids[position]), position);
    }
  });
  if (TBE_DETAIL_LIKELY(!findings.any())) return good;
  if (reports)
    refuse(source.ids.is_64_bit() ? findings.first(source.typed<std::int64_t>())
                                  : findings.first(source.typed<std::int32_t>()),
           source.tables());
  return false;
}

TBE_DETAIL_DEVICE std::int64_t find_row(const FindKeysCall& call, int table, std::int64_t id) {
  const KeyTable& keys = call.indexes[table];
  return keys.has_index() ? row_or_none(keys.index.find(id)) : id;
}

template <class Call>
TBE_DETAIL_KERNEL void find_keys(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_thread(call.counts_absent ? call.source.tables().table_count : 0, ReportAbsent{call.indexes});
  for_each_thread(call.source.size(), [&](std::int64_t position) {
    const int table = call.source.table_at(position);
    const std::int64_t id = table < 0 ? no_row : call.source.ids[position];
    const std::int64_t row = table < 0 ? no_row : find_row(call, table, id);
    call.set_row(position, row);
    if (row == no_row && id != no_row && call.counts_absent) add_to_count(call.indexes[table].state->counts.absent, 1);
  });
}

template <class Call>
TBE_DETAIL_KERNEL void check_keys(const TBE_DETAIL_IN_PLACE Call call) {
  check_source(call, true);
}

inline std::int64_t threads_for(const KeySource& source) {
  return max<std::int64_t>(source.size(), source.lookup.bags.count);
}

template <class Tuning>
Status run(const FindKeysCall& call, const Queue<Tuning>& queue) {
  if (call.rows == nullptr) return queue.launch_threads(check_keys, threads_for(call.source), call);
  return queue.launch_threads(find_keys, threads_for(call.source), call);
}

/// Checks and finds, lists what the job is about, and clears the cells. It changes no index.
template <class Call>
TBE_DETAIL_KERNEL void list_keys(const TBE_DETAIL_IN_PLACE Call call) {
  const KeyScratch& scratch = call.scratch;
  const FaultRecord* prior = call.prior_faults;
  const bool forbidden =
      thread_index() == 0 && (call.is_skipped() || (prior != nullptr && (has_fault(prior[0]) || has_fault(prior[1]))));
  if (!check_source(call, call.reports_faults) || forbidden) scratch.totals->stopped = 1;
  for_each_warp(divide_up<std::int64_t>(call.source.size(), warp_size), [&](std::int64_t word) {
    const std::int64_t position = word * warp_size + lane_index();
    int table = -1;
    bool listed = false;
    if (position < call.source.size()) {
      table = call.source.table_at(position);
      const std::int64_t id = table < 0 ? no_row : call.source.ids[position];
      const bool works = table >= 0 && call.works_on(table);
      const std::int64_t row = table < 0 || (works && !call.reads_index()) ? no_row : find_row(call, table, id);
      listed = works && (row == no_row || call.lists_all()) && id != no_row;
      call.set_row(position, row);
      scratch.tables[position] = works ? table : -1;
      reinterpret_cast<std::uint64_t*>(scratch.cells)[position] = 0;
    }
    const unsigned lanes = __ballot_sync(all_lanes, listed);
    if (lane_index() == 0) scratch.listed[word] = lanes;
    const auto first = static_cast<std::uint32_t>(word * warp_size);
    for_each_table_in_warp(listed ? table : -1, [&](int number, unsigned same) {
      if (lane_index() != 0) return;
      KeyTally& tally = scratch.tallies[number];
      atomicAdd(&tally.listed, static_cast<unsigned>(__popc(same)));
      atomicMax(&tally.from_end, ~(first + static_cast<unsigned>(first_lane(same))));
      atomicMax(&tally.last, first + static_cast<unsigned>(31 - __clz(static_cast<int>(same))));
    });
  });
}

/// A cell holds the complement of a position, so that the greatest is the first. Its key never changes.
TBE_DETAIL_DEVICE std::uint32_t first_with_key(const KeyScratch& scratch, std::int64_t position) {
  return ~scratch.cells[scratch.firsts[position]];
}

/// The positions from a table's first listed one to its last.
TBE_DETAIL_DEVICE std::uint32_t listed_span(const KeyTally& tally) {
  return tally.listed == 0 ? 0 : tally.last + 1 - ~tally.from_end;
}

struct Matching : KeyCall {
  std::uint32_t shared_blocks;
  std::uint32_t keys_per_block;

  /// The blocks that a table could use. Looking through its positions is work too.
  TBE_DETAIL_DEVICE std::uint64_t blocks_wanted(const KeyTally& tally) const {
    constexpr std::uint32_t positions_per_key = 16;
    return divide_up(tally.listed + listed_span(tally) / positions_per_key, keys_per_block);
  }
};

/// One block gives each table its part of the scratch, and its share of the blocks.
TBE_DETAIL_DEVICE void share_among_tables(const Matching& call) {
  const auto tables = static_cast<std::uint32_t>(call.source.tables().table_count);
  KeyTally* tallies = call.scratch.tallies;
  std::uint64_t wanted = 0;
  BlockTeam::each(tables, [&](std::uint32_t table) { wanted += call.blocks_wanted(tallies[table]); });
  wanted = max<std::uint64_t>(block_sum(wanted).total, max(call.shared_blocks, 1U));
  // The blocks are summed in the high half, and the listed positions in the low one.
  std::uint64_t done = 0;
  for (std::uint32_t table = threadIdx.x; table - threadIdx.x < tables; table += blockDim.x) {
    const KeyTally tally = table < tables ? tallies[table] : KeyTally{};
    const auto share = static_cast<std::uint32_t>(call.blocks_wanted(tally) * call.shared_blocks / wanted);
    const std::uint32_t blocks = share > 1 ? share : 0;
    const SumSoFar<std::uint64_t> sum = block_sum(std::uint64_t{blocks} << 32 | tally.listed);
    if (table < tables) {
      tallies[table].start = static_cast<std::uint32_t>(done + sum.before);
      tallies[table].first_block = static_cast<std::uint32_t>((done + sum.before) >> 32);
      tallies[table].blocks = blocks;
    }
    done += sum.total;
  }
  if (threadIdx.x == 0) call.scratch.totals->listed = static_cast<std::uint32_t>(done);
}

/// Touches the keys that were found, and finds the first position of each listed one.
template <class Call>
TBE_DETAIL_KERNEL void touch_and_match_keys(const TBE_DETAIL_IN_PLACE Call call) {
  const KeyScratch& scratch = call.scratch;
  if (thread_index() == 0 && call.failed != nullptr) *call.failed = scratch.totals->stopped;
  if (scratch.totals->stopped != 0) {
    // A prefetch that has failed pins no key.
    for_each_thread(call.purpose == KeyPurpose::prefetch ? call.source.size() : 0, [&](std::int64_t position) {
      const int table = call.source.table_at(position);
      if (table >= 0 && call.indexes[table].has_index()) call.set_row(position, no_row);
    });
    return;
  }
  if (thread_index() == 0) call.begin_jobs();
  if (blockIdx.x == 0) share_among_tables(call);
  const auto size = static_cast<std::uint32_t>(2 * call.source.size());
  for_each_thread(call.source.size(), [&](std::int64_t position) {
    const int table = scratch.tables[position];
    if (table < 0) return;
    if (!scratch.is_listed(position)) {
      if (const std::int64_t row = call.row_at(position); row != no_row)
        call.indexes[table].index.records[row].touch(call.now(table));
      return;
    }
    const std::int64_t key = call.source.ids[position];
    const std::uint32_t own = ~static_cast<std::uint32_t>(position);
    for (std::uint32_t cell = KeyScratch::first_cell(table, key, size);; cell = cell + 1 == size ? 0 : cell + 1) {
      // Reading first spares the atomics where many positions have one key.
      std::uint32_t holder = *static_cast<volatile std::uint32_t*>(scratch.cells + cell);
      if (holder == 0) holder = atomicCAS(scratch.cells + cell, 0U, own);
      if (holder != 0 && (scratch.tables[~holder] != table || call.source.ids[~holder] != key)) continue;
      if (holder != 0 && holder < own) atomicMax(scratch.cells + cell, own);
      scratch.firsts[position] = cell;
      return;
    }
  });
}

inline constexpr int steps_to_list_distinct = 2;

/// Writes the first position of each of a table's listed keys, in order.
TBE_DETAIL_DEVICE DistinctKeys distinct_keys(const GridTeam& team, const KeyCall& call, int table) {
  const KeyScratch& scratch = call.scratch;
  const KeyTally& tally = scratch.tallies[table];
  const std::uint32_t start = tally.start;
  const std::uint32_t first = ~tally.from_end;
  const auto is_first = [&](std::uint32_t i) {
    return scratch.is_listed(first + i) && scratch.tables[first + i] == table &&
           first_with_key(scratch, first + i) == first + i;
  };
  const auto list = [&](std::uint32_t i, std::uint32_t rank) { scratch.distinct[start + rank] = first + i; };
  return {call, table, start, team.select(listed_span(tally), is_first, list)};
}

template <class Job>
struct JobLaunch {
  KeyCall keys;
  Job job;
  std::uint32_t number;
  bool is_last;  // It has a block for each table. The others have those that the tables share.
};

template <class Job>
TBE_DETAIL_KERNEL void __launch_bounds__(most_block_threads, 1)
    run_key_jobs(const TBE_DETAIL_IN_PLACE JobLaunch<Job> launch) {
  __shared__ BlockTeam::Shared shared;
  const KeyScratch& scratch = launch.keys.scratch;
  if (scratch.totals->stopped != 0) return;
  const auto tables = static_cast<unsigned>(launch.keys.source.tables().table_count);
  const auto ends_later = [&](unsigned t) {
    return scratch.tallies[t].first_block + scratch.tallies[t].blocks > blockIdx.x;
  };
  const unsigned table = launch.is_last ? blockIdx.x : warp_first_where(0, tables, ends_later);
  if (table == tables) return;
  if (!launch.keys.works_on(static_cast<int>(table))) {
    if (launch.is_last && threadIdx.x == 0) pass_over(launch.keys, static_cast<int>(table));
    return;
  }
  const KeyTally& tally = scratch.tallies[table];
  const BlockTeam block{shared};
  const GridTeam team(
      block, max(tally.blocks, 1U),
      {tally.blocks == 0 ? 0 : launch.number, launch.is_last, launch.is_last ? 0 : blockIdx.x - tally.first_block,
       scratch.results + std::size_t{table} * KeyScratch::results_of_a_job, scratch.selected + tally.first_block});
  launch.job(team, distinct_keys(team, launch.keys, static_cast<int>(table)));
}

template <class Call>
TBE_DETAIL_KERNEL void spread_rows(const TBE_DETAIL_IN_PLACE Call call) {
  if (call.scratch.totals->listed == 0) return;
  for_each_thread(call.source.size(), [&](std::int64_t position) {
    if (!call.scratch.is_listed(position)) return;
    const std::uint32_t first = first_with_key(call.scratch, position);
    if (first != position) call.set_row(position, call.row_at(first));
  });
}

/// Calls `body(seat)` for each seat that a plan is in. The whole warp calls it.
template <class Body>
TBE_DETAIL_DEVICE void for_each_taken(const Seat* seats, Body body) {
  static_assert(seat_count == warp_size);
  const Seat& own = seats[lane_index()];
  for (unsigned left = __ballot_sync(all_lanes, own.rows.size() + own.slots.size() != 0); left != 0; left &= left - 1)
    body(seats[first_lane(left)]);
}

template <std::uint8_t value, class Call>
TBE_DETAIL_KERNEL void pin_seated_rows(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_taken(call.seats, [&](const Seat& seat) {
    const PinRows pins{call.indexes, call.fills_caches ? seat.slots : seat.rows, value};
    for_each_thread(pins.rows.size(), [&](std::int64_t position) { pins(position); });
  });
}

/// Sets or clears the pins of all that a call must not evict.
template <std::uint8_t value, class Job, class Tuning>
Status pin_rows(const KeyJobCall<Job>& whole, const Queue<Tuning>& queue) {
  // Only the device knows how many rows are seated.
  if (whole.keys.seats != nullptr)
    TBE_DETAIL_TRY(queue.launch_warps(pin_seated_rows<value>, queue.resident_warps(), whole.keys));
  const auto pin = [&](const PinRows& pins) { return run(ForEachCall<PinRows>{pins.rows.size(), pins}, queue); };
  return for_each_pinned(whole, value, pin);
}

/// A small call has none, and so one launch for its jobs.
template <class Tuning>
std::uint32_t shared_blocks_for(std::int64_t positions, const Queue<Tuning>& queue) {
  if (positions <= Tuning::Admission::small_batch) return 0;
  const std::int64_t useful = min(positions, 2 * divide_up<std::int64_t>(positions, Tuning::Admission::keys_per_block));
  const std::int64_t most = min(2 * queue.multiprocessors, KeyScratch::most_shared_blocks);
  return static_cast<std::uint32_t>(min(useful, most));
}

template <class Job, class Tuning>
Status run_jobs(const KeyJobCall<Job>& whole, std::uint32_t shared_blocks, const Queue<Tuning>& queue) {
  constexpr std::int64_t positions_per_thread = 8;
  const KeyCall& call = whole.keys;
  int threads = most_block_threads;
  while (threads > warp_size && threads * positions_per_thread / 2 >= call.source.size()) threads /= 2;
  JobLaunch<Job> launch{call, whole.job, 0, false};
  const int steps = shared_blocks == 0 ? 0 : steps_to_list_distinct + Job::steps(call);
  for (; launch.number < static_cast<std::uint32_t>(steps); ++launch.number)
    TBE_DETAIL_TRY(queue.with_threads(threads).launch(run_key_jobs, shared_blocks, launch));
  launch.is_last = true;
  return queue.with_threads(threads).launch(run_key_jobs, call.source.tables().table_count, launch);
}

template <class Job, class Tuning>
Status run(const KeyJobCall<Job>& whole, const Queue<Tuning>& queue) {
  const KeyCall& call = whole.keys;
  const KeyScratch& scratch = call.scratch;
  const unsigned blocks = queue.blocks_for_threads(threads_for(call.source));
  const Matching matching{call, shared_blocks_for(call.source.size(), queue), Tuning::Admission::keys_per_block};
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(scratch.totals, 0, scratch.bytes_before(scratch.admitted), queue.stream)));
  TBE_DETAIL_TRY(queue.launch(list_keys, blocks, call));
  TBE_DETAIL_TRY(queue.launch(touch_and_match_keys, blocks, matching));
  TBE_DETAIL_TRY(pin_rows<1>(whole, queue));
  TBE_DETAIL_TRY(run_jobs(whole, matching.shared_blocks, queue));
  TBE_DETAIL_TRY(queue.launch(spread_rows, blocks, call));
  return pin_rows<0>(whole, queue);
}

template <class emb_t>
TBE_DETAIL_KERNEL void start_rows(const TBE_DETAIL_IN_PLACE NewRowsCall<emb_t> call) {
  const auto initialize = [](Span<emb_t> row, const Sampler& sampler, const RowRandom& bits) {
    write_initial_values(row, sampler, bits, lane_index(), warp_size);
  };
  for_each_warp(call.totals->admitted,
                [&](std::int64_t i) { start_row<emb_t>(call.tables, call.admitted[i], WarpLanes(), initialize); });
}

template <class emb_t, class Tuning>
Status run(const Layout& /*layout*/, const NewRowsCall<emb_t>& call, const Queue<Tuning>& queue) {
  // Most steps admit few keys, so there are no more warps than run at once.
  return queue.launch_warps(start_rows, min(call.most, queue.resident_warps()), call);
}

TBE_CUDA_NAMESPACE_END
