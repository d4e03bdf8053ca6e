// Moves rows, with their optimizer state, between the host and their slots.
//
// Each lane of a warp brings one move. The warp then copies all their rows as one list of chunks, so neighbouring lanes
// touch neighbouring bytes of the host whatever the width, and each byte crosses the bus once.
#pragma once

#include "../../cuda/in_place.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What a slot gives back to the host, and what it then takes from there. Either may be `KeyIndex::none`.
struct SlotMove {
  std::uint32_t slot = 0;
  std::uint32_t written = KeyIndex::none;
  std::uint32_t loaded = KeyIndex::none;
};

/// The weights of a table, or one array of its state, on both sides.
struct MovedArray {
  std::byte* host;
  std::byte* slots;
  std::uint64_t stride;
  unsigned row_bytes;
};

/// Makes the moves of a stretch of the warp's lanes.
template <class Unit, int in_flight>
TBE_DETAIL_DEVICE void move_units(const MovedArray& array, const SlotMove& own, Range lanes) {
  const unsigned per_row = array.row_bytes / sizeof(Unit);
  const unsigned units = static_cast<unsigned>(lanes.size()) * per_row;
#pragma unroll 1
  for (unsigned done = 0; done < units; done += in_flight * warp_size) {
    Unit arrived[in_flight];
    Unit* in_slot[in_flight];
    // Every load from the host is on its way before the first is waited for.
    unrolled<in_flight>([&](int i) {
      const unsigned unit = done + i * warp_size + lane_index();
      const auto lane = static_cast<int>(lanes.begin + min(unit, units - 1) / per_row);
      const auto at = [&](std::byte* first, std::uint32_t row) {
        row = __shfl_sync(all_lanes, row, lane);
        const bool exists = unit < units && row != KeyIndex::none;
        return exists ? reinterpret_cast<Unit*>(first + row * array.stride) + unit % per_row : nullptr;
      };
      Unit* slot = at(array.slots, own.slot);
      const Unit* loaded = at(array.host, own.loaded);
      Unit* written = at(array.host, own.written);
      if (loaded != nullptr) arrived[i] = *loaded;
      if (written != nullptr) *written = *slot;
      in_slot[i] = loaded != nullptr ? slot : nullptr;
    });
    unrolled<in_flight>([&](int i) {
      if (in_slot[i] != nullptr) *in_slot[i] = arrived[i];
    });
  }
}

/// The whole warp makes the moves of a stretch of its lanes, which are all in one table. Their slots end clean.
template <int in_flight>
TBE_DETAIL_DEVICE void move_rows(const TableInfo& table, const SlotMove& own, Range lanes) {
  const TableCache& cache = *table.cache;
#pragma unroll 1
  for (int part = -1; part < limits::state_slots; ++part) {
    MovedArray array{table.data, cache.slots->data, table.stride, static_cast<unsigned>(table.row_bytes)};
    if (part >= 0) {
      const auto bytes = static_cast<unsigned>(table.resets[part].floats * sizeof(float));
      array = {reinterpret_cast<std::byte*>(table.state[part]), reinterpret_cast<std::byte*>(cache.slots->state[part]),
               bytes, bytes};
    }
    with_widest_unit(address_bits(array.host) | address_bits(array.slots) | array.stride | array.row_bytes,
                     [&](auto unit) { move_units<decltype(unit), in_flight>(array, own, lanes); });
  }
  const bool wrote = lane_index() >= lanes.begin && lane_index() < lanes.end && own.written != KeyIndex::none;
  const unsigned writers = __ballot_sync(all_lanes, wrote);
  if (writers == 0) return;
  // A flush on another stream must not find a slot clean before the host has its row.
  __threadfence_system();
  __syncwarp();
  if (wrote) cache.dirty[own.slot] = 0;
  if (lane_index() == 0) add_to_count(cache.counts->write_backs, __popc(writers));
}

/// Writes back what the admitted rows have evicted, if it is dirty, and loads them.
template <int in_flight>
TBE_DETAIL_KERNEL void exchange_rows(const TBE_DETAIL_IN_PLACE FillCacheCall call) {
  const TableInfo* tables = call.ids.source.tables().tables;
  for_each_lane(call.scratch.keys.totals->admitted, [&](std::int64_t item, bool exists) {
    const Admitted own = exists ? call.scratch.keys.admitted[item] : Admitted{-1, 0, no_row, no_row};
    const bool dirty = exists && tables[own.table].cache->dirty[own.row] != 0;
    const SlotMove move{own.row, dirty ? static_cast<std::uint32_t>(own.evicted) : KeyIndex::none,
                        static_cast<std::uint32_t>(own.key)};
    // A table's admitted rows are consecutive.
    for_each_table_in_warp(own.table, [&](int table, unsigned lanes) {
      const int first = first_lane(lanes);
      move_rows<in_flight>(tables[table], move, {first, first + __popc(lanes)});
      if (lane_index() != 0) return;
      CacheCounts& counts = *tables[table].cache->counts;
      add_to_count(counts.loads, __popc(lanes));
      if (!call.counts) return;
      // Each id with a slot has been counted as a hit, but the first of each of these rows was none.
      add_to_count(counts.hits, -__popc(lanes));
      add_to_count(counts.misses, __popc(lanes));
    });
  });
}

/// It looks for each of the rows, or at each of the slots, whichever are fewer.
template <int in_flight>
TBE_DETAIL_KERNEL void sync_rows(const SyncCacheCall call) {
  const TableInfo& table = *call.table;
  if (table.cache == nullptr) return;
  const KeyIndex index = table.cache->index;
  const bool by_row = call.rows.size() < index.capacity;
  for_each_lane(by_row ? call.rows.size() : index.capacity, [&](std::int64_t item, bool exists) {
    SlotMove move;
    std::uint32_t slot = KeyIndex::none;
    if (exists) slot = by_row ? index.find(call.rows.begin + item) : static_cast<std::uint32_t>(item);
    const std::int64_t row = slot == KeyIndex::none ? no_row : index.key_of(slot);
    if (row != no_row && row >= call.rows.begin && row < call.rows.end) {
      move.slot = slot;
      const bool reloads = call.way == SyncCacheCall::Way::reload;
      if (reloads) move.loaded = static_cast<std::uint32_t>(row);
      if (!reloads && table.cache->dirty[slot] != 0) move.written = static_cast<std::uint32_t>(row);
    }
    if (__any_sync(all_lanes, (move.loaded & move.written) != KeyIndex::none))
      move_rows<in_flight>(table, move, {0, warp_size});
  });
}

/// A few warps fill the bus, and leave the multiprocessors to the step that runs beside them.
template <class Call, class Tuning>
Status launch_moves(void (*kernel)(Call), std::int64_t moves, const Call& call, const Queue<Tuning>& queue) {
  using Own = typename Tuning::Cache;
  const std::int64_t most = divide_up<std::int64_t>(queue.multiprocessors, Own::multiprocessor_share) * Own::warps;
  return queue.with(Own{}).launch_warps(kernel, min(divide_up<std::int64_t>(moves, warp_size), most), call);
}

template <class Tuning>
Status run(const SyncCacheCall& call, const Queue<Tuning>& queue) {
  return launch_moves(sync_rows<Tuning::Cache::chunks_in_flight>, min(call.rows.size(), call.most_slots), call, queue);
}

TBE_CUDA_NAMESPACE_END
