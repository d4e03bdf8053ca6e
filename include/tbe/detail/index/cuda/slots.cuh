// Finds the slots of a batch, and fills the caches for it. The choice of slots is the admission of keyed tables.
#pragma once

#include "kernels.cuh"
#include "transfers.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What one id asks of the caches.
struct WantedRow {
  int table = -1;             // -1 unless the id names a row of a cached table.
  std::int64_t row = no_row;  // That stored row, or else what stands for the id among the slots.
};

TBE_DETAIL_DEVICE WantedRow wanted_row(const KeySource& source, std::int64_t position) {
  const int number = source.table_at(position);
  if (number < 0) return {};
  const TableInfo& table = source.tables().tables[number];
  std::int64_t id = source.ids[position];
  if (table.cache == nullptr) return {-1, id};
  // A list names keys, where a batch has their rows already.
  if (source.is_list() && table.keys != nullptr) id = row_or_none(table.keys->index.find(id));
  const Resolved found = table.resolver.resolve(id);
  if (found.present) return {number, found.row};
  if (found.bad) return {-1, no_slot};
  return {-1, table.resolver.ids.is_padding(id) ? std::int64_t{table.cache->index.capacity} : no_row};
}

/// The whole warp counts its ids. `is_new` marks the first id of a row that was refused.
TBE_DETAIL_DEVICE void count_ids(const FindSlotsCall& call, const WantedRow& wanted, bool has_slot, bool is_new) {
  const unsigned hits = __ballot_sync(all_lanes, has_slot);
  const unsigned refused = __ballot_sync(all_lanes, is_new);
  for_each_table_in_warp(call.counts || is_new ? wanted.table : -1, [&](int table, unsigned lanes) {
    if (lane_index() != 0) return;
    CacheCounts& counts = *call.ids.source.tables().tables[table].cache->counts;
    add_to_count(counts.refused, __popc(lanes & refused));
    if (!call.counts) return;
    add_to_count(counts.hits, __popc(lanes & hits));
    add_to_count(counts.misses, __popc(lanes & ~hits));
  });
}

template <class Call>
TBE_DETAIL_KERNEL void find_slots(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_lane(call.ids.source.size(), [&](std::int64_t position, bool exists) {
    const WantedRow wanted = exists ? wanted_row(call.ids.source, position) : WantedRow{};
    const std::int64_t slot =
        wanted.table < 0 ? no_row : row_or_none(slot_of(call.ids.source.tables().tables[wanted.table], wanted.row));
    if (exists) call.ids.set_row(position, wanted.table < 0 ? wanted.row : slot < 0 ? no_slot : slot);
    count_ids(call, wanted, slot >= 0, false);
  });
}

template <class Tuning>
Status run(const FindSlotsCall& call, const Queue<Tuning>& queue) {
  return queue.launch_threads(find_slots, call.ids.source.size(), call);
}

/// A list names rows that the caller chose, so one that does not exist is a fault. A batch leaves that to its lookup.
TBE_DETAIL_DEVICE void check_listed_row(const FillCacheCall& call, std::int64_t entry) {
  const KeySource& source = call.ids.source;
  const int table = source.table_at(entry);
  if (table < 0) return refuse(source.table_fault(entry), source.tables(), call.scratch.faults);
  const TableInfo& info = source.tables().tables[table];
  const std::int64_t row = source.ids[entry];
  if (info.keys == nullptr && info.resolver.ids.resolve(row).bad)
    refuse(row_fault(Code::bad_row, {table, row, entry}, info.rows()), source.tables(), call.scratch.faults);
}

template <class Call>
TBE_DETAIL_KERNEL void list_wanted_rows(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_thread(call.ids.source.size(), [&](std::int64_t position) {
    if (call.ids.source.is_list()) check_listed_row(call, position);
    const WantedRow wanted = wanted_row(call.ids.source, position);
    // The index takes `no_row` of any table for no key.
    call.result.tables[position] = max(wanted.table, 0);
    call.scratch.rows[position] = wanted.table < 0 ? no_row : wanted.row;
  });
}

/// Whether the set had a row. With `adds` it has it afterwards.
TBE_DETAIL_DEVICE bool holds_row(const RowsOnHost& set, const WantedRow& wanted, bool adds) {
  const std::uint64_t name = RowsOnHost::name_of(wanted.table, wanted.row);
  for (std::uint32_t cell = set.first_cell(name);; cell = set.after(cell)) {
    std::uint64_t holder = *static_cast<volatile std::uint64_t*>(set.cells + cell);
    if (holder == 0 && adds) holder = atomicCAS(reinterpret_cast<unsigned long long*>(set.cells + cell), 0ULL, name);
    if (holder == 0 || holder == name) return holder == name;
  }
}

struct Withholding : FillCacheCall {
  RowsOnHost earlier;
};

/// Asks for no slot for a row that an earlier batch has yet to update on the host.
TBE_DETAIL_DEVICE void withhold(const FillCacheCall& call, const RowsOnHost& earlier) {
  if (*earlier.any == 0) return;
  for_each_thread(call.ids.source.size(), [&](std::int64_t position) {
    const WantedRow wanted{call.result.tables[position], call.scratch.rows[position]};
    if (wanted.row != no_row && holds_row(earlier, wanted, false) &&
        call.ids.indexes[wanted.table].index.find(wanted.row) == KeyIndex::none)
      call.scratch.rows[position] = no_row;
  });
}

template <class Job>
TBE_DETAIL_KERNEL void withhold_rows(const TBE_DETAIL_IN_PLACE Job job) {
  withhold(job, job.earlier);
}

template <class Call>
TBE_DETAIL_KERNEL void withhold_seated_rows(const TBE_DETAIL_IN_PLACE Call call) {
  for_each_taken(call.seats, [&](const Seat& seat) { withhold(call, seat.on_host); });
}

/// Writes the slots that the index has given, and notes the rows that stay on the host.
template <class Call>
TBE_DETAIL_KERNEL void settle_slots(const TBE_DETAIL_IN_PLACE Call call) {
  if (call.scratch.keys.totals->stopped != 0) return;
  for_each_lane(call.ids.source.size(), [&](std::int64_t position, bool exists) {
    const WantedRow wanted = exists ? wanted_row(call.ids.source, position) : WantedRow{};
    const std::int64_t slot = wanted.table < 0 ? no_row : call.scratch.found[position];
    const bool is_new = wanted.table >= 0 && slot < 0 && !holds_row(call.result.on_host, wanted, true);
    if (is_new) *call.result.on_host.any = 1;
    if (exists) {
      call.ids.set_row(position, wanted.table < 0 ? wanted.row : slot < 0 ? no_slot : slot);
      call.result.tables[position] = wanted.table;
    }
    count_ids(call, wanted, slot >= 0, is_new);
  });
}

/// Has the index give slots to the rows that have been listed.
template <class Tuning>
Status admit_rows(const FillCacheCall& call, const Queue<Tuning>& queue) {
  const TableList& tables = call.ids.source.tables();
  const auto pinned_slots = [&](std::size_t index) { return pinned_by(call.pinned[index], tables); };
  const KeySource rows = KeySource::of(tables, call.result.tables, {call.scratch.rows, call.ids.source.size()});
  const FindKeysCall find{call.ids.indexes, rows, call.scratch.found};
  KeyCall keys{find, call.scratch.keys, KeyPurpose::prefetch, false, call.scratch.faults};
  keys.seats = call.seats;
  keys.fills_caches = true;
  return run(AdmitKeysCall<ScoreByEviction>{keys, {}, {call.pinned.size(), pinned_slots}}, queue);
}

template <class Tuning>
Status run(const FillCacheCall& call, const Queue<Tuning>& queue) {
  const unsigned blocks = queue.blocks_for_threads(call.ids.source.size());
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(call.result.on_host.any, 0, call.result.on_host.bytes(), queue.stream)));
  if (call.ids.source.size() == 0) return {};
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(call.scratch.faults, 0, 2 * sizeof(FaultRecord), queue.stream)));
  TBE_DETAIL_TRY(queue.launch(list_wanted_rows, blocks, call));
  // Only a step changes a row on one side alone.
  const bool trains = call.ids.source.tables().step != nullptr;
  if (trains && call.seats != nullptr) TBE_DETAIL_TRY(queue.launch(withhold_seated_rows, blocks, call));
  for (std::size_t index = 0; trains && index < call.pinned.size(); ++index)
    TBE_DETAIL_TRY(queue.launch(withhold_rows, blocks, Withholding{call, arrays_of(call.pinned[index]).on_host}));
  TBE_DETAIL_TRY(admit_rows(call, queue));
  TBE_DETAIL_TRY(queue.launch(settle_slots, blocks, call));
  return launch_moves(exchange_rows<Tuning::Cache::chunks_in_flight>, call.ids.source.size(), call, queue);
}

TBE_CUDA_NAMESPACE_END
