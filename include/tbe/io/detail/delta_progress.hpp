// Writing the rows of a delta into an owner, in slices, and deciding whether that owner may take them.
#pragma once

#include "../../buffers.hpp"
#include "delta_reader.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Its entries are the erased keys, which make room, and then the rows.
struct DeltaProgress {
  /// An update needs over a hundred bytes of scratch for each key, so a slice is written in pieces of this many
  /// entries.
  static constexpr std::int64_t piece = 8192;

  std::string path;
  bool prepared = false;
  DeltaRows rows;
  std::int64_t committed = -1;  // Entries; -1 before the first slice.

  std::int64_t size() const { return size_of(rows.list.erased.rows) + size_of(rows.list.ids.rows); }
  bool done() const { return prepared && committed == size(); }

  /// Brings the rows to the device, with all the memory that writing them takes. It returns when it is done.
  template <class Bags>
  Status place(const Bags& server, const typename Bags::device_type& device) {
    const BoundTables& tables = Access::contents(server.tables());
    const MemorySource& source = Access::model(server).source();
    made_for_ = tables.encodings.fingerprint;
    forms_ = forms_of(server);
    encoded_ = rows.encoded;
    TBE_DETAIL_TRY(rows.list.upload(source, device));
    if constexpr (!Bags::device_type::on_host) {
      TBE_DETAIL_TRY(on_device_.reserve(encoded_.size(), source, "the rows of a delta"));
      TBE_DETAIL_TRY(device.copy(on_device_.bytes().data(), encoded_.data(), encoded_.size()));
      encoded_ = {on_device_.bytes().data(), encoded_.size()};
      rows.encoded = std::vector<std::byte>();
    }
    std::size_t bytes = 0;
    for (std::int64_t first = 0; first < size_of(rows.list.rows); first += piece) {
      // A slice may start anywhere, but never crosses the end of a piece.
      bytes = max(bytes, update_bytes(tables, update_of({first, min(first + piece, size_of(rows.list.rows))})));
    }
    if (!rows.list.erased_keys.empty())
      bytes = max(bytes, bytes_for<KeyList>(tables.layout, min(piece, size_of(rows.list.erased_keys))));
    TBE_DETAIL_TRY(scratch_.reserve(bytes, source, "an update"));
    // A copy waits, so any stream can commit.
    return device.copy(nullptr, nullptr, 0);
  }

  /// Does, beside the lookups, all the work of growing that does not disturb them.
  template <class Bags>
  Status anticipate(const Bags& server, const typename Bags::device_type& device) {
    if constexpr (is_quantized<Bags>) {
      if (const Overlay* overlay = Access::model(server).overlay())
        overlay->request(AnyRowIds(rows.list.ids).source(Access::contents(server.tables()).list));
      growths_ = std::vector<Growth>(rows.outgrown.size());
      for (std::size_t place = 0; place < growths_.size(); ++place)
        TBE_DETAIL_TRY(prepare_growth(server, place, device));
    }
    return {};
  }

  template <class Bags>
  Status fit(const Bags& server, const typename Bags::device_type& device) {
    if (Access::contents(server.tables()).encodings.fingerprint == made_for_) return {};
    return is_quantized<Bags> && forms_of(server) == forms_
               ? place(server, device)
               : invalid("the delta was not prepared for tables like these; after grow, prepare it again");
  }

  /// Makes the checks that depend on the tables' rows and keys. Then it erases the keys that a delta could not list.
  template <class Bags>
  FileStatus begin(Bags& server, const typename Bags::device_type& device) {
    RowList stale;
    for (int table = 0; !rows.held.empty() && table < server.layout().table_count(); ++table) {
      std::vector<std::int64_t> own;
      for (const HeldKeys& held : rows.held) {
        if (held.table != table) continue;
        if (own.empty()) TBE_DETAIL_TRY(server.try_keys(table, own, device));
        std::copy_if(own.begin(), own.end(), std::back_inserter(stale.erased_keys),
                     [&](std::int64_t key) { return held.has_lost(key); });
      }
      stale.close_table(table, 0);
    }
    TBE_DETAIL_TRY(stale.upload(Access::model(server).source(), device));
    // Rows that `mark_published` dropped right after the tables' checkpoint are no longer ahead.
    const History history = server.history();
    const bool were_dropped = rows.unsent_until != 0 && rows.unsent_until == history.step + history.writes;
    for (int table = 0; rows.accounts_for_rows && !were_dropped && table < server.layout().table_count(); ++table)
      TBE_DETAIL_TRY(check_covers(server, table, stale, device));
    for (const SharedTable& shard : rows.shards) TBE_DETAIL_TRY(check_room(server, shard, stale, device));
    if constexpr (is_quantized<Bags>) TBE_DETAIL_TRY(grow(server, device));
    if (stale.erased_keys.empty()) return {};
    TBE_DETAIL_TRY(server.try_erase(stale.erased, device));
    return device.copy(nullptr, nullptr, 0);
  }

  /// It allocates nothing.
  template <class Bags>
  Status write(Bags& server, Range entries, const typename Bags::device_type& device) {
    const std::int64_t keys = size_of(rows.list.erased.rows);
    auto& model = Access::model(server);
    return Access::attempt(server, device, [&](auto& lease) -> Status {
      for (std::int64_t first = entries.begin; first < min(entries.end, keys); first += piece) {
        const Range some{first, min(first + piece, min(entries.end, keys))};
        TBE_DETAIL_TRY(model.erase_in(part_of(rows.list.erased, some), scratch_.bytes(), lease));
      }
      for (Range some{0, max(entries.begin, keys) - keys}; some.end < entries.end - keys;) {
        some = {some.end, min(some.end / piece * piece + piece, entries.end - keys)};
        TBE_DETAIL_TRY(model.update_in(update_of(some), scratch_.bytes(), lease));
      }
      return {};
    });
  }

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
    if (is_foreign_to(tables)) {
      return bad_file(path, "it is from another history: its trainer's is ", to_hex(rows.leads_to.identity),
                      ", but the tables follow ", to_hex(tables.identity), "; load a checkpoint of that trainer first");
    }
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
    return {Status(Code::bad_file, "cannot load"),
            text(" ", path, ": ", cause, ": it leads from ", version_text(rows.from_version), " to ",
                 version_text(version), ", but the tables are at ", version_text(current))};
  }

 private:
  /// A hash of all that the rows were read for, but the capacities.
  template <class Bags>
  static std::uint64_t forms_of(const Bags& server) {
    std::uint64_t hash = body_of(server.layout()).shape;
    for (const StoredTable& table : Access::model(server).store().tables) {
      for (const int value : {static_cast<int>(table.format), table.fp8.exponent_bits, table.fp8.exponent_bias})
        hash = hash_combine(hash, value);
    }
    return hash;
  }

  /// A table doubles at most, unless the delta's own rows need more: a number in a file must not cost any memory.
  /// It is 0 if those rows are too few to explain the trainer's keys.
  std::int64_t capacity_for(const OutgrownTable& table, const Layout& layout) const {
    const std::int64_t now = layout.table(table.table).rows;
    if (table.keys <= now) return now;
    if (table.keys > now + entries_of(table.table, rows.list.tables).size()) return 0;
    return max(table.keys, min(table.trainer_rows, 2 * now));
  }

  template <class Bags>
  Status prepare_growth(const Bags& server, std::size_t place, const typename Bags::device_type& device) {
    auto& model = Access::model(server);
    return Access::attempt(server, device, [&](auto& lease) -> Status {
      TBE_DETAIL_TRY(lease.pause());
      const OutgrownTable& table = rows.outgrown[place];
      const std::int64_t capacity = capacity_for(table, server.layout());
      if (capacity == 0 || model.is_current(growths_[place])) return {};
      return model.prepare_growth(table.table, capacity, growths_[place], lease);
    });
  }

  /// It prepares again what a change of the tables has outdated. The old memory stays here, since freeing takes long.
  template <class Bags>
  FileStatus grow(Bags& server, const typename Bags::device_type& device) {
    for (std::size_t place = 0; place < growths_.size(); ++place) {
      const OutgrownTable& table = rows.outgrown[place];
      if (capacity_for(table, server.layout()) == 0 || !can_move(server))
        return too_many_keys(path, table.described, table.keys);
      TBE_DETAIL_TRY(prepare_growth(server, place, device));
    }
    for (Growth& growth : growths_) {
      TBE_DETAIL_TRY(Access::attempt(server, device,
                                     [&](auto& lease) { return Access::model(server).finish_growth(growth, lease); }));
      Access::view_table(server, growth.table);
    }
    return fit(server, device);
  }

  RowUpdate update_of(Range entries) const {
    const std::int64_t first = rows.byte_of(entries.begin);
    const Span<const std::byte> values(encoded_.data() + first, rows.byte_of(entries.end) - first);
    return {part_of(rows.list.ids, entries), row_values_of<void>(values), {}, /*at_once=*/true};
  }

  static Range entries_of(int table, const std::vector<std::int32_t>& tables) {
    const auto [first, end] = std::equal_range(tables.begin(), tables.end(), table);
    return {first - tables.begin(), end - tables.begin()};
  }

  /// Calls `take(row)` for each key of one table that is written or erased, and that the server holds.
  template <class Bags, class Take>
  Status each_held(const Bags& server, int table, const RowList& stale, const typename Bags::device_type& device,
                   const Take& take) const {
    std::vector<std::int64_t> found;
    for (const RowIds<std::int64_t>& keys : {part_of(rows.list.ids, entries_of(table, rows.list.tables)),
                                             part_of(rows.list.erased, entries_of(table, rows.list.erased_tables)),
                                             part_of(stale.erased, entries_of(table, stale.erased_tables))}) {
      for (std::int64_t first = 0; first < size_of(keys.rows); first += piece) {
        const RowIds<std::int64_t> some = part_of(keys, {first, min(first + piece, size_of(keys.rows))});
        TBE_DETAIL_TRY(Access::attempt(
            server, device, [&](auto& lease) { return Access::model(server).find_rows(some, found, lease); }));
        for (const std::int64_t row : found)
          if (row != no_row) take(row);
      }
    }
    return {};
  }

  /// A trainer that has gone back to an earlier checkpoint may never send some rows that the tables have from a later.
  template <class Bags>
  FileStatus check_covers(const Bags& server, int table, const RowList& stale,
                          const typename Bags::device_type& device) const {
    const Span<const std::uint8_t> bits = Access::model(server).store()[table].ahead;
    std::vector<std::uint8_t> ahead(bits.begin(), bits.end());
    if (ahead.empty()) return {};
    const auto cover = [&](std::int64_t row) {
      if (row / 8 < size_of(ahead)) Span<std::uint8_t>{ahead}[row / 8] &= static_cast<std::uint8_t>(~(1 << row % 8));
    };
    if (server.layout().table(table).keys) {
      TBE_DETAIL_TRY(each_held(server, table, stale, device, cover));
    } else {
      for (Range own = entries_of(table, rows.list.tables); own.size() > 0; ++own.begin)
        cover(Span(rows.list.rows)[own.begin]);
    }
    if (std::all_of(ahead.begin(), ahead.end(), [](std::uint8_t byte) { return byte == 0; })) return {};
    return bad_file(path, "its trainer has gone back to before the checkpoint that table ", table,
                    " was loaded from, and has trained differently; load a checkpoint of that trainer first");
  }

  /// A delta must not make a shard evict a key.
  template <class Bags>
  FileStatus check_room(const Bags& server, const SharedTable& shard, const RowList& stale,
                        const typename Bags::device_type& device) const {
    KeyCounts counts;
    TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
    TBE_DETAIL_TRY(server.try_key_counts(shard.table, counts));
    std::int64_t needed = counts.held + entries_of(shard.table, rows.list.tables).size();
    if (needed > shard.described.rows)
      TBE_DETAIL_TRY(each_held(server, shard.table, stale, device, [&](std::int64_t /*row*/) { --needed; }));
    return needed <= shard.described.rows ? FileStatus() : too_many_keys(path, shard.described, needed);
  }

  std::uint64_t made_for_ = 0;
  std::uint64_t forms_ = 0;
  std::vector<Growth> growths_;  // For each table that is outgrown.
  Span<const std::byte> encoded_;
  Buffer on_device_;
  Buffer scratch_;
};

TBE_DETAIL_IO_NAMESPACE_END
