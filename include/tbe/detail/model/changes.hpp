// A model's calls on the rows and keys that have changed. Each costs by those, and by one bit for every other row.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

inline Status check_tracking(const TableStore& store) {
  return store.tracks_changes ? Status{} : invalid("these tables were not made with TrainingOptions::track_changes");
}

/// Replaces rows by their keys.
struct NameRows {
  KeyIndex index;
  std::int64_t* rows;

  TBE_HOST_DEVICE void operator()(std::int64_t place) const { rows[place] = index.key_of(rows[place]); }
};

/// Under global decay every step changes what a lookup sees of each row that has ever stepped.
struct MarkDecaying {
  const TableInfo* table;
  int slot;

  TBE_HOST_DEVICE void operator()(std::int64_t row) const {
    const CopyOfRow copy = newest_copy(*table, row);
    if (copy.table.state[slot][copy.row] != 0) table->mark_changed(row);
  }
};

template <class Device>
template <class Visit>
void Model<Device>::each_backlog(const Visit& visit) {
  visit(files_);
  if (!lists_.empty()) visit(lists_);
  for (const std::weak_ptr<Backlog>& follower : followers_)
    if (const std::shared_ptr<Backlog> backlog = follower.lock()) visit(*backlog);
}

/// Finds the keys that have left the changed rows of a table since the last look. It waits for the device.
template <class Device>
Status Model<Device>::look_at_keys(int table, Lease& lease) {
  const Device& device = lease.device;
  if (!tables_.layout.table(table).keys || !Device::has_data) return {};
  const KeyTable keys = index_of(table);
  KnownKeys& known = Span<KnownKeys>{known_}[table];
  KeyState state;
  TBE_DETAIL_TRY(device.copy(&state, keys.state, sizeof state));
  if (state.counts.admitted + state.counts.evicted == known.turnover) return {};
  known.by_row.resize(keys.index.capacity, no_row);
  const auto note = [&](std::int64_t row, std::int64_t key) {
    std::int64_t& before = Span<std::int64_t>{known.by_row}[row];
    if (before != key && before != no_row) each_backlog([&](Backlog& own) { add_departed(own, table, before); });
    before = key;
  };
  const auto note_record = [&](std::int64_t row, const KeyRecord& record) { note(row, record.key()); };
  // Memory that is lent may have come with keys.
  if (known.turnover == KnownKeys::never && store_[table].is_lent)
    TBE_DETAIL_TRY(fetch_records({keys.index.records, state.used_rows}, device, note_record));
  std::vector<std::int64_t> rows;
  std::vector<std::int64_t> names;
  const auto note_rows = [&]() -> Status {
    const std::size_t bytes = rows.size() * sizeof(std::int64_t);
    if (rows.empty()) return {};
    Span<std::byte> memory;
    TBE_DETAIL_TRY(scratch(bytes, lease, memory));
    auto* on_device = reinterpret_cast<std::int64_t*>(memory.data());
    TBE_DETAIL_TRY(device.copy(on_device, rows.data(), bytes));
    TBE_DETAIL_TRY(for_each_key(size_of(rows), NameRows{keys.index, on_device}, device));
    TBE_DETAIL_TRY(device.copy(resized(names, size_of(rows)), on_device, bytes));
    for (std::size_t place = 0; place < rows.size(); ++place) note(rows[place], names[place]);
    rows.clear();
    return {};
  };
  TBE_DETAIL_TRY(each_changed_row(store_[table].changed, {}, device, [&](std::int64_t row) {
    if (row < std::int64_t{keys.index.capacity}) rows.push_back(row);
    return size_of(rows) < staging_bytes / 64 ? Status{} : note_rows();
  }));
  TBE_DETAIL_TRY(note_rows());
  known.turnover = state.counts.admitted + state.counts.evicted;
  return {};
}

template <class Device>
void Model<Device>::add_departed(Backlog& backlog, int table, std::int64_t key) const {
  Unsent& own = Span<Unsent>{backlog}[table];
  if (size_of(own.departed) >= most_departed(tables_.layout.table(table).rows)) own = {std::move(own.rows), {}, true};
  if (!own.lost_departed) own.departed.push_back(key);
}

/// The keys of a table that some backlogs have lost and that are not back, sorted.
template <class Device>
Status Model<Device>::find_departed(int table, Span<const Unsent* const> unsent, const Device& device,
                                    std::vector<std::int64_t>& keys) {
  keys.clear();
  for (const Unsent* own : unsent) keys.insert(keys.end(), own->departed.begin(), own->departed.end());
  if (keys.empty()) return {};
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  std::vector<bool> is_back(keys.size());
  TBE_DETAIL_TRY(each_changed_row(store_[table].changed, unsent, device, [&](std::int64_t row) {
    const std::int64_t key = Span(known_keys(table))[row];
    const auto found = std::lower_bound(keys.begin(), keys.end(), key);
    if (found != keys.end() && *found == key) is_back[static_cast<std::size_t>(found - keys.begin())] = true;
    return Status{};
  }));
  std::size_t kept = 0;
  for (std::size_t place = 0; place < keys.size(); ++place)
    if (!is_back[place]) keys[kept++] = keys[place];
  keys.resize(kept);
  return {};
}

template <class Device>
Status Model<Device>::list_unsent(const Backlog& backlog, RowList& list, Lease& lease) {
  list.clear();
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(check_tracking(store_));
  std::vector<std::int64_t> departed;
  for (int table = 0; Device::has_data && table < tables_.layout.table_count(); ++table) {
    const Table& described = tables_.layout.table(table);
    if (const DecayRule& rule = store_[table].step.decay.rule; rule.exists() && described.rows != 0)
      TBE_DETAIL_TRY(
          lease.device.run(ForEachCall<MarkDecaying>{described.rows, {tables_.list.tables + table, rule.slot}}));
    TBE_DETAIL_TRY(look_at_keys(table, lease));
    const Unsent* own = &Span(backlog)[table];
    const std::int64_t first = size_of(list.rows);
    TBE_DETAIL_TRY(each_changed_row(store_[table].changed, {&own, 1}, lease.device, [&](std::int64_t row) {
      if (described.keys) list.keyed_rows = hash_combine(hash_combine(list.keyed_rows, table), row);
      const std::int64_t id = described.keys ? Span(known_keys(table))[row] : row;
      if (id != no_row) list.rows.push_back(id);
      return Status{};
    }));
    if (described.keys) {
      std::sort(list.rows.begin() + first, list.rows.end());
      TBE_DETAIL_TRY(find_departed(table, {&own, 1}, lease.device, departed));
      list.erased_keys.insert(list.erased_keys.end(), departed.begin(), departed.end());
    }
    list.close_table(table, described.dim);
  }
  return list.upload(source_, lease.device);
}

template <class Device>
Status Model<Device>::mark_sent(Span<Backlog* const> sent, Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(check_tracking(store_));
  std::vector<Backlog*> others;
  each_backlog([&](Backlog& backlog) {
    if (std::find(sent.begin(), sent.end(), &backlog) == sent.end()) others.push_back(&backlog);
  });
  // Whatever can fail comes first, and only repeats what the bits on the device say.
  for (int table = 0; table < tables_.layout.table_count(); ++table) {
    TBE_DETAIL_TRY(look_at_keys(table, lease));
    const Span<const std::uint32_t> bits = store_[table].changed;
    if (!Device::has_data || others.empty()) continue;
    const auto pass_on = [&](std::int64_t first, Span<const std::uint32_t> words) {
      for (Backlog* backlog : others) {
        std::uint32_t* own = resized(Span<Unsent>{*backlog}[table].rows, size_of(bits)) + first;
        for (std::int64_t word = 0; word < size_of(words); ++word) own[word] |= words[word];
      }
      return Status{};
    };
    TBE_DETAIL_TRY(each_changed_word(bits, {}, lease.device, pass_on));
  }
  for (Backlog* backlog : sent)
    for (Unsent& own : *backlog) own = {};
  for (const StoredTable& table : store_.tables) TBE_DETAIL_TRY(clear_words(table.changed, lease.device));
  return {};
}

template <class Device>
Status Model<Device>::changed_rows(RowList& list, Lease& lease) {
  const Backlog& backlog = lists_.empty() ? files_ : lists_;
  TBE_DETAIL_TRY(list_unsent(backlog, list, lease));
  for (int table = 0; table < size_of(backlog); ++table) {
    if (!Span(backlog)[table].lost_departed) continue;
    list.clear();
    return invalid(
               "more keys have left it since mark_published than can be listed; load a checkpoint into the server, "
               "and then call mark_published")
        .in_table(table);
  }
  has_listed_ = true;
  return {};
}

/// A caller who moves the rows of `changed_rows` gets a backlog of its own. Until a delta has been saved it is taken
/// to be the only consumer, so that a checkpoint does not hold as unpublished what no delta is ever going to send.
template <class Device>
Status Model<Device>::mark_published(Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(check_tracking(store_));
  if (has_listed_ && lists_.empty()) lists_ = files_;
  const bool drops_files = !has_listed_ || history_.version == 0;
  StepRecord record;
  if (history().identity != History::unnamed) TBE_DETAIL_TRY(lease.device.copy(&record, store_.step, sizeof record));
  Backlog* const sent[] = {&lists_, &files_};
  TBE_DETAIL_TRY(mark_sent({sent, drops_files ? 2 : 1}, lease));
  if (drops_files && history_.identity != History::unnamed) unsent_until = record.step + history_.writes;
  has_listed_ = false;
  return {};
}

template <class Device>
Status Model<Device>::mark_saved(Lease& lease) {
  Backlog* const sent = &files_;
  TBE_DETAIL_TRY(mark_sent({&sent, 1}, lease));
  unsent_until = 0;
  has_listed_ = false;
  return {};
}

template <class Device>
bool Model<Device>::is_followed_by(const std::shared_ptr<Backlog>& backlog) const {
  const auto is_it = [&](const std::weak_ptr<Backlog>& follower) { return follower.lock() == backlog; };
  return backlog != nullptr && std::any_of(followers_.begin(), followers_.end(), is_it);
}

template <class Device>
std::shared_ptr<Backlog> Model<Device>::add_follower() {
  const auto is_gone = [](const std::weak_ptr<Backlog>& follower) { return follower.expired(); };
  followers_.erase(std::remove_if(followers_.begin(), followers_.end(), is_gone), followers_.end());
  auto backlog = std::make_shared<Backlog>(files_.size());
  followers_.push_back(backlog);
  return backlog;
}

template <class Device>
bool Model<Device>::lists_lag() const {
  for (std::size_t table = 0; table < lists_.size(); ++table) {
    const std::vector<std::uint32_t>& own = lists_[table].rows;
    const std::vector<std::uint32_t>& saved = files_[table].rows;
    for (std::size_t word = 0; word < own.size(); ++word)
      if ((own[word] & ~(word < saved.size() ? saved[word] : 0)) != 0) return true;
  }
  return false;
}

template <class Device>
void Model<Device>::list_everything() {
  if (lists_.empty()) lists_ = files_;
  for (int table = 0; table < size_of(lists_); ++table) Span<Unsent>{lists_}[table].set_rows(store_[table].rows.rows);
}

template <class Device>
Status Model<Device>::expect_load(int table, bool replaces_bits, Lease& lease) {
  if (!store_.tracks_changes) return {};
  TBE_DETAIL_TRY(look_at_keys(table, lease));
  each_backlog([&](Backlog& backlog) {
    if (&backlog == &files_) return;
    Span<Unsent>{backlog}[table].set_rows(store_[table].rows.rows);
    if (!tables_.layout.table(table).keys) return;
    for (const std::int64_t key : known_keys(table))
      if (key != no_row) add_departed(backlog, table, key);
  });
  if (replaces_bits) Span<Unsent>{files_}[table].rows.clear();
  return {};
}

TBE_DETAIL_NAMESPACE_END
