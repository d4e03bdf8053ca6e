// Writing changed rows to a delta, and reading back those that an owner has.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/owners/results.hpp"
#include "../../encoding.hpp"
#include "../options.hpp"
#include "saving.hpp"
#include "shards.hpp"
#include "versions.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Copies the rows of some entries of a RowList to host floats.
using GatherRows = std::function<Status(Range entries, Span<float> values)>;

class DeltaWriter {
 public:
  DeltaWriter(const RowList& changed, GatherRows gather) : changed_(changed), gather_(std::move(gather)) {}

  TBE_DETAIL_COLD FileStatus write(const OwnerView& owner, const std::string& path, const DeltaOptions& options) {
    TBE_DETAIL_TRY(describe(owner, options));
    TBE_DETAIL_TRY(start_file(file_, path, manifest_, options.total_rows));
    digest_ = manifest_.from_version;
    std::int64_t first = 0;
    for (const SavedTable& table : manifest_.tables) {
      digest_ = hash_combine(digest_, table.stored_rows);
      TBE_DETAIL_TRY(in_parts({first, first + table.stored_rows}, 4 * table.dim + 8,
                              [&](Range entries) { return write_rows(table, entries); }));
      first += table.stored_rows;
    }
    manifest_.version = make_version(count_in(manifest_.from_version) + 1, digest_);
    return file_.commit(metadata_of(manifest_));
  }

  /// What the delta leads to.
  std::uint64_t version() const { return manifest_.version; }

 private:
  Status describe(const OwnerView& owner, const DeltaOptions& options) {
    if (!options.formats.empty() && options.formats.size() != owner.tables.size())
      return invalid("the layout has {} tables, but there are {} row formats", owner.tables.size(),
                     options.formats.size());
    manifest_.kind = FileKind::delta;
    manifest_.from_version = owner.manifest.version;
    manifest_.features = owner.manifest.features;
    manifest_.fp8 = options.fp8;
    manifest_.tables.assign(owner.tables.begin(), owner.tables.end());
    for (SavedTable& table : manifest_.tables) table.stored_rows = 0;
    for (const std::int32_t table : changed_.tables) ++Span(manifest_.tables)[table].stored_rows;
    for (std::size_t table = 0; table < options.formats.size(); ++table)
      manifest_.tables[table].format = options.formats[table];
    return {};
  }

  FileStatus write_rows(const SavedTable& table, Range entries) {
    std::vector<float> values(static_cast<std::size_t>(entries.size() * table.dim));
    std::vector<std::byte> encoded(static_cast<std::size_t>(entries.size() * table.row_bytes()));
    std::vector<std::int64_t> ids(changed_.rows.begin() + entries.begin, changed_.rows.begin() + entries.end);
    TBE_DETAIL_TRY(gather_(entries, values));
    const RowEncoding encoding = manifest_.encoding(table);
    for (std::int64_t entry = 0; entry < entries.size(); ++entry) {
      const std::int64_t id = Span(ids)[entry] += table.first_row;
      if (encode_on_host(encoding, values.data() + entry * table.dim, encoded.data() + entry * encoding.row_bytes()))
        continue;
      return cannot_save(Code::invalid_argument, file_.path(), "row ", id, " of ", table.label(),
                         " has a value that is not finite, or that ", name_of(table.format), " cannot hold");
    }
    digest_ = digest_bytes(digest_bytes(digest_, ids.data(), 8 * ids.size()), encoded.data(), encoded.size());
    TBE_DETAIL_TRY(file_.append(table.ids().name, ids.data(), 8 * size_of(ids)));
    return file_.append(table.weights().name, encoded.data(), size_of(encoded));
  }

  const RowList& changed_;
  GatherRows gather_;
  Manifest manifest_;
  TensorWriter file_;
  std::uint64_t digest_ = 0;
};

/// An update of an owner's rows, checked on the host so that no device can find a fault in it.
struct DeltaRows {
  std::uint64_t from_version = 0;
  std::uint64_t version = 0;
  RowList list;
  std::vector<std::byte> encoded;

  TBE_DETAIL_COLD FileStatus read(const OwnerView& owner, const std::string& path) {
    SavedFile file;
    TBE_DETAIL_TRY(file.open(path));
    if (file.manifest.kind != FileKind::delta) return bad_file(path, "it is a checkpoint, not a delta");
    from_version = file.manifest.from_version;
    version = file.manifest.version;
    if (count_in(version) != count_in(from_version + 1))
      return bad_file(path, "it leads from ", version_text(from_version), " to ", version_text(version));
    const Catalog catalog({&file, 1});
    std::vector<Shard> shards;
    for (int place = 0; place < size_of(owner.tables); ++place) {
      const LiveTable& table = Span(owner.tables)[place];
      TBE_DETAIL_TRY(catalog.find(table, shards));
      for (const Shard& shard : shards) {
        TBE_DETAIL_TRY(check_same_encoding(owner, table, shard));
        TBE_DETAIL_TRY(append(table, shard));
      }
      list.tables.resize(list.rows.size(), place);
    }
    return {};
  }

 private:
  FileStatus append(const LiveTable& table, const Shard& shard) {
    std::vector<std::int64_t> ids;
    TBE_DETAIL_TRY(read_ids(*shard.file, *shard.table, ids));
    const auto entry_of = [&](std::int64_t row) { return std::lower_bound(ids.begin(), ids.end(), row) - ids.begin(); };
    const Range entries{entry_of(shard.rows.begin), entry_of(shard.rows.end)};
    for (std::int64_t entry = entries.begin; entry < entries.end; ++entry)
      list.rows.push_back(Span(ids)[entry] - table.first_row);
    const Range bytes{entries.begin * table.row_bytes(), entries.end * table.row_bytes()};
    const std::int64_t before = size_of(encoded);
    return shard.file->read(shard.table->weights().name, bytes, resized(encoded, before + bytes.size()) + before);
  }

  static FileStatus read_ids(const SavedFile& file, const SavedTable& table, std::vector<std::int64_t>& ids) {
    TBE_DETAIL_TRY(file.read(table.ids().name, {0, 8 * table.stored_rows}, resized(ids, table.stored_rows)));
    Range allowed = table.range();
    for (const std::int64_t id : ids) {
      if (id < allowed.begin || id >= allowed.end)
        return bad_file(file.path(), "id ", id, " is out of order, or outside ", table.label());
      allowed.begin = id + 1;
    }
    return {};
  }
};

}  // namespace detail::io
TBE_NAMESPACE_END
