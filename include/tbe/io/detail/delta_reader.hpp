// Reading back the rows of a delta that an owner has, in that owner's formats.
#pragma once

#include "extras.hpp"
#include "keys.hpp"
#include "versions.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// All the keys of a trainer's table, where a delta could not list those that have gone.
struct HeldKeys {
  int table;
  Keys shard;
  std::vector<std::int64_t> keys;  // Sorted.
  bool is_alone;                   // The owner's table takes keys from no other.

  bool has_lost(std::int64_t key) const {
    return key != no_row && (is_alone || rank_of_key(key, shard.ranks) == shard.rank) &&
           !std::binary_search(keys.begin(), keys.end(), key);
  }
};

/// A keyed table of the owner's that takes only some keys of a trainer's table, so the file does not say how many.
struct SharedTable {
  int table;
  SavedTable described;
};

/// A keyed table of the owner's that has fewer rows than the trainer has keys.
struct OutgrownTable {
  int table;
  SavedTable described;
  std::int64_t keys;
  std::int64_t trainer_rows;
};

/// An update of an owner's rows, checked on the host so that no device can find a fault in it.
struct DeltaRows {
  struct TableStart {
    std::int64_t entry;
    std::int64_t byte;
    std::int64_t row_bytes;
  };

  std::uint64_t from_version = 0;
  History leads_to;
  std::int64_t unsent_until = 0;
  bool accounts_for_rows = false;
  RowList list;
  std::vector<std::byte> encoded;
  std::vector<TableStart> starts;  // One for each table.
  std::vector<HeldKeys> held;
  std::vector<SharedTable> shards;
  std::vector<OutgrownTable> outgrown;
  HeldExtras extras;

  /// Where an entry starts among the encoded rows, or where they end.
  std::int64_t byte_of(std::int64_t entry) const {
    const TableStart& start = Span(starts)[Span(list.tables)[min(entry, size_of(list.tables) - 1)]];
    return start.byte + (entry - start.entry) * start.row_bytes;
  }
};

class DeltaReader {
 public:
  DeltaReader(const OwnerView& owner, DeltaRows& rows) : owner_(owner), rows_(rows) {}

  TBE_DETAIL_COLD FileStatus read(const std::string& path, const LoadOptions& options) {
    if (options.weights_only || options.partial || options.allow_other_settings || !options.renamed.empty())
      return invalid("of LoadOptions, a delta takes only checksums, tensors and strings");
    TBE_DETAIL_TRY(file_.open(path, {options.checksums}));
    const Manifest& delta = file_.manifest;
    if (delta.kind != FileKind::delta) return bad_file(path, "it is a checkpoint, not a delta");
    if (count_in(delta.version) != count_in(delta.from_version + 1))
      return bad_file(path, "it leads from ", version_text(delta.from_version), " to ", version_text(delta.version));
    rows_.from_version = delta.from_version;
    rows_.leads_to = delta.history();
    rows_.unsent_until = delta.unsent_until;
    rows_.accounts_for_rows = file_.accounts_for_rows();
    const Catalog catalog({&file_, 1}, owner_, Catalog::Purpose::delta);
    std::vector<std::vector<Shard>> shards(owner_.tables.size());
    std::int64_t entries = 0;
    std::int64_t bytes = 0;
    for (std::size_t place = 0; place < shards.size(); ++place) {
      const LiveTable& table = owner_.tables[place];
      TBE_DETAIL_TRY(catalog.find(table, shards[place]));
      for (const Shard& shard : shards[place]) {
        entries += min(shard.table->stored_rows, table.rows);
        bytes += min(shard.table->stored_rows, table.rows) * min(table.row_bytes(), shard.table->row_bytes() + 1);
      }
    }
    // Lists that doubled as they grew would take three times their size.
    rows_.list.rows.reserve(static_cast<std::size_t>(entries));
    rows_.list.tables.reserve(static_cast<std::size_t>(entries));
    rows_.encoded.reserve(static_cast<std::size_t>(bytes));
    for (int place = 0; place < size_of(owner_.tables); ++place) {
      const LiveTable& table = Span(owner_.tables)[place];
      const std::vector<Shard>& own = Span(shards)[place];
      rows_.starts.push_back({size_of(rows_.list.rows), size_of(rows_.encoded), table.row_bytes()});
      if (!own.empty()) TBE_DETAIL_TRY(check_poolings(table, *own[0].table));
      for (const Shard& shard : own) TBE_DETAIL_TRY(append(table, shard));
      if (table.keys) TBE_DETAIL_TRY(append_erased(place, own));
      rows_.list.close_table(place, table.dim);
    }
    return rows_.extras.read(file_, options);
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
    if (bits_of(shard.table->format) <= bits_of(table.format))
      TBE_DETAIL_TRY(check_same_encoding(owner_, table, shard,
                                         "; a server converts only wider rows, and DeltaOptions sets their format"));
    const auto [known, is_new] = ids_.try_emplace(shard.table);
    std::vector<std::int64_t>& ids = known->second;
    if (is_new) TBE_DETAIL_TRY(read_ids(*shard.table, ids));
    const auto entry_of = [&](std::int64_t row) { return std::lower_bound(ids.begin(), ids.end(), row) - ids.begin(); };
    const Range ours =
        table.keys ? Range{0, size_of(ids)} : Range{entry_of(shard.rows.begin), entry_of(shard.rows.end)};
    return in_parts(ours, 16 * table.dim, [&](Range entries) {
      return append_rows(table, *shard.table, entries, &Span(ids)[entries.begin]);
    });
  }

  FileStatus append_erased(int place, const std::vector<Shard>& shards) {
    const LiveTable& table = Span(owner_.tables)[place];
    std::int64_t held = 0;
    std::int64_t trainer_rows = 0;
    bool takes_all = true;
    std::vector<std::int64_t> keys;
    for (const Shard& shard : shards) {
      takes_all = takes_all && table.holds_share_of(*shard.table);
      if (table.holds_share_of(*shard.table)) held += shard.table->index.counts.held;
      trainer_rows += shard.table->rows;
      TBE_DETAIL_TRY(read_list(file_, shard.table->erased(), keys));
      for (const std::int64_t key : keys)
        if (table.takes_key(*shard.table, key)) rows_.list.erased_keys.push_back(key);
      if (!shard.table->index.lost_departed) continue;
      HeldKeys& all = rows_.held.emplace_back(HeldKeys{place, *shard.table->keys, {}, shards.size() == 1});
      TBE_DETAIL_TRY(read_list(file_, shard.table->held(), all.keys));
      std::sort(all.keys.begin(), all.keys.end());
    }
    if (!takes_all) rows_.shards.push_back({place, table});
    if (held <= table.rows) return {};
    rows_.outgrown.push_back({place, table, held, trainer_rows});
    return table.can_follow_growth && takes_all ? FileStatus() : too_many_keys(file_.path(), table, held);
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

TBE_DETAIL_IO_NAMESPACE_END
