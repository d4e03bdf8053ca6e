// Writing one publication of changed rows, to a delta for each kind of server.
#pragma once

#include "saving.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Copies the rows of some entries of a RowList to host floats.
using GatherRows = std::function<Status(Range entries, Span<float> values)>;

/// One file of a publication.
struct DeltaOutput : FileWriter {
  /// `common` says all that does not depend on the server.
  TBE_DETAIL_COLD FileStatus start(const Manifest& common, const DeltaFile& wanted) {
    const std::vector<RowFormat>& formats = wanted.options.formats;
    if (!formats.empty() && formats.size() != common.tables.size())
      return invalid("the layout has {} tables, but there are {} row formats", common.tables.size(), formats.size());
    manifest = common;
    manifest.fp8 = wanted.options.fp8;
    for (std::size_t table = 0; table < formats.size(); ++table) manifest.tables[table].format = formats[table];
    return open(wanted.path, {wanted.options.total_rows, wanted.options.tensors, wanted.options.strings});
  }

  FileStatus encode(std::size_t place, const std::vector<std::int64_t>& ids, const std::vector<float>& values) {
    const SavedTable& table = manifest.tables[place];
    const RowEncoding encoding = manifest.encoding(table);
    std::vector<std::byte> encoded(static_cast<std::size_t>(size_of(ids) * table.row_bytes()));
    for (std::int64_t entry = 0; entry < size_of(ids); ++entry)
      if (!encode_on_host(encoding, values.data() + entry * table.dim, encoded.data() + entry * encoding.row_bytes()))
        return cannot_save(Code::invalid_argument, path(), table.unholdable(Span(ids)[entry]));
    TBE_DETAIL_TRY(append_list(table.ids(), ids));
    return append_list(table.weights(), encoded);
  }
};

class DeltaWriter {
 public:
  /// `keys` gives the key of each row of a table.
  DeltaWriter(const RowList& changed, GatherRows gather, Listing<Span<const std::int64_t>> keys)
      : changed_(changed), gather_(std::move(gather)), keys_(keys) {}

  /// Leaves in `trainer` the history that it is to have.
  TBE_DETAIL_COLD FileStatus write(OwnerView& trainer, const std::vector<DeltaFile>& files) {
    if (files.empty()) return invalid("there are no files to save");
    const Manifest common = describe(trainer);
    outputs_ = std::vector<DeltaOutput>(files.size());
    for (std::size_t file = 0; file < files.size(); ++file) TBE_DETAIL_TRY(outputs_[file].start(common, files[file]));

    digest_.add(common.from_version);
    // Not the erased keys themselves, which are more if a checkpoint has shown servers some that came and went.
    if (changed_.keyed_rows != 0) digest_.add(changed_.keyed_rows);
    std::int64_t first = 0;
    std::int64_t first_erased = 0;
    for (std::size_t place = 0; place < common.tables.size(); ++place) {
      const SavedTable& table = common.tables[place];
      digest_.add(table.stored_rows);

      TBE_DETAIL_TRY(in_parts({first, first + table.stored_rows}, 4 * table.dim + 8,
                              [&](Range entries) { return write_rows(place, table, entries); }));
      first += table.stored_rows;
      const std::int64_t* keys = changed_.erased_keys.data() + first_erased;
      const std::int64_t bytes = 8 * table.index.erased_count;
      first_erased += table.index.erased_count;
      if (bytes != 0) TBE_DETAIL_TRY(append_to_all(table.erased(), keys, bytes));
      if (table.index.lost_departed) TBE_DETAIL_TRY(write_held(table, keys_[place]));
    }
    trainer.manifest.version = make_version(count_in(common.from_version) + 1, digest_.value());
    for (std::size_t file = 0; file < files.size(); ++file) {
      outputs_[file].manifest.version = trainer.manifest.version;
      TBE_DETAIL_TRY(outputs_[file].write_tensors(trainer, files[file].options.tensors));
      TBE_DETAIL_TRY(outputs_[file].finish());
    }
    return publish();
  }

  /// Whether a server may have seen the publication, so that the trainer must go on from it even after a failure.
  bool is_out() const { return is_out_; }

 private:
  FileStatus append_to_all(const Tensor& tensor, const void* from, std::int64_t bytes) {
    for (DeltaOutput& output : outputs_) TBE_DETAIL_TRY(output.append(tensor.name, from, bytes));
    return {};
  }

  FileStatus write_held(const SavedTable& table, Span<const std::int64_t> by_row) {
    std::vector<std::int64_t> held;
    return in_parts({0, size_of(by_row)}, 8, [&](Range rows) {
      held.clear();
      std::remove_copy(by_row.data() + rows.begin, by_row.data() + rows.end, std::back_inserter(held), no_row);
      return append_to_all(table.held(), held.data(), 8 * size_of(held));
    });
  }

  FileStatus publish() {
    FileStatus first;
    for (DeltaOutput& output : outputs_) {
      const FileStatus status = output.publish(/*keeps_partial=*/is_out_);
      is_out_ = is_out_ || output.is_in_place();
      if (!is_out_) return status;
      if (first.ok()) first = status;
    }
    return first;
  }

  Manifest describe(const OwnerView& trainer) const {
    Manifest manifest;
    manifest.kind = FileKind::delta;
    manifest.from_version = trainer.manifest.version;
    manifest.set_history(trainer.manifest.history());
    manifest.unsent_until = trainer.manifest.unsent_until;
    manifest.has_one_pooling = trainer.manifest.has_one_pooling;
    manifest.features = trainer.manifest.features;
    manifest.feature_names = trainer.manifest.feature_names;
    manifest.tables.assign(trainer.tables.begin(), trainer.tables.end());
    for (std::size_t place = 0; place < manifest.tables.size(); ++place) {
      SavedTable& table = manifest.tables[place];
      table.stored_rows = 0;
      table.optimizer = {};
      table.index = {{table.index.counts}};
      table.index.lost_departed = trainer.tables[place].unsent->lost_departed;
    }
    for (const std::int32_t table : changed_.tables) ++Span(manifest.tables)[table].stored_rows;
    for (const std::int32_t table : changed_.erased_tables) ++Span(manifest.tables)[table].index.erased_count;
    return manifest;
  }

  /// The digest is of the trainer's own values, so that the version does not depend on the formats.
  FileStatus write_rows(std::size_t place, const SavedTable& table, Range entries) {
    std::vector<float> values(static_cast<std::size_t>(entries.size() * table.dim));
    TBE_DETAIL_TRY(gather_(entries, values));
    std::vector<std::int64_t> ids(changed_.rows.begin() + entries.begin, changed_.rows.begin() + entries.end);
    for (std::int64_t& id : ids) id += table.first_row;
    digest_.add(ids);
    digest_.add(values);
    for (DeltaOutput& output : outputs_) TBE_DETAIL_TRY(output.encode(place, ids, values));
    return {};
  }

  const RowList& changed_;
  GatherRows gather_;
  Listing<Span<const std::int64_t>> keys_;
  std::vector<DeltaOutput> outputs_;
  Digest digest_;
  bool is_out_ = false;
};

TBE_DETAIL_IO_NAMESPACE_END
