// Reading back the rows of a delta that an owner has, in that owner's formats, and writing them in slices.
#pragma once

#include "../../buffers.hpp"
#include "keys.hpp"
#include "versions.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// An update of an owner's rows, checked on the host so that no device can find a fault in it.
struct DeltaRows {
  std::uint64_t from_version = 0;
  History leads_to;
  std::int64_t unsent_until = 0;
  RowList list;
  std::vector<std::byte> encoded;
  RowList erased;
};

class DeltaReader {
 public:
  DeltaReader(const OwnerView& owner, DeltaRows& rows) : owner_(owner), rows_(rows) {}

  TBE_DETAIL_COLD FileStatus read(const std::string& path, Checksums checksums) {
    TBE_DETAIL_TRY(file_.open(path, {checksums}));
    const Manifest& delta = file_.manifest;
    if (delta.kind != FileKind::delta) return bad_file(path, "it is a checkpoint, not a delta");
    if (count_in(delta.version) != count_in(delta.from_version + 1))
      return bad_file(path, "it leads from ", version_text(delta.from_version), " to ", version_text(delta.version));
    rows_.from_version = delta.from_version;
    rows_.leads_to = delta.history();
    rows_.unsent_until = delta.unsent_until;
    const Catalog catalog({&file_, 1}, owner_, Catalog::Purpose::delta);
    std::vector<Shard> shards;
    for (int place = 0; place < size_of(owner_.tables); ++place) {
      const LiveTable& table = Span(owner_.tables)[place];
      TBE_DETAIL_TRY(catalog.find(table, shards));
      if (!shards.empty()) TBE_DETAIL_TRY(check_poolings(table, *shards[0].table));
      for (const Shard& shard : shards) TBE_DETAIL_TRY(append(table, shard));
      if (table.keys) TBE_DETAIL_TRY(append_erased(table, shards));
      rows_.list.tables.resize(rows_.list.rows.size(), place);
      rows_.erased.tables.resize(rows_.erased.rows.size(), place);
    }
    return {};
  }

 private:
  FileStatus check_poolings(const LiveTable& table, const SavedTable& saved) const {
    for (std::size_t place = 0; saved.poolings.size() == table.poolings.size() && place < table.poolings.size();
         ++place) {
      if (pooling_text(table.poolings[place]) == pooling_text(saved.poolings[place])) continue;
      return bad_file(file_.path(), "feature ", table.features[place], " is pooled by ",
                      pooling_text(table.poolings[place]), ", but by ", pooling_text(saved.poolings[place]),
                      " in the trainer");
    }
    return {};
  }

  FileStatus append(const LiveTable& table, const Shard& shard) {
    if (bits_of(shard.table->format) <= bits_of(table.format)) {
      TBE_DETAIL_TRY(check_same_encoding(owner_, table, shard,
                                         "; a server converts only wider rows, and DeltaOptions sets their format"));
    }
    const auto [known, is_new] = ids_.try_emplace(shard.table);
    std::vector<std::int64_t>& ids = known->second;
    if (is_new) TBE_DETAIL_TRY(read_ids(*shard.table, ids));
    const auto entry_of = [&](std::int64_t row) { return std::lower_bound(ids.begin(), ids.end(), row) - ids.begin(); };
    const Range ours =
        table.keys ? Range{0, size_of(ids)} : Range{entry_of(shard.rows.begin), entry_of(shard.rows.end)};
    return in_parts(ours, 4 * table.dim, [&](Range entries) {
      return append_rows(table, *shard.table, entries, &Span(ids)[entries.begin]);
    });
  }

  FileStatus append_erased(const LiveTable& table, const std::vector<Shard>& shards) {
    std::int64_t held = 0;
    std::vector<std::int64_t> keys;
    for (const Shard& shard : shards) {
      if (table.holds_share_of(*shard.table)) held += shard.table->index.counts.held;
      TBE_DETAIL_TRY(read_list(file_, shard.table->erased(), keys));
      for (const std::int64_t key : keys)
        if (table.takes_key(*shard.table, key)) rows_.erased.rows.push_back(key);
    }
    return held <= table.rows ? FileStatus() : too_many_keys(file_.path(), table, held);
  }

  FileStatus read_ids(const SavedTable& table, std::vector<std::int64_t>& ids) const {
    TBE_DETAIL_TRY(read_list(file_, table.ids(), ids));
    for (std::size_t entry = 0; entry < ids.size(); ++entry) {
      const std::int64_t id = ids[entry];
      const bool exists = table.keys ? id != no_row : id >= table.range().begin && id < table.range().end;
      if (!exists || (entry != 0 && id <= ids[entry - 1]))
        return bad_file(file_.path(), "id ", id, " is out of order, or outside ", table.label());
    }
    return {};
  }

  FileStatus append_rows(const LiveTable& table, const SavedTable& saved, Range entries, const std::int64_t* ids) {
    const RowEncoding from = file_.manifest.encoding(saved);
    const RowEncoding to = owner_.manifest.encoding(table);
    TBE_DETAIL_TRY(file_.read(saved.weights().name, {entries.begin * from.row_bytes(), entries.end * from.row_bytes()},
                              resized(staging_, entries.size() * from.row_bytes())));
    float* values = resized(values_, table.dim);
    for (std::int64_t entry = 0; entry < entries.size(); ++entry) {
      if (table.keys && !table.takes_key(saved, ids[entry])) continue;
      const std::byte* source = staging_.data() + entry * from.row_bytes();
      const std::int64_t before = size_of(rows_.encoded);
      std::byte* row = resized(rows_.encoded, before + to.row_bytes()) + before;
      rows_.list.rows.push_back(ids[entry] - table.first_row);
      if (from.format == to.format) {
        std::copy_n(source, to.row_bytes(), row);
      } else {
        decode_row(from, source, values);
        if (!encode_on_host(to, values, row)) return bad_file(file_.path(), table.unholdable(ids[entry]));
      }
    }
    return {};
  }

  const OwnerView& owner_;
  DeltaRows& rows_;
  SavedFile file_;
  std::map<const SavedTable*, std::vector<std::int64_t>> ids_;
  std::vector<std::byte> staging_;
  std::vector<float> values_;
};

struct DeltaProgress {
  std::string path;
  bool prepared = false;
  std::uint64_t from_version = 0;
  History leads_to;
  std::int64_t unsent_until = 0;
  RowList erased;  // These entries come first, and make room for the others.
  UpdateBuffer update;
  std::int64_t committed = -1;  // Entries; -1 before the first slice.

  std::int64_t size() const { return size_of(erased.rows) + update.size(); }
  bool done() const { return prepared && committed == size(); }

  template <class Bags>
  Status write(Bags& server, Range entries, OptionalDevice<typename Bags::device_type> on) const {
    // An update that no longer fits the tables must be refused before any key is erased.
    const History before = server.history();
    TBE_DETAIL_TRY(server.try_commit(update, {0, 0}, on));
    server.set_history(before);
    const std::int64_t keys = size_of(erased.rows);
    if (const std::int64_t count = min(entries.end, keys) - entries.begin; count > 0) {
      const RowIds<std::int64_t> some{{&erased.ids.tables[entries.begin], count},
                                      {&erased.ids.rows[entries.begin], count}};
      TBE_DETAIL_TRY(server.try_erase(some, on));
    }
    const Range rows{max(entries.begin, keys) - keys, entries.end - keys};
    return rows.size() > 0 ? server.try_commit(update, {rows.begin, rows.size()}, on) : Status{};
  }

  /// Where the slices so far have taken the tables.
  History reached() const {
    return {done() ? leads_to.version : version_between(from_version, leads_to.version), leads_to.identity,
            leads_to.step, leads_to.writes};
  }

  /// Tables that have no identity adopt the delta's. A delta of format 1 has none, so only its version can vouch for
  /// it, and every history starts at version 0.
  bool is_foreign_to(const History& tables) const {
    if (tables.identity == History::unnamed) return false;
    return leads_to.identity == History::unnamed ? from_version == 0 : leads_to.identity != tables.identity;
  }

  TBE_DETAIL_COLD FileStatus check_follows(const History& tables) const {
    if (!prepared) return invalid("the delta was not filled by a successful prepare_delta");
    if (tables.identity == strayed)
      return bad_file(
          path, "the tables have been changed in another way, or a load of them has failed; load a checkpoint first");
    if (is_foreign_to(tables)) {
      return bad_file(path, "it is from another history: its trainer's is ", to_hex(leads_to.identity),
                      ", but the tables follow ", to_hex(tables.identity), "; load a checkpoint of that trainer first");
    }
    const std::uint64_t current = tables.version;
    const std::uint64_t version = leads_to.version;
    if (current == from_version && tables.step != History::unknown_step && tables.step + tables.writes < unsent_until)
      return bad_file(path,
                      "it lacks rows that the trainer's mark_published dropped after the tables' last file; load a "
                      "newer checkpoint first");
    if (current == from_version || current == version_between(from_version, version)) return {};
    const char* cause = "it is from another history, as after a restart of the trainer from an older checkpoint";
    if (current == version) {
      cause = "it has been applied already";
    } else if (count_in(current) < count_in(from_version)) {
      cause = "a delta before it was missed";
    } else if (count_in(current) > count_in(version)) {
      cause = "it is an old one";
    }
    return {Status(Code::bad_file, "cannot load"),
            text(" ", path, ": ", cause, ": it leads from ", version_text(from_version), " to ", version_text(version),
                 ", but the tables are at ", version_text(current))};
  }
};

TBE_DETAIL_IO_NAMESPACE_END
