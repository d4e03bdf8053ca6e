// How kernels see the cache of a table, and how they find the copies of a row.
//
// The slots of a cache are the rows of a small table of their own, and its index is that of a keyed table, whose keys
// are the rows on the host. A row in a slot is newer than its copy on the host if the slot is *dirty*.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../detail/table.hpp"
#include "../../keys/detail/key_table.hpp"
#include "../counts.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct TableCache {
  KeyIndex index;
  const TableInfo* slots = nullptr;
  std::uint8_t* dirty = nullptr;
  CacheCounts* counts = nullptr;
  /// Its records say what each slot's random numbers are keyed by. They are the index's own, unless the table has keys.
  KeyTable names;
};

/// A set's second description of its tables, in which each cached one is its slots. It is empty without caches.
struct CacheMetadata {
  TableInfo* tables = nullptr;
  FeatureInfo* features = nullptr;
  KeyTable* indexes = nullptr;
  TableCache* caches = nullptr;
};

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

}  // namespace detail
TBE_NAMESPACE_END
