// The stage from rows to the slots of caches, and the copies that keep a cache and the host in step.
#pragma once

#include "../base/exceptions.hpp"
#include "resolve.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

inline std::size_t slots_bytes(std::int64_t ids, bool wide, bool filled) {
  return bytes_for<SlotArrays>(SlotsHeader{nullptr, within_limit(ids), wide, filled});
}

/// The scratch of a fill, and room for its slots.
struct WarmScratch {
  FillScratch fill;
  Span<std::byte> slots;

  WarmScratch(Arena& arena, const Layout& layout, std::int64_t ids)
      : fill(arena, layout.table_count(), ids), slots(arena.take_bytes(slots_bytes(ids, true, true))) {}
};

/// What a fill writes to and works with.
struct Filling {
  CacheSlots& slots;
  Span<std::byte> scratch;
  Listing<CacheSlots> pinned;
};

inline constexpr Range all_rows{0, limits::rows};

/// Consecutive stored rows of one table. Those that it lacks are ignored.
struct StoredRange {
  int table;
  Range rows;
};

inline StoredRange rows_from(TableRow first, std::int64_t count) {
  const auto clamp = [](std::int64_t row) { return min(max<std::int64_t>(row, 0), limits::rows); };
  return {first.table, {clamp(first.row), clamp(clamp(first.row) + clamp(count))}};
}

template <class Device>
bool uses_caches(const BoundTables& tables) {
  return has_caches<Device> && tables.list.has_caches();
}

template <class Device, class Call>
Status run_caches([[maybe_unused]] const Device& device, [[maybe_unused]] const Call& call) {
  if constexpr (has_caches<Device>) {
    return device.run(call);
  } else {
    return {};
  }
}

/// Checks that `slots` have room for the ids, and lays them out. They count as written once `header` is theirs.
template <class Device>
Status open_slots(const KeySource& source, CacheSlots& slots, SlotsHeader& header, SlotArrays& arrays) {
  header = {source.tables().tables, source.size(), source.ids.is_64_bit(), header.filled};
  Arena arena = arena_on<Device>(Access::storage(slots));
  arrays = SlotArrays(arena, header);
  header.slots = arrays.slots;
  return arena.check("slots' storage");
}

namespace stages {

/// Makes a batch go through the caches, if its tables have any.
inline Status take_slots(const BoundTables& tables, const CacheSlots* slots, ResolvedBatch& batch) {
  if (!tables.list.has_caches()) return {};
  const SlotsHeader header = slots == nullptr ? SlotsHeader{} : Access::contents(*slots);
  if (header.tables != tables.list.tables || header.ids != batch.capacity.indices ||
      header.wide != batch.ids.is_64_bit())
    return invalid(
        "these tables have caches, so Batch::slots must be what ops::find_slots or ops::fill_cache wrote for the "
        "batch");
  batch.slots = header.slots;
  return {};
}

/// It changes no cache. Only a server counts these hits and misses, since a trainer counts them when it fills.
template <class Device>
Status find_slots(const BoundTables& tables, const KeySource& rows, CacheSlots& slots, const Device& device) {
  if (!uses_caches<Device>(tables)) return {};
  SlotsHeader header;
  SlotArrays arrays;
  TBE_DETAIL_TRY(open_slots<Device>(rows, slots, header, arrays));
  TBE_DETAIL_TRY(run_caches(device, FindSlotsCall{{nullptr, rows, arrays.slots}, tables.quantized}));
  Access::contents(slots) = header;
  return {};
}

/// The ids of a batch count as hits and misses, and those of a list do not.
template <class Device>
Status fill_cache(const BoundTables& tables, const KeySource& rows, const Filling& filling, const Device& device) {
  if (!uses_caches<Device>(tables)) return {};
  SlotsHeader header{nullptr, 0, false, true};
  SlotArrays arrays;
  TBE_DETAIL_TRY(open_slots<Device>(rows, filling.slots, header, arrays));
  for (std::size_t index = 0; index < filling.pinned.size(); ++index) {
    const CacheSlots pinned = filling.pinned[index];
    if (Access::contents(pinned).tables != header.tables || !Access::contents(pinned).filled)
      return invalid("pinned slots {} are not those of another fill_cache on these tables", index);
  }
  Arena arena = arena_on<Device>(filling.scratch);
  const FillScratch scratch(arena, tables.layout.table_count(), rows.size());
  TBE_DETAIL_TRY(arena.check("scratch"));
  const FindSlotsCall find{{tables.caches.indexes, rows, arrays.slots}, !rows.is_list()};
  TBE_DETAIL_TRY(run_caches(device, FillCacheCall{find, arrays, scratch, filling.pinned, tables.seats}));
  Access::contents(filling.slots) = header;
  return {};
}

/// A fill whose slots nobody needs. The scratch is a WarmScratch.
template <class Device>
Status warm_cache(const BoundTables& tables, const KeySource& rows, Span<std::byte> scratch, Listing<CacheSlots> pinned,
                  const Device& device) {
  if (!uses_caches<Device>(tables) || rows.size() == 0) return {};
  Arena arena = arena_on<Device>(scratch);
  CacheSlots slots(WarmScratch(arena, tables.layout, rows.size()).slots);
  TBE_DETAIL_TRY(arena.check("scratch"));
  return fill_cache(tables, rows, {slots, scratch, pinned}, device);
}

/// Flushes or reloads some rows. It does nothing for a table without a cache.
template <class Device>
Status sync_cache(const BoundTables& tables, StoredRange some, SyncCacheCall::Way way, const Device& device) {
  // Only a step makes a slot dirty.
  if (!uses_caches<Device>(tables) || (way == SyncCacheCall::Way::flush && tables.quantized)) return {};
  const std::int64_t slots = slot_count(tables.layout.table(some.table), limits::rows);
  if (slots == 0 || some.rows.size() <= 0) return {};
  return run_caches(device, SyncCacheCall{tables.list.tables + some.table, some.rows, slots, way});
}

template <class Device>
Status sync_caches(const BoundTables& tables, SyncCacheCall::Way way, const Device& device) {
  TBE_DETAIL_TRY(tables.check());
  for (int table = 0; uses_caches<Device>(tables) && table < tables.layout.table_count(); ++table)
    TBE_DETAIL_TRY(sync_cache(tables, {table, all_rows}, way, device));
  return {};
}

/// Runs a write that may change some rows on the host, or part of each, as if they had no cache.
template <class Device, class Write>
Status write_on_host(const BoundTables& tables, StoredRange some, const Device& device, const Write& write) {
  wait_for_save(tables);
  TBE_DETAIL_TRY(sync_cache(tables, some, SyncCacheCall::Way::flush, device));
  const Status written = without_throwing(write);
  const Status reloaded = sync_cache(tables, some, SyncCacheCall::Way::reload, device);
  return written.ok() ? reloaded : written;
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
