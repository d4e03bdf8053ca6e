// What a file holds, for a program that has yet to make its tables.
#pragma once

#include "../quantized_bags.hpp"
#include "detail/extras.hpp"

TBE_NAMESPACE_BEGIN

/// The optimizer of a table in a training checkpoint.
struct OptimizerInfo {
  std::string name;                       ///< Its `tag`, if it has one.
  std::map<std::string, float> settings;  ///< Its `settings()`, by name.
  std::vector<std::string> state;         ///< The names of its state slots.
};

/// What `inspect` finds. `QuantizedBags(info.layout, info.formats, info.options)` can load the file.
struct FileInfo {
  FileKind kind = FileKind::training;    ///< Which call wrote the file.
  Layout layout;                         ///< The tables, each with its `id` and `first_row`, and the features.
  std::vector<std::int64_t> total_rows;  ///< For each table, the rows of all its shards together.
  std::vector<RowFormat> formats;        ///< For each table, the format of its rows.
  /// The row alignment, the fp8 exponent and the remappings. Those last as long as this FileInfo, or a copy of it.
  QuantizedOptions options;
  std::uint64_t version = 0;       ///< The version that the tables are at, or that a delta leads to.
  std::uint64_t from_version = 0;  ///< The version that a delta leads from.
  std::uint64_t history = 0;  ///< The identity of the history that those versions belong to, or 0 if the file has none.
  int format_version = 0;     ///< The version of the file format. Files have checksums from version 2 on.
  /// For each table, the rows in the file: fewer than the table has if it is pruned or keyed, or the file is a delta.
  std::vector<std::int64_t> stored_rows;
  /// For each table, the counts of its keys when it was saved, or zeros if it has none.
  std::vector<KeyCounts> key_counts;
  std::vector<std::int64_t> table_bytes;  ///< For each table, the bytes that it takes in the file, with its state.
  /// The caller's own tensors, by name. `load` and `read_tensor` read them.
  std::map<std::string, TensorInfo> tensors;
  std::map<std::string, std::string> strings;  ///< The caller's own strings, by key.

  std::vector<OptimizerInfo> optimizers;  ///< In a training checkpoint: each table's optimizer.
  std::string optimizer;  ///< In a training checkpoint: the `tag` of table 0's optimizer, if it has one.
  std::map<std::string, float> settings;  ///< In a training checkpoint: that optimizer's `settings()`, by name.
  /// In a training checkpoint: the count of updates, the seed, the rate and the rest of the record.
  StepRecord step_record;
  /// In a training checkpoint: whether it says which rows have changed but are not yet published.
  bool tracks_changes = false;

 private:
  friend detail::Access;
  std::shared_ptr<std::vector<detail::io::Remapping>> contents_;
};

namespace detail::io {

inline OptimizerInfo info_of(const SavedOptimizer& optimizer) {
  OptimizerInfo info{optimizer.tag, optimizer.settings, {}};
  for (const SavedSlot& slot : optimizer.slots) info.state.push_back(slot.name);
  return info;
}

TBE_DETAIL_COLD inline FileStatus describe_tables(const SavedFile& file, FileInfo& info) {
  auto& remappings = Access::contents(info) = std::make_shared<std::vector<Remapping>>();
  for (const SavedTable& table : file.manifest.tables) {
    info.total_rows.push_back(table.total_rows);
    info.formats.push_back(table.format);
    info.stored_rows.push_back(table.stored_rows);
    info.key_counts.push_back(table.index.counts);
    std::int64_t& bytes = info.table_bytes.emplace_back();
    for (const Tensor& tensor : file.manifest.tensors_of(table)) bytes += tensor.bytes_needed();
    if (file.manifest.kind == FileKind::training) info.optimizers.push_back(info_of(table.optimizer));
    TBE_DETAIL_TRY(remappings->emplace_back().read(file, table, {0, table.rows}));
  }
  for (const Remapping& remapping : *remappings) info.options.remappings.push_back(remapping.values());
  return {};
}

TBE_DETAIL_COLD inline FileStatus describe(const SavedFile& file, FileInfo& info) {
  const Manifest& manifest = file.manifest;
  info.kind = manifest.kind;
  info.layout = manifest.layout();
  info.options.row_alignment = manifest.row_alignment;
  info.options.fp8 = manifest.fp8;
  info.version = manifest.version;
  info.from_version = manifest.from_version;
  info.history = manifest.identity;
  info.format_version = file.version();
  info.tensors = extra_tensors(file);
  for (const auto& [key, value] : file.metadata())
    if (!is_reserved_key(key)) info.strings[key] = value;
  info.optimizer = manifest.optimizer.tag;
  info.settings = manifest.optimizer.settings;
  info.step_record = manifest.record;
  info.tracks_changes = manifest.tracks_changes;
  return describe_tables(file, info);
}

}  // namespace detail::io

/// The form of `inspect` that returns its error instead of throwing it. It leaves `result` as it was on failure.
TBE_DETAIL_OUT_OF_LINE inline FileStatus try_inspect(const std::string& path, FileInfo& result,
                                                     Checksums checksums = Checksums::verify) {
  return detail::without_throwing([&]() -> FileStatus {
    detail::io::SavedFile file;
    TBE_DETAIL_TRY(file.open(path, {checksums}));
    FileInfo info;
    TBE_DETAIL_TRY(detail::io::describe(file, info));
    result = std::move(info);
    return {};
  });
}

/// Describes a checkpoint or a delta. It reads only the header and the remappings.
/// @param checksums Checksums::ignore takes a file that was edited on purpose.
/// @throws Error If the file cannot be read, is truncated or corrupt, or was not written by this library.
TBE_DETAIL_ERROR_ABI inline FileInfo inspect(const std::string& path, Checksums checksums = Checksums::verify) {
  FileInfo info;
  check(try_inspect(path, info, checksums));
  return info;
}

TBE_DETAIL_OUT_OF_LINE inline FileStatus try_verify_checksums(const std::string& path) {
  return detail::without_throwing([&]() -> FileStatus {
    detail::io::SavedFile file;
    TBE_DETAIL_TRY(file.open(path, {}));
    return file.verify_all();
  });
}

/// Reads all of a checkpoint or a delta, and compares it with its checksums. A file of format version 1 has none, so
/// only its header is checked.
/// @throws Error If the file cannot be read or was not written by this library, or any part of it does not match.
TBE_DETAIL_ERROR_ABI inline void verify_checksums(const std::string& path) { check(try_verify_checksums(path)); }

TBE_NAMESPACE_END
