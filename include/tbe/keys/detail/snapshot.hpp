// A table's index as plain lists on the host, for files and for growth. They hold all that its future depends on.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/owners/staging.hpp"
#include "key_table.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct KeySnapshot {
  // These three have an entry for each row, up to the last that has ever had a key.
  std::vector<std::int64_t> keys;   // `no_row` for a free row.
  std::vector<std::uint32_t> seen;  // The clock at the key's last step. The free row with the highest is used next.
  std::vector<std::uint32_t> uses;  // The steps that the key has occurred in.
  // The latest sightings of keys without a row, oldest first. One that no longer counts is `no_row`.
  std::vector<std::int64_t> pending_keys;
  std::vector<std::uint32_t> pending_steps;
  /// Where changes are tracked: the keys that a server may hold although the table does not.
  std::vector<std::int64_t> departed;
  std::int64_t capacity = 0;
  std::int64_t clock = 0;
  std::int64_t sample_cursor = 0;
  std::int64_t sweep_cursor = 0;
  KeyCounts counts;
};

/// Calls `take(place, record)` for some records on a device.
template <class Device, class Take>
Status fetch_records(const KeyRecord* records, Range places, const Device& device, Take take) {
  std::vector<KeyRecord> staging;
  return in_parts(Device::has_data ? places : Range{}, sizeof(KeyRecord), [&](Range part) -> Status {
    const KeyRecord* host = resized(staging, part.size());
    TBE_DETAIL_TRY(device.copy(staging.data(), records + part.begin, staging.size() * sizeof(KeyRecord)));
    for (std::int64_t i = 0; i < part.size(); ++i) take(part.begin + i, host[i]);
    return {};
  });
}

template <class Device>
Status read_snapshot(const KeyTable& table, const Device& device, KeySnapshot& snapshot) {
  KeyState state;
  TBE_DETAIL_TRY(device.copy(&state, table.state, sizeof state));
  snapshot = {
      {}, {}, {}, {}, {}, {}, table.index.capacity, state.clock, state.sample_cursor, state.sweep_cursor, state.counts};
  TBE_DETAIL_TRY(
      fetch_records(table.index.records, {0, state.used_rows}, device, [&](std::int64_t, const KeyRecord& record) {
        snapshot.keys.push_back(record.key());
        snapshot.seen.push_back(record.seen());
        snapshot.uses.push_back(record.steps());
      }));
  for (const Range places : {Range{state.pending_cursor, table.pending.capacity}, Range{0, state.pending_cursor}}) {
    TBE_DETAIL_TRY(fetch_records(table.pending.records, places, device, [&](std::int64_t, const KeyRecord& record) {
      if (record.is_free() && snapshot.pending_keys.empty()) return;
      snapshot.pending_keys.push_back(record.key());
      snapshot.pending_steps.push_back(record.steps());
    }));
  }
  return {};
}

/// An index that has been built on the host, and needs only to be copied.
class KeyImage {
 public:
  /// Key i gets row i. Pending counts that do not fit are dropped, the oldest first.
  template <class = void>
  TBE_DETAIL_OUT_OF_LINE Status build(const Table& table, int number, const KeySnapshot& snapshot) {
    const std::size_t rows = snapshot.keys.size();
    if (size_of(snapshot.keys) > table.rows)
      return invalid("table {} has a capacity of {} keys, but {} rows are needed", number, table.rows, rows);
    if (snapshot.seen.size() != rows || snapshot.uses.size() != rows ||
        snapshot.pending_steps.size() != snapshot.pending_keys.size())
      return invalid("the keys of table {} and their scores differ in number", number);
    bytes_.assign(index_bytes(table), std::byte{0});
    table_ = key_table_in(table, bytes_);
    KeyState& state = *table_.state;
    for (std::uint32_t row = 0; row < rows; ++row) {
      const std::int64_t key = snapshot.keys[row];
      if (key == no_row) {
        table_.free_rows[state.free_count++] = row;
      } else if (table_.index.find(key) == KeyIndex::none) {
        table_.index.insert(row, KeyRecord::of(key, snapshot.seen[row], snapshot.uses[row]));
      } else {
        return invalid("table {} would hold key {} twice", number, key);
      }
    }
    std::sort(table_.free_rows, table_.free_rows + state.free_count, [&](std::uint32_t a, std::uint32_t b) {
      return snapshot.seen[a] != snapshot.seen[b] ? snapshot.seen[a] < snapshot.seen[b] : a > b;
    });
    for (std::uint32_t place = 0; place < state.free_count; ++place)
      table_.index.records[table_.free_rows[place]] = KeyRecord::of(no_row, place, 0);
    state.used_rows = static_cast<std::uint32_t>(rows);
    state.clock = static_cast<std::uint32_t>(snapshot.clock);
    state.sample_cursor = static_cast<std::uint32_t>(snapshot.sample_cursor) % max(table_.groups, 1U);
    state.sweep_cursor = static_cast<std::uint32_t>(snapshot.sweep_cursor) % max(state.used_rows, 1U);
    const auto sane = [](std::int64_t count) { return min(max<std::int64_t>(count, 0), std::int64_t{1} << 62); };
    const std::int64_t held = state.used_rows - state.free_count;
    const std::int64_t evicted = sane(snapshot.counts.evicted);
    state.counts = {held, held + evicted, evicted, sane(snapshot.counts.refused)};
    add_pending(snapshot);
    keys = snapshot.keys;
    for (const std::int64_t key : snapshot.departed) {
      if (key != no_row && table_.index.find(key) == KeyIndex::none) departed.push_back(key);
    }
    return {};
  }

  /// `target` is the index of the table that it was built for.
  template <class Device>
  Status copy_to(const KeyTable& target, const Device& device) const {
    TBE_DETAIL_TRY(device.copy(target.state, table_.state, bytes_.size() - (Arena::alignment - 1)));
    return target.report == nullptr ? Status{} : device.copy(target.report, &table_.state->counts, sizeof(KeyCounts));
  }

  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> departed;

 private:
  void add_pending(const KeySnapshot& snapshot) const {
    const KeyIndex& pending = table_.pending;
    const bool keeps_gaps = snapshot.pending_keys.size() <= pending.capacity;
    std::uint32_t place = pending.capacity;
    for (std::size_t i = snapshot.pending_keys.size(); i-- > 0 && place != 0;) {
      const std::int64_t key = snapshot.pending_keys[i];
      const bool counts =
          key != no_row && pending.find(key) == KeyIndex::none && table_.index.find(key) == KeyIndex::none;
      if (counts) pending.insert(place - 1, KeyRecord::of(key, 0, min(snapshot.pending_steps[i], 0x7fffffffU)));
      if (counts || keeps_gaps) --place;
    }
  }

  std::vector<std::byte> bytes_;
  KeyTable table_;
};

/// Remembers, on the host, which keys of a table a server may have been given: those that the table held when it was
/// last published, listed or saved. So a step does nothing for it, and it is as large as what has been sent.
struct PublishedKeys {
  std::vector<std::int64_t> known;     // For each row, as of the last look.
  std::vector<std::int64_t> departed;  // Keys that were known and are not held, sorted.
  std::int64_t turnover = 0;           // The keys admitted and evicted up to the last look.

  template <class Device>
  Status look(const KeyTable& table, const Device& device) {
    KeyState state;
    TBE_DETAIL_TRY(device.copy(&state, table.state, sizeof state));
    if (state.counts.admitted + state.counts.evicted == turnover) return {};
    std::vector<std::int64_t> now(state.used_rows);
    std::vector<std::int64_t> left = departed;
    std::vector<std::int64_t> arrived;
    TBE_DETAIL_TRY(fetch_records(table.index.records, {0, state.used_rows}, device,
                                 [&](std::int64_t row, const KeyRecord& record) {
                                   const std::int64_t before = row < size_of(known) ? Span(known)[row] : no_row;
                                   now[static_cast<std::size_t>(row)] = record.key();
                                   if (before == record.key()) return;
                                   if (before != no_row) left.push_back(before);
                                   arrived.push_back(record.key());
                                 }));
    std::sort(left.begin(), left.end());
    std::sort(arrived.begin(), arrived.end());
    std::vector<std::int64_t> gone(left.size());
    gone.erase(std::set_difference(left.begin(), std::unique(left.begin(), left.end()), arrived.begin(), arrived.end(),
                                   gone.begin()),
               gone.end());
    known.swap(now);
    departed.swap(gone);
    turnover = state.counts.admitted + state.counts.evicted;
    return {};
  }
};

}  // namespace detail
TBE_NAMESPACE_END
