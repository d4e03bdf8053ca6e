// A table's index as plain lists on the host, for files and for growth. They hold all that its future depends on.
#pragma once

#include "host_rows.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// All of a snapshot but its lists.
struct IndexSummary {
  KeyCounts counts;
  std::int64_t clock = 0;
  std::int64_t sample_cursor = 0;
  std::int64_t sweep_cursor = 0;
  std::array<std::int32_t, limits::state_slots> evicted_peaks{};
  bool lost_departed = false;  // The keys that have gone were too many to list, so a delta lists those that are held.
};

struct KeySnapshot : IndexSummary {
  // These three have an entry for each row, up to the last that has ever had a key.
  std::vector<std::int64_t> keys;   // `no_row` for a free row.
  std::vector<std::uint32_t> seen;  // The clock at the key's last step. The free row with the highest is used next.
  std::vector<std::uint32_t> uses;  // The steps that the key has occurred in.
  // The latest sightings of keys without a row, oldest first. One that no longer counts is `no_row`.
  std::vector<std::int64_t> pending_keys;
  std::vector<std::uint32_t> pending_steps;
  /// Where changes are tracked: the keys that a server may hold although the table does not.
  std::vector<std::int64_t> departed;
  /// The live plans, oldest first. Each is its SavedPlan's `digest`, the number of its rows, and those.
  std::vector<std::int64_t> plans;

  /// For keys that are about to replace those of `old`.
  template <class = void>
  void take_as_departed(const KeySnapshot& old) {
    departed = old.departed;
    departed.insert(departed.end(), old.keys.begin(), old.keys.end());
    lost_departed = old.lost_departed;
  }

  /// Calls `visit(list, size)` for the lists that `words` holds, given the sizes in its header.
  template <class Self, class Visit>
  static void each_list(Self& self, std::int64_t rows, std::int64_t pending, const Visit& visit) {
    visit(self.keys, rows);
    visit(self.seen, rows);
    visit(self.uses, rows);
    visit(self.pending_keys, pending);
    visit(self.pending_steps, pending);
  }

  /// All but `departed` and `plans`, as one list: a header, the lists, and what format version 3 added.
  template <class = void>
  std::vector<std::int64_t> words() const {
    std::vector<std::int64_t> all{counts.held,           counts.admitted, counts.evicted, counts.refused, size_of(keys),
                                  size_of(pending_keys), clock,           sample_cursor,  sweep_cursor};
    each_list(*this, 0, 0, [&](const auto& list, std::int64_t) { all.insert(all.end(), list.begin(), list.end()); });
    all.push_back(counts.forgotten);
    all.insert(all.end(), evicted_peaks.begin(), evicted_peaks.end());
    return all;
  }

  /// False if they are not what `words` gives, with or without its last part.
  template <class = void>
  bool take_words(Span<const std::int64_t> all) {
    constexpr std::int64_t header = 9;
    if (size_of(all) < header || min(all[4], all[5]) < 0 || max(all[4], all[5]) > size_of(all)) return false;
    const std::int64_t rest = size_of(all) - header - 3 * all[4] - 2 * all[5];
    if (rest != 0 && rest != 1 + limits::state_slots) return false;
    const std::int64_t* next = all.data() + header;
    each_list(*this, all[4], all[5], [&](auto& list, std::int64_t size) {
      list.assign(next, next + size);
      next += size;
    });
    counts = {all[0], all[1], all[2], all[3], rest == 0 ? 0 : *next++};
    clock = all[6];
    sample_cursor = all[7];
    sweep_cursor = all[8];
    for (std::int32_t& peak : evicted_peaks) peak = rest == 0 ? 0 : static_cast<std::int32_t>(*next++);
    return true;
  }
};

/// One table's part of a plan that was live when it was saved.
struct SavedPlan {
  static constexpr std::int64_t stepped = 0;

  std::int64_t digest = stepped;     // Of its keys, in order.
  std::vector<std::int64_t> rows{};  // Sorted.

  void add_key(std::int64_t key) {
    digest = static_cast<std::int64_t>(hash_combine(static_cast<std::uint64_t>(digest), key) | 1U);
  }
};

/// Calls `take(place, record)` for some records on a device.
template <class Device, class Take>
Status fetch_records(Span<const KeyRecord> records, const Device& device, Take take, Range places = {0, INT64_MAX}) {
  places = {max<std::int64_t>(places.begin, 0), Device::has_data ? min(places.end, size_of(records)) : 0};
  std::vector<KeyRecord> staging;
  return in_parts(places, 4 * sizeof(KeyRecord), [&](Range part) -> Status {
    const KeyRecord* host = resized(staging, part.size());
    TBE_DETAIL_TRY(device.copy(staging.data(), &records[part.begin], staging.size() * sizeof(KeyRecord)));
    for (std::int64_t i = 0; i < part.size(); ++i) take(part.begin + i, host[i]);
    return {};
  });
}

/// Reads the lists of a snapshot, whole or in parts. The spill is taken for the oldest part of the ring.
class IndexReader {
 public:
  /// Fills in all but the lists.
  template <class Device>
  Status open(const KeyTable& table, const KeyIndex& spill, const Device& device, KeySnapshot& snapshot) {
    KeyState state;
    TBE_DETAIL_TRY(device.copy(&state, table.state, sizeof state));
    static_cast<IndexSummary&>(snapshot = {}) = {state.counts, state.clock, state.sample_cursor, state.sweep_cursor};
    std::copy_n(state.evicted_peaks, limits::state_slots, snapshot.evicted_peaks.begin());
    rows_ = {table.index.records, state.used_rows};
    const KeyRecord* ring = table.pending.records;
    pending_ = {{{spill.records, spill.capacity},
                 {ring + state.pending_cursor, table.pending.capacity - state.pending_cursor},
                 {ring, state.pending_cursor}}};
    // The list starts with the oldest sighting that still counts.
    for (Span<const KeyRecord>& records : pending_) {
      std::int64_t first = size_of(records);
      const auto find_first = [&](std::int64_t place, const KeyRecord& record) {
        if (!record.is_free()) first = min(first, place);
      };
      for (Range part; part.end < first; part.begin = part.end) {
        part.end = min(2 * part.end + 1024, first);
        TBE_DETAIL_TRY(fetch_records(records, device, find_first, part));
      }
      if (drop_first(records, first); !records.empty()) break;
    }
    return {};
  }

  /// For tables that were opened, whose index is no array.
  void take_rows(std::vector<KeyRecord> records) {
    own_rows_ = std::make_shared<std::vector<KeyRecord>>(std::move(records));
    rows_ = *own_rows_;
  }

  std::int64_t rows() const { return size_of(rows_); }
  std::int64_t pending() const { return size_of(pending_[0]) + size_of(pending_[1]) + size_of(pending_[2]); }
  std::int64_t places() const { return max(rows(), pending()); }

  /// Forgets the first places, and copies the rest to the host, from `next` on, so that the index may change.
  template <class Device>
  Status move_rest(std::int64_t skipped, KeyRecord*& next, const Device& device) {
    drop_first(rows_, skipped);
    for (Span<const KeyRecord>& records : pending_) skipped -= drop_first(records, skipped);
    for (Span<const KeyRecord>* records : {&rows_, &pending_[0], &pending_[1], &pending_[2]}) {
      TBE_DETAIL_TRY(device.copy(next, records->data(), records->size() * sizeof *next));
      *records = {std::exchange(next, next + records->size()), records->size()};
    }
    return {};
  }

  /// Sets the lists to their entries at these places.
  template <class Device>
  Status read(const Device& device, KeySnapshot& snapshot, Range places = {0, INT64_MAX}) const {
    KeySnapshot::each_list(snapshot, rows(), pending(), [&](auto& list, std::int64_t size) {
      list.clear();
      list.reserve(static_cast<std::size_t>(max<std::int64_t>(min(places.end, size) - places.begin, 0)));
    });
    const auto take_row = [&](std::int64_t /*row*/, const KeyRecord& record) {
      snapshot.keys.push_back(record.key());
      snapshot.seen.push_back(record.seen());
      snapshot.uses.push_back(record.steps());
    };
    const auto take_pending = [&](std::int64_t /*place*/, const KeyRecord& record) {
      snapshot.pending_keys.push_back(record.key());
      snapshot.pending_steps.push_back(record.steps());
    };
    TBE_DETAIL_TRY(fetch_records(rows_, device, take_row, places));
    for (const Span<const KeyRecord> records : pending_) {
      TBE_DETAIL_TRY(fetch_records(records, device, take_pending, places));
      places = {places.begin - size_of(records), places.end - size_of(records)};
    }
    return {};
  }

 private:
  static std::int64_t drop_first(Span<const KeyRecord>& records, std::int64_t most) {
    const std::int64_t count = min(most, size_of(records));
    records = {records.data() + count, size_of(records) - count};
    return count;
  }

  Span<const KeyRecord> rows_;
  std::shared_ptr<const std::vector<KeyRecord>> own_rows_;
  std::array<Span<const KeyRecord>, 3> pending_;
};

/// An index that has been built on the host, and needs only to be copied.
class KeyImage {
 public:
  /// `room` is the size of the index that it is for.
  explicit KeyImage(std::size_t index_room) : room(index_room) {}

  /// Key i gets row i. The oldest pending counts go to the spill if the ring has no room for them.
  template <class = void>
  TBE_DETAIL_OUT_OF_LINE Status build(const Table& table, int number, const KeySnapshot& snapshot,
                                      const MemorySource& source) {
    const std::size_t rows = snapshot.keys.size();
    if (size_of(snapshot.keys) > table.rows)
      return invalid("table {} has a capacity of {} keys, but {} rows are needed", number, table.rows, rows);
    if (snapshot.seen.size() != rows || snapshot.uses.size() != rows ||
        snapshot.pending_steps.size() != snapshot.pending_keys.size())
      return invalid("the keys of table {} and their scores differ in number", number);
    bytes_.assign(min(index_bytes(table), room), std::byte{0});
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
    const KeyCounts& saved = snapshot.counts;
    state.counts = {held, held + evicted, evicted, sane(saved.refused), sane(saved.forgotten), saved.absent};
    std::copy_n(snapshot.evicted_peaks.begin(), limits::state_slots, state.evicted_peaks);
    TBE_DETAIL_TRY(add_pending(snapshot, source));
    keys = snapshot.keys;
    keys.resize(static_cast<std::size_t>(table.rows), no_row);
    lost_departed = snapshot.lost_departed;
    for (const std::int64_t key : snapshot.departed)
      if (key != no_row && table_.index.find(key) == KeyIndex::none) departed.push_back(key);
    if (lost_departed) departed.clear();
    for (Span<const std::int64_t> left = snapshot.plans; !left.empty();) {
      if (left.size() < 2 || left[1] < 0 || left[1] > size_of(left) - 2)
        return invalid("the plans of table {} are cut short", number);
      const std::int64_t* end = left.data() + 2 + left[1];
      plans.push_back({left[0], {left.data() + 2, end}});
      std::sort(plans.back().rows.begin(), plans.back().rows.end());
      left = {end, left.end() - end};
    }
    return {};
  }

  /// `target` is the index of the table that it was built for.
  template <class Device>
  Status copy_to(const KeyTable& target, const Device& device) const {
    TBE_DETAIL_TRY(device.copy(target.state, table_.state, bytes_.size() - (Arena::alignment - 1)));
    if (spill.counts != 0)
      TBE_DETAIL_TRY(device.copy(spill.index.buckets, spilled_.buckets, spill_bytes_.size() - (Arena::alignment - 1)));
    return target.report == nullptr ? Status{} : device.copy(target.report, &table_.state->counts, sizeof(KeyCounts));
  }

  std::int64_t turnover() const { return table_.state->counts.admitted + table_.state->counts.evicted; }

  std::size_t room;
  std::vector<std::int64_t> keys;
  std::vector<std::int64_t> departed;
  bool lost_departed = false;
  std::vector<SavedPlan> plans;
  KeySpill::Part spill;  // In `spill_storage`, on the device.
  Buffer spill_storage;

 private:
  template <class = void>
  Status add_pending(const KeySnapshot& snapshot, const MemorySource& source) {
    const KeyIndex& ring = table_.pending;
    const std::int64_t left_over = size_of(snapshot.pending_keys) - ring.capacity;
    if (ring.capacity == 0) return {};
    if (left_over > 0) {
      TBE_DETAIL_TRY(check_count("pending counts", left_over, limits::indices));
      TBE_DETAIL_TRY(lay_out(spill.index, spill_storage, {source, "pending counts"}, left_over));
      spill_bytes_.assign(bytes_for<KeyIndex>(left_over), std::byte{0});
      Arena arena(spill_bytes_);
      spilled_ = KeyIndex(arena, left_over);
    }
    for (std::int64_t i = size_of(snapshot.pending_keys); i-- > 0;) {
      const std::int64_t key = Span(snapshot.pending_keys)[i];
      if (key == no_row || ring.find(key) != KeyIndex::none || spilled_.find(key) != KeyIndex::none ||
          table_.index.find(key) != KeyIndex::none)
        continue;
      const KeyRecord record = KeyRecord::of(key, 0, min(Span(snapshot.pending_steps)[i], 0x7fffffffU));
      i < left_over ? spilled_.insert(static_cast<std::uint32_t>(i), record)
                    : ring.insert(static_cast<std::uint32_t>(i - left_over), record);
      spill.counts += i < left_over ? 1 : 0;
    }
    if (spill.counts == 0) spill = {};
    return {};
  }

  std::vector<std::byte> spill_bytes_;
  KeyIndex spilled_;
  std::vector<std::byte> bytes_;
  KeyTable table_;
};

TBE_DETAIL_NAMESPACE_END
