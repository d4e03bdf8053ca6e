// Lays a table's cache out in its memory, and describes it to the device.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../detail/arena.hpp"
#include "table_cache.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct FindSlotsCall;

/// Whether some devices of a type have caches. Others compile none of their code, and among them is a device of one's
/// own whose `run` hides that of its base.
template <class Device, class = void>
inline constexpr bool may_cache = false;
template <class Device>
inline constexpr bool
    may_cache<Device, std::void_t<decltype(std::declval<const Device&>().caches_rows()),
                                  decltype(std::declval<const Device&>().run(std::declval<const FindSlotsCall&>()))>> =
        true;

/// Whether the cached tables of a layout are more than ordinary memory on a device.
template <class Device>
bool uses_caches([[maybe_unused]] const Layout& layout, [[maybe_unused]] const Device& device) {
  if constexpr (may_cache<Device>) {
    return layout.has_caches() && device.caches_rows();
  } else {
    return false;
  }
}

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

inline CacheMetadata take_cache_metadata(Arena& arena, const Layout& layout) {
  if (!layout.has_caches()) return {};
  return {arena.take<TableInfo>(layout.table_count()), arena.take<FeatureInfo>(layout.feature_count()),
          arena.take<KeyTable>(layout.table_count()), arena.take<TableCache>(layout.table_count())};
}

/// One table as `bind` has described it, with the memory of its cache.
struct BoundTable {
  int number;
  const TableInfo& info;
  Span<std::byte> cache;
};

/// Writes a table's part of the second description, and points `TableInfo::cache` in the first at it.
template <class Device>
TBE_DETAIL_COLD Status bind_cache(const Layout& layout, const BoundTable& table, const TableInfo* first,
                                  const CacheMetadata& metadata, const Device& device) {
  const auto upload = [&](const auto* to, const auto& value) {
    return device.upload(const_cast<void*>(static_cast<const void*>(to)), &value, sizeof value);
  };
  const int number = table.number;
  TableInfo slots = table.info;
  KeyTable index;
  TableCache cache;
  if (cache_bytes(layout.table(number), table.info) != 0) {
    Arena arena = arena_on<Device>(table.cache);
    const CacheArrays arrays(arena, layout.table(number), table.info);
    slots = arrays.slots;
    slots.keys = &metadata.caches[number].names;
    index = arrays.keys;
    cache = arrays.cache;
    cache.slots = metadata.tables + number;
    TableInfo host = table.info;
    host.cache = metadata.caches + number;
    TBE_DETAIL_TRY(upload(first + number, host));
  }
  TBE_DETAIL_TRY(upload(metadata.tables + number, slots));
  TBE_DETAIL_TRY(upload(metadata.indexes + number, index));
  TBE_DETAIL_TRY(upload(metadata.caches + number, cache));
  for (const int feature : layout.features_of(number)) {
    const Columns columns{static_cast<std::int32_t>(layout.column_of(feature)),
                          static_cast<std::int32_t>(layout.columns_of(feature))};
    TBE_DETAIL_TRY(upload(metadata.features + feature,
                          FeatureInfo{slots.data, slots.stride, slots.resolver.ids, number, columns}));
  }
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
