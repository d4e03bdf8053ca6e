// Writing an owner to a file.
#pragma once

#include "extras.hpp"
#include "keys.hpp"
#include "versions.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Fills in each table's total rows: those stated, or else the end of its last shard here.
TBE_DETAIL_COLD inline Status set_total_rows(std::vector<SavedTable>& tables, const std::vector<std::int64_t>& stated) {
  if (!stated.empty() && stated.size() != tables.size())
    return invalid("the layout has {} tables, but total_rows has {}", tables.size(), stated.size());
  constexpr std::int64_t most = Field::largest_count;
  std::multimap<std::int64_t, std::size_t> by_first_row;
  for (std::size_t index = 0; index < tables.size(); ++index) by_first_row.emplace(tables[index].share().begin, index);
  std::map<std::pair<std::int64_t, std::string>, std::int64_t> ends;
  for (const auto& [first_row, index] : by_first_row) {
    const SavedTable& table = tables[index];
    TBE_DETAIL_TRY(check_count("rows before a shard", first_row, most - table.rows));
    std::int64_t& end = ends[{table.id, table.name}];
    if (table.keys && first_row < end) return invalid("table {} has the id, the name and keys of another table", index);
    if (table.rows > 0 && first_row < end)
      return invalid("table {} has the id, the name and row {} of another table", index, first_row);
    end = max(end, table.share().end);
  }
  for (std::size_t index = 0; index < tables.size(); ++index) {
    SavedTable& table = tables[index];
    table.total_rows = table.keys ? table.rows : stated.empty() ? ends[{table.id, table.name}] : stated[index];
    if (table.total_rows < table.range().end)
      return invalid("table {} ends at row {}, but its total_rows is {}", index, table.range().end, table.total_rows);
    TBE_DETAIL_TRY(check_count("total rows", table.total_rows, most));
  }
  return {};
}

using NamedTensors = std::map<std::string, TensorView>;

/// A checkpoint or a delta on its way to the disk.
class FileWriter : public TensorWriter {
 public:
  Manifest manifest;

  /// Refuses to start a file that could not be loaded.
  TBE_DETAIL_COLD FileStatus open(const std::string& path, const SaveOptions& options) {
    Status status = set_total_rows(manifest.tables, options.total_rows);
    if (status.ok()) status = check_manifest(manifest);
    if (!status.ok()) return cannot_save(status.code(), path, status.message());
    Metadata metadata = metadata_of(manifest);
    Manifest read_back;
    if (const std::string excess = read_manifest(metadata[manifest_key], read_back); !excess.empty())
      return cannot_save(Code::limit_exceeded, path, "its metadata would be refused: it ", excess);
    std::vector<Tensor> tensors = manifest.tensors();
    TBE_DETAIL_TRY(describe_extras(path, options, tensors, metadata));
    strings_ = options.strings;
    return TensorWriter::open(path, std::move(tensors), metadata);
  }

  template <class List>
  FileStatus append_list(const Tensor& tensor, const List& values) {
    return append(tensor.name, values.data(), size_of(values) * std::int64_t{sizeof values[0]});
  }

  /// Takes the padding out of rows on the host.
  FileStatus append_rows(const Tensor& tensor, const ByteRows& rows) {
    for (std::int64_t row = 1; rows.stride != rows.cols && row < rows.rows; ++row)
      std::memmove(rows.data + row * rows.cols, rows.row(row), static_cast<std::size_t>(rows.cols));
    return append(tensor.name, rows.data, rows.rows * rows.cols);
  }

  FileStatus write_array(const OwnerView& owner, const Tensor& tensor, const ByteRows& rows) {
    std::vector<std::byte> staging;
    return in_parts({0, rows.rows}, rows.stride, [&](Range part) -> FileStatus {
      std::byte* host = resized(staging, part.size() * rows.stride);
      TBE_DETAIL_TRY(owner.copy(host, rows.row(part.begin), bytes_of_rows(rows, part)));
      return append_rows(tensor, {host, part.size(), rows.cols, rows.stride});
    });
  }

  FileStatus write_tensors(const OwnerView& owner, const NamedTensors& tensors) {
    for (const auto& [name, view] : tensors) {
      const auto& contents = Access::contents(view);
      TBE_DETAIL_TRY(
          write_array(owner, {name, {}, {}}, byte_rows(const_cast<void*>(contents.data), contents.bytes, 1)));
    }
    return {};
  }

  FileStatus finish() {
    strings_.merge(metadata_of(manifest));
    return TensorWriter::finish(strings_);
  }

 private:
  Metadata strings_;
};

class Checkpoint : public FileWriter {
 public:
  OwnerView owner;

  /// The tables are paused.
  template <class Bags>
  FileStatus describe(const Bags& bags, const typename Bags::device_type& device) {
    wait_for_save(Access::contents(bags.tables()));
    TBE_DETAIL_TRY(bags.try_flush(device));
    TBE_DETAIL_TRY(read_view(bags, device, owner));
    TBE_DETAIL_TRY(take_snapshots(owner));
    manifest = owner.manifest;
    manifest.tables.assign(owner.tables.begin(), owner.tables.end());
    return {};
  }

  /// Only a trainer can name a history. One that cannot publish, and has taken no delta, starts a history with each
  /// save, so that its checkpoint does not depend on when it last saved.
  bool starts_history() const {
    return manifest.kind == FileKind::training &&
           (owner.manifest.identity == History::unnamed || owner.manifest.identity == strayed ||
            (!manifest.tracks_changes && manifest.version == 0));
  }

  /// The identity that this file would give, with no file.
  TBE_DETAIL_COLD FileStatus find_identity(std::uint64_t& result) {
    TBE_DETAIL_TRY(place("a delta", manifest.tensors()));
    for (const LiveTable& table : owner.tables) {
      TBE_DETAIL_TRY(write_weights(table));
      TBE_DETAIL_TRY(write_keys(table, table.reader.places()));
    }
    result = identity();
    return {};
  }

  TBE_DETAIL_COLD FileStatus write_all(const NamedTensors& tensors) {
    for (const LiveTable& table : owner.tables) {
      TBE_DETAIL_TRY(write_weights(table));
      for (std::size_t slot = 0; slot < table.optimizer.slots.size(); ++slot)
        TBE_DETAIL_TRY(write_array(owner, table.state(table.optimizer.slots[slot]), table.state_rows[slot]));
      TBE_DETAIL_TRY(write_keys(table, table.reader.places()));
      TBE_DETAIL_TRY(write_marks(table));
    }
    TBE_DETAIL_TRY(write_tensors(owner, tensors));
    return complete();
  }

  /// The first places of a table's index. A server's buckets are built anew, since the owner's depend on its capacity,
  /// its past and, on a GPU, races.
  FileStatus write_keys(const LiveTable& table, std::int64_t places) {
    std::vector<KeyBucket> buckets;
    const SavedKeyIndex index(resized(buckets, table.index.has_buckets ? table.buckets().shape[0] : 0), nullptr,
                              table.stored_rows);
    KeySnapshot lists;
    const FileStatus listed = in_parts({0, places}, 64, [&](Range part) -> FileStatus {
      TBE_DETAIL_TRY(table.reader.read(owner, lists, part));
      if (!buckets.empty()) link_keys(index, part.begin, lists.keys);
      return for_each_long_list(table, lists, [&](const auto&... list) { return this->append_list(list...); });
    });
    return buckets.empty() || !listed.ok() ? listed : append_list(table.buckets(), buckets);
  }

  /// All of a table but its rows and its index.
  FileStatus write_marks(const LiveTable& table) {
    const std::int64_t bytes = table.changed_bytes.rows;
    const Span bits(reinterpret_cast<const std::uint32_t*>(table.changed_bytes.data),
                    divide_up<std::int64_t>(bytes, 4));
    TBE_DETAIL_TRY(each_changed_word(bits, {&table.unsent, 1}, owner, [&](std::int64_t first, auto words) {
      return append(table.changed().name, words.data(), min(4 * size_of(words), bytes - 4 * first));
    }));
    if (table.is_ahead)
      TBE_DETAIL_TRY(append(table.ahead_bits().name, table.ahead.data(), table.ahead_bits().shape[0]));
    if (table.is_pruned()) TBE_DETAIL_TRY(write_array(owner, table.remapping(), table.remapping_rows));
    if (!table.keys) return {};
    return for_each_short_list(table, table.snapshot, [&](const auto&... list) { return this->append_list(list...); });
  }

  TBE_DETAIL_COLD FileStatus complete() {
    if (starts_history()) manifest.identity = identity();
    TBE_DETAIL_TRY(finish());
    TBE_DETAIL_TRY(publish());
    if (starts_history() && manifest.tracks_changes) owner.name_history(manifest.identity);
    return {};
  }

 private:
  FileStatus write_weights(const LiveTable& table) {
    if (table.overlay == nullptr) return write_array(owner, table.weights(), table.weight_rows);
    std::vector<std::byte> staging;
    return in_parts({0, table.stored_rows}, table.row_bytes(), [&](Range part) {
      staging.clear();
      table.overlay->each_row(static_cast<int>(&table - owner.tables.data()), part, [&](auto, const std::byte* bytes) {
        staging.insert(staging.end(), bytes, bytes + table.row_bytes());
      });
      return append_list(table.weights(), staging);
    });
  }

  /// A run that repeats this one gets the same.
  std::uint64_t identity() {
    Digest digest;
    digest.add(std::vector{manifest.version, manifest.record.seed, static_cast<std::uint64_t>(manifest.record.step)});
    for (const LiveTable& table : owner.tables) {
      digest.add(table.name.data(), table.name.size());
      digest.add(std::vector{table.id, table.first_row, table.rows, std::int64_t{table.dim}});
      for (const std::uint32_t crc : checksums_of(table.weights().name)) digest.add(crc);
      for (const std::uint32_t crc : table.keys ? checksums_of(table.row_keys().name) : Span<const std::uint32_t>())
        digest.add(crc);
    }
    return digest.value();
  }
};

TBE_DETAIL_IO_NAMESPACE_END
