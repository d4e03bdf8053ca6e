// How kernels see a keyed table: its index, its free rows, the keys that wait for admission, and its settings.
#pragma once

#include <numeric>

#include "../../core/table.hpp"
#include "hash_index.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

struct KeySettings {
  std::int64_t capacity = 0;
  Eviction eviction = Eviction::lru;
  bool holds_rows = false;  // Its keys are the stored rows of a table, of which it is a cache.
  std::uint32_t admit_after = 1;
  std::uint32_t evict_after = 0;
  std::int64_t pending = 0;
  Sampler initial{};

  /// Whether a new row is what a lookup shows for a key that has none.
  TBE_HOST_DEVICE bool starts_at_zero() const { return initial.low == 0 && initial.high == 0; }
};

/// A table that is served admits keys at once, so it `counts` no sightings.
inline KeySettings key_settings(const Table& table, bool counts) {
  constexpr std::int64_t least_pending = 4096;
  const Keys& keys = *table.keys;
  KeySettings settings{table.rows, keys.eviction};
  settings.admit_after = static_cast<std::uint32_t>(keys.admit_after);
  settings.evict_after = static_cast<std::uint32_t>(keys.evict_after);
  if (counts && keys.admit_after > 1)
    settings.pending = keys.pending != 0 ? keys.pending : max(table.rows / 2, least_pending);
  settings.initial = Access::contents(keys.initial);
  return settings;
}

/// What changes from call to call, beside the rows. It starts as zeros.
struct KeyState {
  KeyCounts counts;
  std::uint32_t clock = 0;      // The number of steps so far, which may wrap.
  std::uint32_t used_rows = 0;  // No row from here on has ever had a key.
  std::uint32_t free_count = 0;
  std::uint32_t sample_cursor = 0;
  std::uint32_t sweep_cursor = 0;
  std::uint32_t pending_cursor = 0;
  /// For each state slot with one float for each row: the bits of the largest value that a new key has overwritten.
  std::int32_t evicted_peaks[limits::state_slots] = {};
};

/// The default one stands for a table without an index.
struct KeyTable {
  /// Eviction samples the rows in groups whose records share a cache line.
  static constexpr std::uint32_t group_rows = 4;

  KeyState* state = nullptr;
  KeyIndex index;

  std::uint32_t* free_rows = nullptr;  // A stack of the free rows below `used_rows`.
  std::uint8_t* pins = nullptr;        // The rows that must not be evicted. All zeros between calls.
  KeyIndex pending;  // A ring of the latest sightings of keys that have no row. It is last, since servers lack it.
  KeyCounts* report = nullptr;  // Optional: receives a copy of the counts.
  std::uint32_t groups = 0;
  std::uint32_t group_stride = 1;  // Steps of this size reach every group, and neighbours in time lie far apart.
  KeySettings settings;

  KeyTable() = default;
  KeyTable(Arena& arena, const KeySettings& given)
      : state(arena.take<KeyState>(1)),
        index(arena, given.capacity),
        free_rows(arena.take<std::uint32_t>(given.capacity)),
        pins(arena.take<std::uint8_t>(given.capacity)),
        pending(given.pending == 0 ? KeyIndex() : KeyIndex(arena, given.pending)),
        groups(static_cast<std::uint32_t>(divide_up<std::int64_t>(given.capacity, group_rows))),
        settings(given) {
    constexpr double golden_section = 0.6180339887;
    group_stride = static_cast<std::uint32_t>(groups * golden_section) + 1;
    while (groups != 0 && std::gcd(group_stride, groups) != 1) ++group_stride;
  }

  TBE_HOST_DEVICE bool has_index() const { return state != nullptr; }
};

/// Where an owner keeps, until its next step, the sightings of one step that their table's ring has no room for.
struct KeySpill {
  struct Part {
    KeyIndex index;
    std::uint32_t counts = 0;  // Those that are left in it.
    std::uint32_t step = 0;    // That wrote it.
  };

  Part* parts = nullptr;  // One for each table.
  /// Each has room for one batch. Steps take turns at them, so that no table writes what another has yet to read.
  KeyIndex halves[2];
  std::uint32_t step = 0;

  /// `begun` says whether the reading step has advanced `step` already. A table that missed a step has lost its part.
  TBE_HOST_DEVICE KeyIndex index_of(int table, bool begun) const {
    return parts[table].step + (begun ? 1 : 0) == step ? parts[table].index : KeyIndex();
  }
};

inline std::size_t index_bytes(const Table& table, bool counts = true) {
  return table.keys ? bytes_for<KeyTable>(key_settings(table, counts)) : 0;
}

/// A table's index in `memory` of `index_bytes`. It holds no pointer, so its bytes mean the same at any multiple of 64.
TBE_DETAIL_COLD inline KeyTable key_table_in(const Table& table, Span<std::byte> memory) {
  Arena arena(memory, 64);
  return table.keys ? KeyTable(arena, key_settings(table, memory.size() >= index_bytes(table))) : KeyTable();
}

TBE_DETAIL_NAMESPACE_END
