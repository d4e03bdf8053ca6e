// What the operations on caches hand to their device. None depends on the type of the ids, the rows or the pooling.
//
// A batch's *slots* are its ids for the set's second description, in which each cached table is its slots. An id whose
// row has no slot becomes one that is out of range there, and a lookup then finds the row through its Backing.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/config.hpp"
#include "../../keys/detail/calls.hpp"
#include "../slots.hpp"
#include "table_cache.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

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
  Span<const CacheSlots> pinned;  // On the host.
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

}  // namespace detail
TBE_NAMESPACE_END
