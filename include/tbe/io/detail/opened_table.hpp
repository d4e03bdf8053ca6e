// One table that is served from its file.
//
// Its changed rows lie after those of the file, at the same stride, so kernels need only a row's *place* among them
// all. A change never writes a page of the file: with narrow rows, a few changes would copy most pages.
#pragma once

#include "../../detail/index/cpu/find.hpp"
#include "changed_names.hpp"
#include "keys.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

class OpenedTable {
 public:
  /// The most ids that `find` takes.
  static constexpr int chunk = 512;
  /// The place of an id that is bad.
  static constexpr std::int64_t bad_place = -2;

  struct Room {
    std::int64_t bytes;   // Of addresses for the changes of a keyed table, unless it is large.
    std::int64_t places;  // That an id can name.
  };

  TBE_DETAIL_COLD FileStatus open(const MappedFile& mapped, const TensorReader& file, const SavedTable& table,
                                  Room room) {
    stored_ = table.stored_rows;
    stride_ = table.row_bytes();
    is_keyed_ = table.keys.has_value();
    most_slots_ = !is_keyed_ ? stored_ : max(2 * min(table.rows, 64 * stored_), room.bytes / (stride_ + 24));
    most_slots_ = min(most_slots_, limits::rows - 1);
    TBE_DETAIL_TRY(rows_.open(mapped, file, table.weights(), (most_slots_ + 2) * stride_));
    padding_place_ = divide_up<std::int64_t>(rows_.region.data() + rows_.region.usable() - rows_.data, stride_);
    most_slots_ = min(most_slots_, room.places - 1 - padding_place_);
    if (table.is_pruned()) TBE_DETAIL_TRY(remapping_.open(mapped, file, table.remapping()));
    if (table.is_ahead) TBE_DETAIL_TRY(ahead_.open(mapped, file, table.ahead_bits()));
    memory.format = table.format;
    memory.rows = {rows_.data, is_keyed_ ? table.rows : stored_, stride_};
    if (table.remapping_bits == 32) memory.remapping = {reinterpret_cast<std::int32_t*>(remapping_.data), table.rows};
    if (table.remapping_bits == 64) memory.remapping = {reinterpret_cast<std::int64_t*>(remapping_.data), table.rows};
    ahead = {ahead_.data, table.is_ahead ? table.ahead_bits().shape[0] : 0};
    return is_keyed_ ? open_keys(mapped, file, table) : FileStatus();
  }

  /// As the model describes it, if none of its rows has moved.
  void bind(const TableInfo& described) {
    resolver_ = described.resolver;
    info = described;
    info.keys = nullptr;
    if (is_keyed_) count_places();
  }

  bool has_moved_rows() const { return is_keyed_ || !changes_.empty(); }
  const std::byte* row_at(std::int64_t place) const { return rows_.data + place * stride_; }

  /// Writes the places of some ids, and returns how many keys are absent. Only `for_lookup` hides the padding row.
  int find(Span<const std::int64_t> ids, std::int64_t* places, bool for_lookup) const {
    const auto count = static_cast<int>(ids.size());
    if (is_keyed_) return find_keys(ids, places);
    std::copy(ids.begin(), ids.end(), places);
    if (changes_.empty()) return 0;
    for (int i = 0; i < count; ++i) {
      Resolved id = for_lookup ? resolver_.resolve(ids[i]) : resolver_.resolve_any_row(ids[i]);
      if (TBE_DETAIL_UNLIKELY(!id.present))
        id.row = id.bad ? bad_place : (for_lookup && resolver_.ids.is_padding(ids[i]) ? padding_place_ : no_row);
      places[i] = id.row;
    }
    changes_.find<chunk>(
        {places, count}, [] {}, [&](int i, std::uint32_t slot) { places[i] = padding_place_ + slot; });
    return 0;
  }

  /// What of the file leads from an id to its row.
  Range first_read(std::int64_t id) const {
    if (is_keyed_) return buckets_.place_of(index_.probe(id).bucket);
    const int width = resolver_.remapping.is_64_bit() ? 8 : 4;
    return resolver_.remapping.empty() || !resolver_.ids.resolve(id).present ? Range{}
                                                                             : remapping_.place_of(id * width, width);
  }

  /// The key and the row that it most likely leads to. It waits for the first.
  std::array<Range, 2> later_reads(std::int64_t id) const {
    const std::int64_t row = is_keyed_ ? index_.likeliest(index_.probe(id)) : resolver_.resolve(id).row;
    if (is_keyed_ ? stored_ == 0 : !resolver_.resolve(id).present) return {};
    return {keys_.place_of(row), rows_.place_of(row * stride_, stride_)};
  }

  /// Whether a write to this key needs a row more.
  bool lacks(std::int64_t key) const { return lacks(key, changes_.find(key)); }

  /// Makes room for this many more changes, so that neither `write` nor `erase` can fail.
  Status reserve(std::int64_t more) {
    const std::int64_t last = is_keyed_ ? changes_.used() + more : min(changes_.used() + more, stored_);
    if (last > most_slots_)
      return {Code::limit_exceeded, "a table that was opened has room for {} changed rows; open a newer checkpoint",
              max<std::int64_t>(most_slots_, 0)};
    TBE_DETAIL_TRY(changes_.reserve(last, most_slots_));
    return rows_.region.extend(row_at(padding_place_ + last + 1) - rows_.region.data());
  }

  /// `name` is a key, or else a stored row.
  void write(std::int64_t name, const std::byte* bytes) {
    std::uint32_t slot = changes_.find(name);
    const bool is_new = is_keyed_ && lacks(name, slot);
    if (slot == ChangedNames::none) slot = changes_.add(name, !is_new);
    changes_[slot].is_erased = false;
    std::copy_n(bytes, stride_, rows_.data + (padding_place_ + slot) * stride_);
    if (is_new) count(&KeyCounts::admitted, 1);
    count_places();
  }

  void erase(std::int64_t key) {
    if (!is_keyed_ || key == no_row) return;
    std::uint32_t slot = changes_.find(key);
    if (lacks(key, slot)) return;
    if (slot == ChangedNames::none) slot = changes_.add(key, true);
    changes_[slot].is_erased = true;
    if (!changes_[slot].is_in_file) changes_.remove(slot);
    count(&KeyCounts::evicted, -1);
    count_places();
  }

  /// Every key of the file keeps its row. New ones take the rows that are free, and then those after the last.
  std::vector<KeyRecord> records() const {
    std::vector<KeyRecord> all;
    std::vector<std::int64_t> added;
    for (std::int64_t slot = changes_.used(); slot > 0; --slot)
      if (!changes_[slot].is_erased && !changes_[slot].is_in_file) added.push_back(changes_[slot].name);
    for (std::int64_t row = 0; row < stored_ || !added.empty(); ++row) {
      const std::int64_t key = row < stored_ ? keys_.data[row].key() : no_row;
      const std::uint32_t slot = changes_.find(key);
      if (key != no_row && (slot == ChangedNames::none || !changes_[slot].is_erased)) {
        all.push_back(KeyRecord::of(key, seen_.data[row], uses_.data[row]));
      } else if (!added.empty()) {
        all.push_back(KeyRecord::of(added.back(), state_.clock, 1));
        added.pop_back();
      } else {
        all.push_back(KeyRecord::of(no_row, key == no_row ? seen_.data[row] : 0, 0));
      }
    }
    return all;
  }

  /// A row that was never stored is zeros.
  template <class Take>
  void each_row(const MappedFile& mapped, Range rows, const Take& take) const {
    const std::lock_guard<std::mutex> lock(numbering_);
    if (is_keyed_ && !changes_.empty() && numbered_.empty()) numbered_ = records();
    const std::vector<std::byte> zeros(static_cast<std::size_t>(stride_));
    const auto at_once = max<std::int64_t>((1 << 17) / stride_, 1);
    for (std::int64_t row = rows.begin; row < rows.end; ++row) {
      if ((row - rows.begin) % at_once == 0 && row < stored_)
        mapped.request(rows_.place_of(row * stride_, min(2 * at_once, stored_ - row) * stride_));
      const std::int64_t name = !is_keyed_ ? row : (row < size_of(numbered_) ? Span(numbered_)[row].key() : no_row);
      const std::uint32_t slot = changes_.find(name);
      take(row,
           slot != ChangedNames::none ? row_at(padding_place_ + slot) : (row < stored_ ? row_at(row) : zeros.data()));
    }
  }

  TableMemory<Quantized> memory;
  Span<const std::uint8_t> ahead;
  TableInfo info{};  // With places for ids, if rows have moved.

 private:
  FileStatus open_keys(const MappedFile& mapped, const TensorReader& file, const SavedTable& table) {
    TBE_DETAIL_TRY(keys_.open(mapped, file, table.row_keys()));
    TBE_DETAIL_TRY(seen_.open(mapped, file, table.last_seen()));
    TBE_DETAIL_TRY(uses_.open(mapped, file, table.uses()));
    const bool has_index = table.index.has_buckets && file.start_of(*file.find(table.buckets().name)) % 32 == 0;
    if (has_index) {
      TBE_DETAIL_TRY(buckets_.open(mapped, file, table.buckets()));
    } else {
      TBE_DETAIL_TRY(buckets_.region.reserve(table.buckets().bytes_needed()));
      TBE_DETAIL_TRY(buckets_.region.extend(table.buckets().bytes_needed()));
      buckets_.data = reinterpret_cast<KeyBucket*>(buckets_.region.data());
    }
    index_ = {buckets_.data, keys_.data, stored_};
    std::vector<std::int64_t> keys;
    const auto link = [&](Range rows) -> FileStatus {
      TBE_DETAIL_TRY(file.read(table.row_keys().name, {8 * rows.begin, 8 * rows.end}, resized(keys, rows.size())));
      link_keys(index_, rows.begin, keys);
      return {};
    };
    if (!has_index) TBE_DETAIL_TRY(in_parts({0, stored_}, 64, link));
    state_.counts = counts_ = table.index.counts;
    state_.clock = static_cast<std::uint32_t>(table.index.clock);
    memory.index = {reinterpret_cast<std::byte*>(&state_), sizeof state_ + Arena::alignment};
    memory.key_counts = &counts_;
    return {};
  }

  /// `slot` is the key's among the changes.
  bool lacks(std::int64_t key, std::uint32_t slot) const {
    return slot != ChangedNames::none ? changes_[slot].is_erased : index_.find(key) == KeyIndex::none;
  }

  int find_keys(Span<const std::int64_t> keys, std::int64_t* places) const {
    const auto count = static_cast<int>(keys.size());
    changes_.find<chunk>(
        keys, [&] { cpu::Finder(cpu::SameIndex<SavedKeyIndex>{index_}, false, 0).find(keys.data(), count, places); },
        [&](int i, std::uint32_t slot) { places[i] = changes_[slot].is_erased ? no_row : padding_place_ + slot; });
    int absent = 0;
    for (int i = 0; i < count; ++i) absent += int{places[i] == no_row} & int{keys[i] != no_row};
    return absent;
  }

  void count(std::int64_t KeyCounts::*member, int held) {
    publish(counts_.*member, ++(state_.counts.*member));
    publish(counts_.held, state_.counts.held += held);
  }

  void count_places() {
    const auto places = static_cast<std::uint32_t>(min(padding_place_ + changes_.used() + 1, limits::rows));
    const bool pads = resolver_.ids.has_padding();
    info.resolver = {
        {places, pads ? static_cast<std::uint32_t>(padding_place_) : PlainResolver::no_padding}, {}, places};
    if (!numbered_.empty()) numbered_ = std::vector<KeyRecord>();
  }

  /// All of an index that the model is lent. It reads only the state.
  alignas(64) KeyState state_;
  [[maybe_unused]] std::array<std::byte, Arena::alignment> after_state_{};
  KeyCounts counts_;
  std::int64_t stored_ = 0;
  std::int64_t stride_ = 1;
  bool is_keyed_ = false;
  std::int64_t padding_place_ = 0;  // Between the rows of the file and the first slot.
  std::int64_t most_slots_ = 0;
  Resolver resolver_{};
  MappedArray<std::byte> rows_;
  MappedArray<std::byte> remapping_;
  MappedArray<std::uint8_t> ahead_;
  MappedArray<SavedKey> keys_;
  MappedArray<std::uint32_t> seen_;
  MappedArray<std::uint32_t> uses_;
  MappedArray<KeyBucket> buckets_;
  SavedKeyIndex index_;
  ChangedNames changes_;
  mutable std::mutex numbering_;
  mutable std::vector<KeyRecord> numbered_;  // What `records` gave, until the next change.
};

TBE_DETAIL_IO_NAMESPACE_END
