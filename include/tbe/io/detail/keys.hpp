// A keyed table's index, to and from the tensors of a checkpoint and its shards.
#pragma once

#include "transfers.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Calls `visit(tensor, values)` for each list of a snapshot that an IndexReader reads, until one fails.
template <class Visit>
FileStatus for_each_long_list(const SavedTable& table, KeySnapshot& snapshot, const Visit& visit) {
  TBE_DETAIL_TRY(visit(table.row_keys(), snapshot.keys));
  TBE_DETAIL_TRY(visit(table.last_seen(), snapshot.seen));
  TBE_DETAIL_TRY(visit(table.uses(), snapshot.uses));
  TBE_DETAIL_TRY(visit(table.pending_keys(), snapshot.pending_keys));
  return visit(table.pending_steps(), snapshot.pending_steps);
}

/// The same for the other lists.
template <class Snapshot, class Visit>
FileStatus for_each_short_list(const SavedTable& table, Snapshot& snapshot, const Visit& visit) {
  TBE_DETAIL_TRY(visit(table.erased(), snapshot.departed));
  return table.index.plan_words == 0 ? FileStatus() : visit(table.plans(), snapshot.plans);
}

/// Opens each index in the view, and cuts its table short after the last row that has ever had a key.
TBE_DETAIL_COLD inline Status take_snapshots(OwnerView& owner) {
  std::vector<KeySnapshot*> snapshots;
  for (LiveTable& table : owner.tables) {
    if (table.keys) TBE_DETAIL_TRY(owner.open_keys(static_cast<int>(snapshots.size()), table.reader, table.snapshot));
    snapshots.push_back(table.keys ? &table.snapshot : nullptr);
  }
  TBE_DETAIL_TRY(owner.read_plans(snapshots));
  for (LiveTable& table : owner.tables) {
    if (!table.keys) continue;
    const KeySnapshot& snapshot = table.snapshot;
    table.index = {snapshot, table.reader.pending(), size_of(snapshot.departed), size_of(snapshot.plans),
                   owner.manifest.kind == FileKind::quantized};
    table.stored_rows = table.weight_rows.rows = table.reader.rows();
    for (ByteRows& slot : table.state_rows) slot.rows = min(slot.rows, table.stored_rows);
    table.changed_bytes.rows = min(table.changed_bytes.rows, table.changed().shape[0]);
  }
  return {};
}

/// Puts the keys of consecutive rows into the buckets of an index.
inline void link_keys(const SavedKeyIndex& index, std::int64_t first_row, Span<const std::int64_t> keys) {
  for (std::int64_t i = 0; i < size_of(keys); ++i) {
    __builtin_prefetch(index.buckets + index.probe(keys[min(i + 16, size_of(keys) - 1)]).bucket);
    if (keys[i] != no_row) index.link(static_cast<std::uint32_t>(first_row + i), keys[i]);
  }
}

/// Reads all of a tensor of one dimension.
template <class T>
FileStatus read_list(const SavedFile& file, const Tensor& tensor, std::vector<T>& values) {
  return file.read(tensor.name, {0, tensor.bytes_needed()}, resized(values, tensor.shape[0]));
}

TBE_DETAIL_COLD inline FileStatus read_snapshot(const SavedFile& file, const SavedTable& table, KeySnapshot& snapshot) {
  static_cast<IndexSummary&>(snapshot) = table.index;
  const auto read = [&](const Tensor& tensor, auto& values) { return read_list(file, tensor, values); };
  TBE_DETAIL_TRY(for_each_long_list(table, snapshot, read));
  return for_each_short_list(table, snapshot, read);
}

class KeyLoader {
 public:
  /// With `by_value` only the keys and their scores are taken, and the keys that the table had count as erased.
  KeyLoader(const OwnerView& owner, int place, bool by_value)
      : owner_(owner), place_(place), table_(Span(owner.tables)[place]), by_value_(by_value) {}

  /// Builds the index on the host, and adds its copy to `transfers`.
  TBE_DETAIL_COLD FileStatus load(const std::vector<Shard>& shards, std::vector<RowCopy>& copies,
                                  Transfers& transfers) {
    for (const Shard& shard : shards) joined_.clock = max(joined_.clock, shard.table->index.clock);
    for (const Shard& shard : shards) {
      KeySnapshot saved;
      TBE_DETAIL_TRY(read_snapshot(*shard.file, *shard.table, saved));
      // Only the very same rows, free ones too, give the same evictions from here on.
      if (!by_value_ && shards.size() == 1 && table_.holds_share_of(*shard.table) &&
          size_of(saved.keys) <= table_.rows) {
        joined_ = std::move(saved);
        if (!joined_.keys.empty()) copies.push_back({&shard, 0, 0, size_of(joined_.keys)});
      } else {
        TBE_DETAIL_TRY(check_keys_are_own(shard, saved));
        take_keys(shard, saved, copies);
        if (!by_value_) take_the_rest(*shard.table, saved);
      }
    }
    const std::string& path = shards[0].file->path();
    if (size_of(joined_.keys) > table_.rows && owner_.drops_keys) keep_best_keys(copies);
    if (size_of(joined_.keys) > table_.rows) return too_many_keys(path, table_, size_of(joined_.keys));
    if (by_value_ && owner_.manifest.tracks_changes) TBE_DETAIL_TRY(erase_own_keys());
    std::function<Status()> install;
    const Status built = owner_.build_keys(place_, joined_, install);
    if (!built.ok()) return built.code() == Code::out_of_memory ? FileStatus(built) : bad_file(path, built.message());
    transfers.add_step(std::move(install));
    return {};
  }

  std::int64_t dropped_keys() const { return dropped_keys_; }
  const std::vector<std::int64_t>& keys() const { return joined_.keys; }
  /// Those among the rows that it copies.
  std::vector<std::int64_t> free_rows() const {
    std::vector<std::int64_t> rows;
    for (std::int64_t row = 0; row < size_of(joined_.keys); ++row)
      if (Span(joined_.keys)[row] == no_row) rows.push_back(row);
    return rows;
  }

 private:
  /// Keeps as many keys as there are rows: those that the table's Eviction would give up last.
  void keep_best_keys(std::vector<RowCopy>& copies) {
    const auto staleness = [&](std::size_t row) {
      const std::uint32_t uses = table_.keys->eviction == Eviction::lfu ? joined_.uses[row] : 0;
      return std::tuple(~uses, static_cast<std::uint32_t>(joined_.clock) - joined_.seen[row], row);
    };
    std::vector<std::size_t> rows(joined_.keys.size());
    std::iota(rows.begin(), rows.end(), 0);
    std::nth_element(rows.begin(), rows.begin() + table_.rows, rows.end(),
                     [&](std::size_t a, std::size_t b) { return staleness(a) < staleness(b); });
    const auto first_dropped = staleness(Span(rows)[table_.rows]);
    std::size_t kept = 0;
    for (const RowCopy& copy : std::exchange(copies, {})) {
      for (std::int64_t step = 0; step < copy.count; ++step) {
        const auto row = static_cast<std::size_t>(copy.to + step);
        if (staleness(row) >= first_dropped) {
          joined_.departed.push_back(joined_.keys[row]);
          continue;
        }
        add_row(copies, {copy.shard, copy.from + step, static_cast<std::int64_t>(kept), 1});
        joined_.keys[kept] = joined_.keys[row];
        joined_.seen[kept] = joined_.seen[row];
        joined_.uses[kept++] = joined_.uses[row];
      }
    }
    dropped_keys_ = size_of(joined_.keys) - table_.rows;
    joined_.counts.evicted += dropped_keys_;
    joined_.keys.resize(kept);
    joined_.seen.resize(kept);
    joined_.uses.resize(kept);
    std::sort(joined_.departed.begin(), joined_.departed.end());
  }

  /// A shard is split by the hash of its keys, so no part would take one that was routed to it in another way.
  FileStatus check_keys_are_own(const Shard& shard, const KeySnapshot& saved) const {
    if (table_.holds_share_of(*shard.table)) return {};
    const Keys& keys = *shard.table->keys;
    for (const std::int64_t key : saved.keys) {
      if (key == no_row || rank_of_key(key, keys.ranks) == keys.rank) continue;
      return bad_file(shard.file->path(), table_.label(), " cannot be split: its rank ", keys.rank, " holds key ", key,
                      ", which rank_of_key gives to rank ", rank_of_key(key, keys.ranks));
    }
    return {};
  }

  void take_keys(const Shard& shard, const KeySnapshot& saved, std::vector<RowCopy>& copies) {
    // Shards may have counted different numbers of steps, and each key keeps its age.
    const auto later = static_cast<std::uint32_t>(joined_.clock - saved.clock);
    for (std::size_t row = 0; row < saved.keys.size(); ++row) {
      if (saved.keys[row] == no_row || !table_.takes_key(*shard.table, saved.keys[row])) continue;
      add_row(copies, {&shard, static_cast<std::int64_t>(row), size_of(joined_.keys), 1});
      joined_.keys.push_back(saved.keys[row]);
      joined_.seen.push_back(saved.seen[row] + later);
      joined_.uses.push_back(saved.uses[row]);
    }
  }

  void take_the_rest(const SavedTable& from, const KeySnapshot& saved) {
    for (std::size_t entry = 0; entry < saved.pending_keys.size(); ++entry) {
      if (!table_.takes_key(from, saved.pending_keys[entry])) continue;
      joined_.pending_keys.push_back(saved.pending_keys[entry]);
      joined_.pending_steps.push_back(saved.pending_steps[entry]);
    }
    for (const std::int64_t key : saved.departed)
      if (table_.takes_key(from, key)) joined_.departed.push_back(key);
    joined_.lost_departed |= saved.lost_departed;
    for (std::size_t slot = 0; slot < saved.evicted_peaks.size(); ++slot)
      joined_.evicted_peaks[slot] = max(joined_.evicted_peaks[slot], saved.evicted_peaks[slot]);
    // Of the shards that share a saved one, the first takes its counts, so that their totals hold.
    if (from.share().begin < table_.share().begin) return;
    constexpr std::int64_t most = Field::largest_count;
    joined_.counts.evicted = min(joined_.counts.evicted + saved.counts.evicted, most);
    joined_.counts.refused = min(joined_.counts.refused + saved.counts.refused, most);
    joined_.counts.forgotten = min(joined_.counts.forgotten + saved.counts.forgotten, most);
  }

  Status erase_own_keys() {
    KeySnapshot own;
    IndexReader reader;
    TBE_DETAIL_TRY(owner_.open_keys(place_, reader, own));
    TBE_DETAIL_TRY(reader.read(owner_, own));
    joined_.take_as_departed(own);
    return {};
  }

  const OwnerView& owner_;
  int place_;
  const LiveTable& table_;
  bool by_value_;
  KeySnapshot joined_;
  std::int64_t dropped_keys_ = 0;
};

TBE_DETAIL_IO_NAMESPACE_END
