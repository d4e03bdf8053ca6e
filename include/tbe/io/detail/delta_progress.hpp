// Writing the rows of a delta into an owner, in slices, and deciding whether that owner may take them.
#pragma once

#include "delta_reader.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Its entries are the erased keys, which make room, and then the rows.
struct DeltaProgress {
  std::string path;
  bool prepared = false;
  DeltaRows rows;
  std::int64_t committed = -1;  // Entries; -1 before the first slice.
  std::uint64_t made_for = 0;   // The fingerprint of the tables, with their capacities.
  std::uint64_t forms = 0;      // The same without.
  std::vector<Growth> growths;  // For each table that is outgrown.
  Span<const std::byte> encoded;
  Buffer on_device;
  Buffer scratch;

  std::int64_t size() const { return size_of(rows.list.erased.rows) + size_of(rows.list.ids.rows); }
  bool done() const { return prepared && committed == size(); }

  History halfway() const {
    History history = rows.leads_to;
    history.version = version_between(rows.from_version, history.version);
    return history;
  }
  /// Where the slices so far have taken the tables.
  History reached() const { return done() ? rows.leads_to : halfway(); }

  /// Tables that have no identity adopt the delta's. A delta of format 1 has none, so only its version can vouch for
  /// it, and every history starts at version 0.
  bool is_foreign_to(const History& tables) const {
    if (tables.identity == History::unnamed) return false;
    return rows.leads_to.identity == History::unnamed ? rows.from_version == 0
                                                      : rows.leads_to.identity != tables.identity;
  }

  TBE_DETAIL_COLD FileStatus check_follows(const History& tables) const {
    if (!prepared) return invalid("the delta was not filled by a successful prepare_delta");
    if (tables.identity == strayed)
      return bad_file(
          path, "the tables have been changed in another way, or a load of them has failed; load a checkpoint first");
    if (is_foreign_to(tables))
      return bad_file(path, "it is from another history: its trainer's is ", to_hex(rows.leads_to.identity),
                      ", but the tables follow ", to_hex(tables.identity), "; load a checkpoint of that trainer first");
    const std::uint64_t current = tables.version;
    const std::uint64_t version = rows.leads_to.version;
    if (current == rows.from_version && tables.step != History::unknown_step &&
        tables.step + tables.writes < rows.unsent_until)
      return bad_file(path,
                      "it lacks rows that the trainer's mark_published dropped after the tables' last file; load a "
                      "newer checkpoint first");
    if (current == rows.from_version || current == version_between(rows.from_version, version)) return {};
    const char* cause = "it is from another history, as after a restart of the trainer from an older checkpoint";
    if (current == version) {
      cause = "it has been applied already";
    } else if (count_in(current) < count_in(rows.from_version)) {
      cause = "a delta before it was missed";
    } else if (count_in(current) > count_in(version)) {
      cause = "it is an old one";
    }
    return bad_file(path, cause, ": it leads from ", version_text(rows.from_version), " to ", version_text(version),
                    ", but the tables are at ", version_text(current));
  }
};

template <class Bags>
class DeltaCommit {
 public:
  DeltaCommit(const Bags& server, DeltaProgress& delta, const typename Bags::device_type& device)
      : server_(server), model_(Access::model(server)), delta_(delta), rows_(delta.rows), device_(device) {}

  /// Brings the rows to the device, with all the memory that writing them takes. It returns when it is done.
  Status place() {
    const BoundTables& tables = model_.tables();
    RowList& list = rows_.list;
    delta_.made_for = tables.encodings.fingerprint;
    delta_.forms = forms();
    TBE_DETAIL_TRY(list.upload(model_.source(), device_));
    if (!rows_.encoded.empty()) delta_.encoded = rows_.encoded;
    if (!Bags::device_type::on_host && !rows_.encoded.empty()) {
      TBE_DETAIL_TRY(delta_.on_device.reserve(rows_.encoded.size(), model_.source(), "the rows of a delta"));
      TBE_DETAIL_TRY(device_.copy(delta_.on_device.bytes().data(), rows_.encoded.data(), rows_.encoded.size()));
      delta_.encoded = {delta_.on_device.bytes().data(), std::exchange(rows_.encoded, {}).size()};
    }
    std::size_t bytes =
        list.erased_keys.empty() ? 0 : bytes_for<KeyList>(tables.layout, min(piece, size_of(list.erased_keys)));
    // A slice may start anywhere, but never crosses the end of a piece.
    for (std::int64_t first = 0; first < size_of(list.rows); first += piece)
      bytes = max(bytes, update_bytes(tables, update_of({first, min(first + piece, size_of(list.rows))})));
    TBE_DETAIL_TRY(delta_.scratch.reserve(bytes, model_.source(), "an update"));
    // A copy waits, so any stream can commit.
    return device_.copy(nullptr, nullptr, 0);
  }

  /// Does, beside the lookups, all the work of growing that does not disturb them.
  Status anticipate() {
    if (const Overlay* overlay = model_.overlay())
      overlay->request(AnyRowIds(rows_.list.ids).source(model_.tables().list));
    delta_.growths = std::vector<Growth>(rows_.outgrown.size());
    for (std::size_t table = 0; table < delta_.growths.size(); ++table) TBE_DETAIL_TRY(prepare_growth(table));
    return {};
  }

  Status fit() {
    if (model_.tables().encodings.fingerprint == delta_.made_for) return {};
    if (is_quantized<Bags> && forms() == delta_.forms) return place();
    return invalid("the delta was not prepared for tables like these; after grow, prepare it again");
  }

  /// Makes the checks that depend on the tables' rows and keys. Then it erases the keys that a delta could not list.
  FileStatus begin(Bags& server) {
    for (int table = 0; !rows_.held.empty() && table < server.layout().table_count(); ++table) {
      std::vector<std::int64_t> own;
      for (const HeldKeys& held : rows_.held) {
        if (held.table != table) continue;
        if (own.empty()) TBE_DETAIL_TRY(server.try_keys(table, own, device_));
        for (const std::int64_t key : own)
          if (held.has_lost(key)) stale_.erased_keys.push_back(key);
      }
      stale_.close_table(table, 0);
    }
    TBE_DETAIL_TRY(stale_.upload(model_.source(), device_));
    // Rows that `mark_published` dropped right after the tables' checkpoint are no longer ahead.
    const History history = server.history();
    const bool were_dropped = rows_.unsent_until != 0 && rows_.unsent_until == history.step + history.writes;
    for (int table = 0; rows_.accounts_for_rows && !were_dropped && table < server.layout().table_count(); ++table)
      TBE_DETAIL_TRY(check_covers(table));
    for (const SharedTable& shard : rows_.shards) TBE_DETAIL_TRY(check_room(shard));
    // It prepares again what a change of the tables has outdated. The old memory stays, since freeing takes long.
    for (std::size_t place = 0; place < delta_.growths.size(); ++place) {
      const OutgrownTable& table = rows_.outgrown[place];
      if (capacity_for(table) == 0 || !can_move(server)) return too_many_keys(delta_.path, table.described, table.keys);
      TBE_DETAIL_TRY(prepare_growth(place));
    }
    for (Growth& growth : delta_.growths) {
      TBE_DETAIL_TRY(call_model(server, device_, &Model::finish_growth, growth));
      Access::view_table(server, growth.table);
    }
    TBE_DETAIL_TRY(fit());
    if (stale_.erased_keys.empty()) return {};
    TBE_DETAIL_TRY(server.try_erase(stale_.erased, device_));
    return device_.copy(nullptr, nullptr, 0);
  }

  /// It allocates nothing.
  Status write(Range entries) {
    const std::int64_t keys = size_of(rows_.list.erased.rows);
    return Access::attempt(server_, device_, [&](auto& lease) -> Status {
      for (std::int64_t first = entries.begin; first < min(entries.end, keys); first += piece) {
        const Range some{first, min(first + piece, min(entries.end, keys))};
        TBE_DETAIL_TRY(model_.erase_in(part_of(rows_.list.erased, some), delta_.scratch.bytes(), lease));
      }
      for (Range some{0, max(entries.begin, keys) - keys}; some.end < entries.end - keys;) {
        some = {some.end, min(some.end / piece * piece + piece, entries.end - keys)};
        TBE_DETAIL_TRY(model_.update_in(update_of(some), delta_.scratch.bytes(), lease));
      }
      return {};
    });
  }

 private:
  using Model = ModelOf<Bags>;
  /// An update needs over a hundred bytes of scratch for each key, so a slice is written in pieces of so many entries.
  static constexpr std::int64_t piece = 8192;

  std::uint64_t forms() const {
    std::uint64_t hash = body_of(server_.layout()).shape;
    for (const StoredTable& table : model_.store().tables) hash = hash_format(hash, table.format, table.fp8);
    return hash;
  }

  /// A table doubles at most, unless the delta's own rows need more: a number in a file must not cost any memory.
  /// It is 0 if those rows are too few to explain the trainer's keys.
  std::int64_t capacity_for(const OutgrownTable& table) const {
    const std::int64_t now = server_.layout().table(table.table).rows;
    if (table.keys <= now) return now;
    if (table.keys > now + entries_of(table.table, rows_.list.tables).size()) return 0;
    return max(table.keys, min(table.trainer_rows, 2 * now));
  }

  Status prepare_growth(std::size_t place) {
    return Access::attempt(server_, device_, [&](auto& lease) -> Status {
      TBE_DETAIL_TRY(lease.pause());
      const std::int64_t capacity = capacity_for(rows_.outgrown[place]);
      if (capacity == 0 || model_.is_current(delta_.growths[place])) return {};
      return model_.prepare_growth(rows_.outgrown[place].table, capacity, delta_.growths[place], lease);
    });
  }

  RowUpdate update_of(Range entries) const {
    const std::int64_t first = rows_.byte_of(entries.begin);
    const Span<const std::byte> values(delta_.encoded.data() + first, rows_.byte_of(entries.end) - first);
    return {part_of(rows_.list.ids, entries), row_values_of<void>(values), {}, /*at_once=*/true};
  }

  static Range entries_of(int table, const std::vector<std::int32_t>& tables) {
    const auto [first, end] = std::equal_range(tables.begin(), tables.end(), table);
    return {first - tables.begin(), end - tables.begin()};
  }

  /// Calls `take(row)` for each key of one table that is written or erased, and that the server holds.
  template <class Take>
  Status each_held(int table, const Take& take) const {
    const RowList& list = rows_.list;
    std::vector<std::int64_t> found;
    for (const RowIds<std::int64_t>& keys : {part_of(list.ids, entries_of(table, list.tables)),
                                             part_of(list.erased, entries_of(table, list.erased_tables)),
                                             part_of(stale_.erased, entries_of(table, stale_.erased_tables))}) {
      for (std::int64_t first = 0; first < size_of(keys.rows); first += piece) {
        const RowIds<std::int64_t> some = part_of(keys, {first, min(first + piece, size_of(keys.rows))});
        TBE_DETAIL_TRY(call_model(server_, device_, &Model::find_rows, some, found));
        for (const std::int64_t row : found)
          if (row != no_row) take(row);
      }
    }
    return {};
  }

  /// A trainer that has gone back to an earlier checkpoint may never send some rows that the tables have from a later.
  FileStatus check_covers(int table) const {
    const Span<const std::uint8_t> bits = model_.store()[table].ahead;
    if (bits.empty()) return {};
    std::vector<std::uint8_t> ahead(bits.size());
    std::copy(bits.begin(), bits.end(), ahead.begin());
    const auto cover = [&](std::int64_t row) {
      if (row / 8 < size_of(ahead)) set_bit(ahead, row, false);
    };
    const bool has_keys = server_.layout().table(table).keys.has_value();
    if (has_keys) TBE_DETAIL_TRY(each_held(table, cover));
    for (Range own = entries_of(table, rows_.list.tables); !has_keys && own.size() > 0; ++own.begin)
      cover(Span(rows_.list.rows)[own.begin]);
    if (!has_any_bit(ahead)) return {};
    return bad_file(delta_.path, "its trainer has gone back to before the checkpoint that table ", table,
                    " was loaded from, and has trained differently; load a checkpoint of that trainer first");
  }

  /// A delta must not make a shard evict a key.
  FileStatus check_room(const SharedTable& shard) const {
    KeyCounts counts;
    TBE_DETAIL_TRY(device_.copy(nullptr, nullptr, 0));
    TBE_DETAIL_TRY(server_.try_key_counts(shard.table, counts));
    std::int64_t needed = counts.held + entries_of(shard.table, rows_.list.tables).size();
    if (needed > shard.described.rows) TBE_DETAIL_TRY(each_held(shard.table, [&](std::int64_t /*row*/) { --needed; }));
    return needed <= shard.described.rows ? FileStatus() : too_many_keys(delta_.path, shard.described, needed);
  }

  const Bags& server_;
  Model& model_;
  DeltaProgress& delta_;
  DeltaRows& rows_;
  const typename Bags::device_type& device_;
  RowList stale_;  // The keys that the server has and the trainer has not.
};

TBE_DETAIL_IO_NAMESPACE_END
