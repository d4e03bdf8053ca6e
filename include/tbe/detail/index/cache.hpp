// A table's cache as kernels see it, and what the operations on caches hand to their device.
//
// The slots of a cache are the rows of a small table of their own, and its index is that of a keyed table, whose keys
// are the rows on the host. A row in a slot is newer than its copy on the host if the slot is *dirty*.
//
// A batch's *slots* are its ids for the set's second description, in which each cached table is its slots. An id whose
// row has no slot becomes one that is out of range there, and a lookup then finds the row through its Backing.
#pragma once

#include "../../core/cache.hpp"
#include "calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

struct TableCache {
  KeyIndex index;
  const TableInfo* slots = nullptr;
  std::uint8_t* dirty = nullptr;
  CacheCounts* counts = nullptr;
  /// Its records say what each slot's random numbers are keyed by. They are the index's own, unless the table has keys.
  KeyTable names;
};

/// The number of slots in the cache of a table with this many stored rows. It is 0 for a table that has no cache.
inline std::int64_t slot_count(const Table& table, std::int64_t stored_rows) {
  return table.placement == Placement::cached ? min(table.cache_rows, stored_rows) : 0;
}

/// The arrays of one cache. Memory that is all zeros is an empty one.
struct CacheArrays {
  KeyTable keys;
  TableCache cache;
  TableInfo slots;

  /// `host` describes the table on the host.
  TBE_DETAIL_COLD CacheArrays(Arena& arena, const Table& table, const TableInfo& host) : slots(host) {
    const std::int64_t count = slot_count(table, host.resolver.stored_rows);
    cache.counts = arena.take<CacheCounts>(1);
    cache.dirty = arena.take<std::uint8_t>(count);
    keys = KeyTable(arena, {count, table.cache_eviction, true});
    cache.index = keys.index;
    cache.names.index.records = table.keys ? arena.take<KeyRecord>(count) : keys.index.records;

    // A lookup picks its loads by the slots' alignment, and uses the same for rows on the host.
    constexpr std::uintptr_t widest_load = 16;
    slots.data = arena.take<std::byte>(count * host.stride + std::int64_t{widest_load});
    if (slots.data != nullptr) slots.data += reinterpret_cast<std::uintptr_t>(host.data) % widest_load;
    for (int slot = 0; slot < limits::state_slots; ++slot)
      slots.state[slot] = host.resets[slot].floats == 0 ? nullptr : arena.take<float>(count * host.resets[slot].floats);
    // One id past the slots stands for the padding row.
    const auto padding = static_cast<std::uint32_t>(count);
    slots.resolver = {{padding + 1, padding}, {}, padding};
    if (!host.resolver.ids.has_padding()) slots.resolver.ids = {padding};
    slots.changed = nullptr;
    slots.cache = nullptr;
  }
};

inline std::size_t cache_bytes(const Table& table, const TableInfo& host) {
  return slot_count(table, host.resolver.stored_rows) == 0 ? 0 : bytes_for<CacheArrays>(table, host);
}

/// The counts in the memory of a cache, if that is not empty.
inline Span<CacheCounts> counts_in(Span<std::byte> cache) {
  return {Arena(cache).take<CacheCounts>(1), cache.empty() ? 0 : 1};
}

/// A row of a table, or of its slots.
struct CopyOfRow {
  const TableInfo& table;
  std::int64_t row;

  template <class T = std::byte>
  TBE_HOST_DEVICE T* data() const {
    return table.row<T>(row);
  }
};

/// The slot of a stored row, or `KeyIndex::none`. Only a GPU has caches, so other kernels carry nothing for them.
TBE_HOST_DEVICE std::uint32_t slot_of([[maybe_unused]] const TableInfo& table, [[maybe_unused]] std::int64_t row) {
#ifdef __CUDA_ARCH__
  if (table.cache != nullptr) return table.cache->index.find(row);
#endif
  return KeyIndex::none;
}

/// The copy of a stored row to read.
TBE_HOST_DEVICE CopyOfRow newest_copy(const TableInfo& table, std::int64_t row) {
  const std::uint32_t slot = slot_of(table, row);
  return slot == KeyIndex::none ? CopyOfRow{table, row} : CopyOfRow{*table.cache->slots, slot};
}

/// Calls `write(CopyOfRow)` for each copy of a stored row. What it writes to both makes no slot dirty.
template <class Write>
TBE_HOST_DEVICE void for_each_copy(const TableInfo& table, std::int64_t row, Write write) {
#ifdef __CUDA_ARCH__
  const std::uint32_t slot = slot_of(table, row);
#pragma unroll 1
  for (int copy = slot == KeyIndex::none ? 1 : 0; copy < 2; ++copy)
    write(copy == 0 ? CopyOfRow{*table.cache->slots, slot} : CopyOfRow{table, row});
#else
  write(CopyOfRow{table, row});
#endif
}

/// The slot of an id that is bad, or whose row is on the host.
inline constexpr int no_slot = -2;

/// The rows of a batch that found no slot, as a hash set that starts as zeros. Its backward will update them on the
/// host, so until then no later batch may load them.
struct RowsOnHost {
  std::uint64_t* any = nullptr;  // Not 0 once there is a row. The cells follow it.
  std::uint64_t* cells = nullptr;
  std::uint32_t size = 0;

  RowsOnHost() = default;
  RowsOnHost(Arena& arena, std::int64_t ids)
      : any(arena.take<std::uint64_t>(ids + ids / 2 + 2)),
        cells(any == nullptr ? nullptr : any + 1),
        size(static_cast<std::uint32_t>(ids + ids / 2 + 1)) {}

  std::size_t bytes() const { return (std::size_t{size} + 1) * sizeof(std::uint64_t); }

  TBE_HOST_DEVICE static std::uint64_t name_of(int table, std::int64_t row) {
    return static_cast<std::uint64_t>(table + 1) << 32 | static_cast<std::uint64_t>(row);
  }
  TBE_HOST_DEVICE std::uint32_t first_cell(std::uint64_t name) const {
    return static_cast<std::uint32_t>((mix64(name) >> 32) * size >> 32);
  }
  TBE_HOST_DEVICE std::uint32_t after(std::uint32_t cell) const { return cell + 1 == size ? 0 : cell + 1; }
};

/// The storage of a CacheSlots. A find writes only `slots`.
struct SlotArrays {
  void* slots = nullptr;
  std::int32_t* tables = nullptr;  // Of each id, or -1 if it needs no slot.
  RowsOnHost on_host;

  SlotArrays() = default;
  SlotArrays(Arena& arena, const SlotsHeader& header)
      : slots(arena.take<std::byte>(header.ids * (header.wide ? 8 : 4))) {
    if (!header.filled) return;
    tables = arena.take<std::int32_t>(header.ids);
    on_host = RowsOnHost(arena, header.ids);
  }
};

inline SlotArrays arrays_of(const CacheSlots& slots) {
  Arena arena(Access::storage(slots));
  return {arena, Access::contents(slots)};
}

/// The slots that a fill wrote, as a list of rows of the caches' indexes.
inline KeySource pinned_by(const CacheSlots& slots, const TableList& tables) {
  const SlotsHeader& header = Access::contents(slots);
  const SlotArrays arrays = arrays_of(slots);
  const IntegerSpan wide(static_cast<const std::int64_t*>(arrays.slots), header.ids);
  const IntegerSpan narrow(static_cast<const std::int32_t*>(arrays.slots), header.ids);
  return KeySource::of(tables, arrays.tables, header.wide ? wide : narrow);
}

/// What one live plan pins. An owner lists these on the device once a graph has captured an admission, because each
/// replay must spare the plans that are live when it runs.
struct Seat {
  KeySource rows;
  KeySource slots;
  RowsOnHost on_host;
};

inline constexpr int seat_count = 32;

/// Writes the slot of each id, and changes no cache.
struct FindSlotsCall {
  FindKeysCall ids;  // Its rows are the slots. A fill's indexes are the caches'.
  bool counts;       // Of hits and misses.
};

struct FillScratch {
  FaultRecord* faults;  // Two, as KeyCall::prior_faults.
  std::int64_t* rows;   // What is asked of the index, and its answers.
  std::int64_t* found;
  KeyScratch keys;

  FillScratch(Arena& arena, int table_count, std::int64_t ids)
      : faults(arena.take<FaultRecord>(2)),
        rows(arena.take<std::int64_t>(ids)),
        found(arena.take<std::int64_t>(ids)),
        keys(arena, table_count, ids) {}
};

/// Gives slots to the rows of a batch or a list, moves the rows, and writes the slot of each id.
struct FillCacheCall : FindSlotsCall {
  SlotArrays result;
  FillScratch scratch;
  Listing<CacheSlots> pinned;
  const Seat* seats;  // Optional: more that is pinned.
};

/// Makes the two copies of each cached row among some of a table's alike.
struct SyncCacheCall {
  enum class Way {
    flush,   // Dirty slots go to the host.
    reload,  // The host's rows go to their slots, which must be clean.
  };

  const TableInfo* table;
  Range rows;
  std::int64_t most_slots;
  Way way;
};

TBE_DETAIL_NAMESPACE_END
