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

/// Refuses to start a file that could not be loaded.
inline FileStatus start_file(TensorWriter& file, const std::string& path, Manifest& manifest,
                             const SaveOptions& options) {
  Status status = set_total_rows(manifest.tables, options.total_rows);
  if (status.ok()) status = check_manifest(manifest);
  if (!status.ok()) return cannot_save(status.code(), path, status.message());
  Metadata metadata = metadata_of(manifest);
  Manifest read_back;
  if (const std::string excess = read_manifest(metadata[manifest_key], read_back); !excess.empty())
    return cannot_save(Code::limit_exceeded, path, "its metadata would be refused: it ", excess);
  std::vector<Tensor> tensors = manifest.tensors();
  TBE_DETAIL_TRY(describe_extras(path, options, tensors, metadata));
  return file.open(path, std::move(tensors), metadata);
}

using TakeBytes = std::function<FileStatus(const std::byte*, std::int64_t)>;

/// Copies rows from the device a part at a time, without their padding.
inline FileStatus read_array(const OwnerView& owner, ByteRows rows, const TakeBytes& take) {
  std::vector<std::byte> staging;
  return in_parts({0, rows.rows}, rows.stride, [&](Range part) -> FileStatus {
    std::byte* host = resized(staging, part.size() * rows.stride);
    TBE_DETAIL_TRY(owner.copy(host, rows.row(part.begin), static_cast<std::int64_t>(bytes_of_rows(rows, part))));
    for (std::int64_t row = 1; rows.stride != rows.cols && row < part.size(); ++row)
      std::memmove(host + row * rows.cols, host + row * rows.stride, static_cast<std::size_t>(rows.cols));
    return take(host, part.size() * rows.cols);
  });
}

inline FileStatus write_array(const OwnerView& owner, ByteRows rows, TensorWriter& file, const Tensor& tensor) {
  return read_array(owner, rows,
                    [&](const std::byte* bytes, std::int64_t size) { return file.append(tensor.name, bytes, size); });
}

inline FileStatus write_weights(const OwnerView& owner, const LiveTable& table, TensorWriter& file) {
  if (table.overlay == nullptr) return write_array(owner, table.weight_rows, file, table.weights());
  std::vector<std::byte> staging;
  const auto number = static_cast<int>(&table - owner.tables.data());
  return in_parts({0, table.stored_rows}, table.row_bytes(), [&](Range part) {
    staging.clear();
    table.overlay->each_row(number, part, [&](std::int64_t /*row*/, const std::byte* bytes) {
      staging.insert(staging.end(), bytes, bytes + table.row_bytes());
    });
    return file.append(table.weights().name, staging.data(), size_of(staging));
  });
}

inline FileStatus write_changed_bits(const OwnerView& owner, const LiveTable& table, TensorWriter& file) {
  const std::int64_t bytes = table.changed_bytes.rows;
  const Span bits(reinterpret_cast<const std::uint32_t*>(table.changed_bytes.data), divide_up<std::int64_t>(bytes, 4));
  FileStatus written;
  TBE_DETAIL_TRY(each_changed_word(bits, {&table.unsent, 1}, CopyingDevice{owner}, [&](std::int64_t first, auto words) {
    if (written.ok())
      static_cast<void>(
          written = file.append(table.changed().name, words.data(), min(4 * size_of(words), bytes - 4 * first)));
    return Status();
  }));
  return written;
}

/// Writes the caller's tensors and strings, and the header.
inline FileStatus finish_file(const OwnerView& owner, const Manifest& manifest, const SaveOptions& options,
                              TensorWriter& file) {
  for (const auto& [name, view] : options.tensors) {
    const auto& contents = Access::contents(view);
    const ByteRows bytes = byte_rows(const_cast<void*>(contents.data), contents.bytes, 1);
    TBE_DETAIL_TRY(write_array(owner, bytes, file, tensor_of(name, view)));
  }
  Metadata metadata = metadata_of(manifest);
  metadata.insert(options.strings.begin(), options.strings.end());
  return file.finish(metadata);
}

/// Gives a trainer's history an identity, which a run that repeats this one gives it too.
TBE_DETAIL_COLD inline FileStatus name_history(OwnerView& trainer) {
  Digest digest;
  digest.add(trainer.manifest.version);
  digest.add(trainer.manifest.record.seed);
  digest.add(trainer.manifest.record.step);
  for (const LiveTable& table : trainer.tables) {
    digest.add(table.name.data(), table.name.size());
    digest.add(std::vector{table.id, table.first_row, table.rows, std::int64_t{table.dim}});
    TBE_DETAIL_TRY(read_index_in_parts(trainer, table, [&](const KeySnapshot& lists) {
      if (!lists.keys.empty()) digest.add(lists.keys);
      return FileStatus();
    }));
    TBE_DETAIL_TRY(read_array(trainer, table.weight_rows, [&](const std::byte* bytes, std::int64_t size) {
      digest.add(bytes, static_cast<std::size_t>(size));
      return FileStatus();
    }));
  }
  trainer.manifest.identity = digest.value();
  return {};
}

/// Only a trainer can name a history. One that cannot publish, and has taken no delta, starts a history with each save,
/// so that its checkpoint does not depend on when it last saved.
inline bool starts_history(const Manifest& owner) {
  return owner.kind == FileKind::training && (owner.identity == History::unnamed || owner.identity == strayed ||
                                              (!owner.tracks_changes && owner.version == 0));
}

TBE_DETAIL_COLD inline FileStatus write_checkpoint(const OwnerView& owner, const std::string& path,
                                                   const SaveOptions& options) {
  Manifest manifest = owner.manifest;
  manifest.tables.assign(owner.tables.begin(), owner.tables.end());
  TensorWriter file;
  TBE_DETAIL_TRY(start_file(file, path, manifest, options));
  for (const LiveTable& table : owner.tables) {
    const std::vector<SavedSlot>& slots = table.optimizer.slots;
    TBE_DETAIL_TRY(write_weights(owner, table, file));
    for (std::size_t slot = 0; slot < slots.size(); ++slot)
      TBE_DETAIL_TRY(write_array(owner, table.state_rows[slot], file, table.state(slots[slot])));
    if (manifest.tracks_changes) TBE_DETAIL_TRY(write_changed_bits(owner, table, file));
    if (table.is_ahead)
      TBE_DETAIL_TRY(file.append(table.ahead_bits().name, table.ahead.data(), table.ahead_bits().shape[0]));
    if (table.is_pruned()) TBE_DETAIL_TRY(write_array(owner, table.remapping_rows, file, table.remapping()));
    if (table.keys) TBE_DETAIL_TRY(write_snapshot(owner, table, file));
  }
  TBE_DETAIL_TRY(finish_file(owner, manifest, options, file));
  return file.publish();
}

TBE_DETAIL_IO_NAMESPACE_END
