// Keys on CUDA. A thread finds one key, and a block runs one table's job, so no launch depends on the number of tables.
#pragma once

#include "../../cuda/in_place.cuh"
#include "../../kernels/initial_values.hpp"
#include "../jobs.hpp"
#include "block_team.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Whether this thread's share of the offsets, the lengths, the table numbers and the plain ids is good.
TBE_DETAIL_DEVICE bool check_source(const FindKeysCall& call, bool reports) {
  const KeySource& source = call.source;
  bool good = !source.has_sequences || check_lengths(source.lookup, nullptr);
  if (source.lookup.bounds == Bounds::trust) return good;
  Findings findings;
  for_each_thread(source.lookup.bags.count, [&](std::int32_t bag) { findings.positions_of(source.lookup, bag); });
  for_each_thread(source.lookup.bounds == Bounds::fail ? source.size() : 0, [&](std::int64_t position) {
    const int table = source.table_at(position);
    if (source.is_list()) {
      good = good && table >= 0;
      if (table < 0 && reports) refuse(source.table_fault(position), source.tables(), nullptr);
    } else if (table >= 0 && !call.indexes[table].has_index()) {
      findings.note(source.tables().tables[table].resolver.ids.resolve(source.ids[position]), position);
    }
  });
  if (TBE_DETAIL_LIKELY(!findings.any())) return good;
  if (reports)
    refuse(source.ids.is_64_bit() ? findings.first(source.typed<std::int64_t>())
                                  : findings.first(source.typed<std::int32_t>()),
           source.tables(), nullptr);
  return false;
}

TBE_DETAIL_DEVICE std::int64_t find_row(const FindKeysCall& call, int table, std::int64_t id) {
  const KeyTable& keys = call.indexes[table];
  return keys.has_index() ? row_or_none(keys.index.find(id)) : id;
}

template <class Call>
TBE_DETAIL_KERNEL void find_keys(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_thread(call.source.size(), [&](std::int64_t position) {
    const int table = call.source.table_at(position);
    call.set_row(position, table < 0 ? no_row : find_row(call, table, call.source.ids[position]));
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
  using Call = Dependent<FindKeysCall, Tuning>;
  return queue.launch(call.rows == nullptr ? check_keys<Call> : find_keys<Call>,
                      queue.blocks_for_threads(threads_for(call.source)), call);
}

/// Counts a warp's listed positions, with one thread for each of their tables.
TBE_DETAIL_DEVICE void tally_listed(const KeyScratch& scratch, unsigned lanes, int table,
                                    std::uint32_t first_position) {
  while (lanes != 0) {
    const int leader = __ffs(static_cast<int>(lanes)) - 1;
    const unsigned same = lanes & __ballot_sync(all_lanes, table == __shfl_sync(all_lanes, table, leader));
    if (lane_index() == leader) {
      KeyTally& tally = scratch.tallies[table];
      atomicAdd(&tally.listed, static_cast<unsigned>(__popc(same)));
      atomicMax(&tally.from_end, ~(first_position + static_cast<unsigned>(leader)));
      atomicMax(&tally.last, first_position + static_cast<unsigned>(31 - __clz(static_cast<int>(same))));
    }
    lanes &= ~same;
  }
}

/// Checks and finds, lists what the job is about, and clears the cells. It changes no index.
template <class Call>
TBE_DETAIL_KERNEL void list_keys(const TBE_DETAIL_IN_PLACE Call call) {
  const KeyScratch& scratch = call.scratch;
  const FaultRecord* prior = call.prior_faults;
  const bool forbidden =
      thread_index() == 0 &&
      (call.is_skipped() || (prior != nullptr && (prior[0].fault.code != Code::ok || prior[1].fault.code != Code::ok)));
  if (!check_source(call, call.reports_faults) || forbidden) scratch.totals->stopped = 1;
  for_each_warp({0, divide_up<std::int64_t>(call.source.size(), warp_size)}, [&](std::int64_t word) {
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
    tally_listed(scratch, lanes, table, static_cast<std::uint32_t>(word * warp_size));
  });
}

/// A cell holds the complement of a position, so that the greatest is the first. Its key never changes.
TBE_DETAIL_DEVICE std::uint32_t first_with_key(const KeyScratch& scratch, std::int64_t position) {
  return ~scratch.cells[scratch.firsts[position]];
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

/// Writes the first position of each of a table's listed keys, in order. A thread takes a word of the listed bits.
TBE_DETAIL_DEVICE DistinctKeys distinct_keys(const BlockTeam& team, const KeyCall& call, int table) {
  const KeyScratch& scratch = call.scratch;
  const KeyTally tally = scratch.tallies[table];
  if (tally.listed == 0) return {call, table, 0, 0};
  DistinctKeys keys{call, table, team.claim(&scratch.totals->listed, tally.listed), 0};
  const auto lowest = [](std::uint32_t bits) { return static_cast<unsigned>(__ffs(static_cast<int>(bits)) - 1); };
  for (std::uint32_t first = ~tally.from_end / warp_size; first <= tally.last / warp_size; first += blockDim.x) {
    const std::uint32_t word = first + threadIdx.x;
    std::uint32_t kept = 0;
    for (std::uint32_t bits = word <= tally.last / warp_size ? scratch.listed[word] : 0; bits != 0; bits &= bits - 1) {
      const std::uint32_t position = word * warp_size + lowest(bits);
      if (scratch.tables[position] == table && first_with_key(scratch, position) == position) kept |= bits & (0 - bits);
    }
    const SumSoFar<std::uint32_t> rank = team.running_sum(static_cast<unsigned>(__popc(kept)));
    for (std::uint32_t* next = scratch.distinct + keys.start + keys.count + rank.before; kept != 0; kept &= kept - 1)
      *next++ = word * warp_size + lowest(kept);
    keys.count += rank.total;
  }
  team.sync();
  return keys;
}

template <class Job>
TBE_DETAIL_KERNEL void __launch_bounds__(BlockTeam::most_threads, 1)
    run_key_jobs(const TBE_DETAIL_IN_PLACE KeyJobCall<Job> call) {
  __shared__ std::uint32_t scores[most_samples];
  __shared__ std::uint32_t warp_values[warp_size];
  const auto table = static_cast<int>(blockIdx.x);
  if (call.keys.scratch.totals->stopped != 0 || !call.keys.works_on(table)) return;
  const BlockTeam team{scores, warp_values};
  call.job(team, distinct_keys(team, call.keys, table));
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

template <class Body>
TBE_DETAIL_KERNEL void call_for_each(const TBE_DETAIL_IN_PLACE ForEachCall<Body> call) {
  for_each_thread(call.count, [&](std::int64_t i) { call.body(i); });
}

template <class Body, class Tuning>
Status run(const ForEachCall<Body>& call, const Queue<Tuning>& queue) {
  return queue.launch(call_for_each<Body>, queue.blocks_for_threads(call.count), call);
}

template <class Job, class Tuning>
Status run(const KeyJobCall<Job>& whole, const Queue<Tuning>& queue) {
  using Call = Dependent<KeyCall, Tuning>;
  constexpr std::int64_t positions_per_team_thread = 32;
  const KeyCall& call = whole.keys;
  const unsigned blocks = queue.blocks_for_threads(threads_for(call.source));
  const std::int64_t team_threads = round_up<std::int64_t>(call.source.size() / positions_per_team_thread + 1, 64);
  const auto pin = [&](const PinRows& pins) { return run(ForEachCall<PinRows>{pins.rows.size(), pins}, queue); };
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(call.scratch.totals, 0, call.scratch.zeroed_bytes(), queue.stream)));
  TBE_DETAIL_TRY(queue.launch(list_keys<Call>, blocks, call));
  TBE_DETAIL_TRY(queue.launch(touch_and_match_keys<Call>, blocks, call));
  TBE_DETAIL_TRY(for_each_pinned(whole, 1, pin));
  TBE_DETAIL_TRY(queue.launch(run_key_jobs<Job>, static_cast<unsigned>(call.source.tables().table_count), whole,
                              static_cast<int>(min<std::int64_t>(team_threads, BlockTeam::most_threads))));
  TBE_DETAIL_TRY(queue.launch(spread_rows<Call>, blocks, call));
  return for_each_pinned(whole, 0, pin);
}

template <class emb_t>
TBE_DETAIL_KERNEL void start_rows(const TBE_DETAIL_IN_PLACE NewRowsCall<emb_t> call) {
  for_each_warp({0, call.totals->admitted}, [&](std::int64_t i) {
    start_row<emb_t>(call.tables, call.admitted[i], WarpLanes(),
                     [](Span<emb_t> row, const Sampler& sampler, const RowRandom& bits) {
                       write_initial_values(row, sampler, bits, lane_index(), warp_size);
                     });
  });
}

template <class emb_t, class Tuning>
Status run(const Layout& /*layout*/, const NewRowsCall<emb_t>& call, const Queue<Tuning>& queue) {
  // Most steps admit few keys, so there are no more warps than run at once.
  return queue.launch(start_rows<emb_t>, queue.blocks_for_warps(min(call.most, queue.resident_warps())), call);
}

TBE_CUDA_NAMESPACE_END
