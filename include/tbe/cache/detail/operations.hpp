// What the operations on caches and the owners share: sizes, checks, and the calls.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../../keys/detail/operations.hpp"
#include "calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class emb_t>
bool has_caches(const TableSet<emb_t>& tables) {
  return Access::contents(tables).list.has_caches();
}

inline std::int64_t within_limit(std::int64_t ids) { return min(max<std::int64_t>(ids, 0), limits::indices); }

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

/// Checks that `slots` have room for the ids, and lays them out. They count as written once `header` is theirs.
template <class Device, class emb_t>
Status open_slots(const TableSet<emb_t>& tables, const KeySource& source, CacheSlots& slots, SlotsHeader& header,
                  SlotArrays& arrays) {
  Access::contents(slots) = {};
  header = {Access::contents(tables).list.tables, source.size(), source.ids.is_64_bit(), header.filled};
  Arena arena = arena_on<Device>(Access::storage(slots));
  arrays = SlotArrays(arena, header);
  header.slots = arrays.slots;
  return arena.check("slots' storage");
}

template <class emb_t, class Device>
Status find_slots([[maybe_unused]] const TableSet<emb_t>& tables, [[maybe_unused]] const KeySource& source,
                  [[maybe_unused]] CacheSlots& slots, [[maybe_unused]] bool counts,
                  [[maybe_unused]] const Device& device) {
  if constexpr (may_cache<Device>) {
    if (!has_caches(tables)) return {};
    SlotsHeader header;
    SlotArrays arrays;
    TBE_DETAIL_TRY(open_slots<Device>(tables, source, slots, header, arrays));
    TBE_DETAIL_TRY(device.run(FindSlotsCall{{nullptr, source, arrays.slots}, counts}));
    Access::contents(slots) = header;
  }
  return {};
}

/// What a fill writes to and works with.
struct Filling {
  CacheSlots& slots;
  Span<std::byte> scratch;
  Span<const CacheSlots> pinned;
};

/// The ids of a batch count as hits and misses, and those of a list do not.
template <class emb_t, class Device>
Status fill_cache([[maybe_unused]] const TableSet<emb_t>& tables, [[maybe_unused]] const KeySource& source,
                  [[maybe_unused]] const Filling& filling, [[maybe_unused]] const Device& device) {
  if constexpr (may_cache<Device>) {
    if (!has_caches(tables)) return {};
    SlotsHeader header{nullptr, 0, false, true};
    SlotArrays arrays;
    TBE_DETAIL_TRY(open_slots<Device>(tables, source, filling.slots, header, arrays));
    for (std::size_t index = 0; index < filling.pinned.size(); ++index) {
      const SlotsHeader& pinned = Access::contents(filling.pinned[index]);
      if (pinned.tables != header.tables || !pinned.filled)
        return invalid("pinned slots {} are not those of another fill_cache on these tables", index);
    }
    Arena arena = arena_on<Device>(filling.scratch);
    const FillScratch scratch(arena, tables.layout().table_count(), source.size());
    TBE_DETAIL_TRY(arena.check("scratch"));
    const FindSlotsCall find{{Access::contents(tables).caches.indexes, source, arrays.slots}, !source.is_list()};
    TBE_DETAIL_TRY(device.run(FillCacheCall{find, arrays, scratch, filling.pinned}));
    Access::contents(filling.slots) = header;
  }
  return {};
}

/// A fill whose slots nobody needs. The scratch is a WarmScratch.
template <class emb_t, class Device>
Status warm_cache(const TableSet<emb_t>& tables, const KeySource& source, Span<std::byte> scratch,
                  Span<const CacheSlots> pinned, const Device& device) {
  if (!has_caches(tables) || source.size() == 0) return {};
  Arena arena = arena_on<Device>(scratch);
  CacheSlots slots(WarmScratch(arena, tables.layout(), source.size()).slots);
  TBE_DETAIL_TRY(arena.check("scratch"));
  return fill_cache(tables, source, {slots, scratch, pinned}, device);
}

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

/// Flushes or reloads some rows. It does nothing for a table without a cache.
template <class emb_t, class Device>
Status sync_cache([[maybe_unused]] const TableSet<emb_t>& tables, [[maybe_unused]] StoredRange some,
                  [[maybe_unused]] SyncCacheCall::Way way, [[maybe_unused]] const Device& device) {
  if constexpr (may_cache<Device>) {
    const std::int64_t slots = slot_count(tables.layout().table(some.table), limits::rows);
    // Only a step makes a slot dirty.
    const bool needless = way == SyncCacheCall::Way::flush && std::is_same_v<emb_t, Quantized>;
    if (has_caches(tables) && slots != 0 && some.rows.size() > 0 && !needless)
      return device.run(SyncCacheCall{Access::contents(tables).list.tables + some.table, some.rows, slots, way});
  }
  return {};
}

template <class emb_t, class Device>
Status sync_caches(const TableSet<emb_t>& tables, SyncCacheCall::Way way, const Device& device) {
  for (int table = 0; has_caches(tables) && table < tables.layout().table_count(); ++table)
    TBE_DETAIL_TRY(sync_cache(tables, {table, all_rows}, way, device));
  return {};
}

/// Returns `write()`, which may change some rows on the host, or part of each, as if they had no cache.
template <class emb_t, class Device, class Write>
Status write_on_host(const TableSet<emb_t>& tables, StoredRange some, const Device& device, const Write& write) {
  TBE_DETAIL_TRY(sync_cache(tables, some, SyncCacheCall::Way::flush, device));
  const Status written = write();
  const Status reloaded = sync_cache(tables, some, SyncCacheCall::Way::reload, device);
  return written.ok() ? reloaded : written;
}

struct ReadCounts {
  const TableInfo* table;
  CacheCounts* counts;

  TBE_HOST_DEVICE void operator()(std::int64_t /*only*/) const {
    *counts = table->cache == nullptr ? CacheCounts{} : *table->cache->counts;
  }
};

}  // namespace detail
TBE_NAMESPACE_END
