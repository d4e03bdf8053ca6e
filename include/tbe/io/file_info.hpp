// What a file holds, for a program that has yet to make its tables.
#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "../core/config.hpp"
#include "../quantized_bags.hpp"
#include "detail/row_copies.hpp"

TBE_NAMESPACE_BEGIN

/// What `inspect` finds. `QuantizedBags(info.layout, info.formats, info.options)` can load the file.
struct FileInfo {
  /// Which call wrote the file.
  FileKind kind = FileKind::training;
  /// The tables, each with its `id` and `first_row`, and the features.
  Layout layout;
  /// For each table, the rows of all its shards together.
  std::vector<std::int64_t> total_rows;
  /// For each table, the format of its rows.
  std::vector<RowFormat> formats;
  /// The row alignment, the fp8 exponent and the remappings. Those last as long as this FileInfo, or a copy of it.
  QuantizedOptions options;
  /// The version that the tables are at, or that a delta leads to.
  std::uint64_t version = 0;
  /// The version that a delta leads from.
  std::uint64_t from_version = 0;

  /// In a training checkpoint: the optimizer's `tag`, if it has one.
  std::string optimizer;
  /// In a training checkpoint: the optimizer's `settings()`, by name.
  std::map<std::string, float> settings;
  /// In a training checkpoint: the count of updates, the seed, the rate and the rest of the record.
  StepRecord step_record;
  /// In a training checkpoint: whether it says which rows have changed but are not yet published.
  bool tracks_changes = false;

 private:
  friend detail::Access;
  std::shared_ptr<std::vector<detail::io::Remapping>> contents_;
};

/// The form of `inspect` that returns its error instead of throwing it. It leaves `result` as it was on failure.
TBE_DETAIL_OUT_OF_LINE inline FileStatus try_inspect(const std::string& path, FileInfo& result) {
  detail::io::SavedFile file;
  TBE_DETAIL_TRY(file.open(path));
  const detail::io::Manifest& manifest = file.manifest;
  FileInfo info;
  info.kind = manifest.kind;
  info.layout = manifest.layout();
  info.options.row_alignment = manifest.row_alignment;
  info.options.fp8 = manifest.fp8;
  info.version = manifest.version;
  info.from_version = manifest.from_version;
  info.optimizer = manifest.optimizer.tag;
  info.settings = manifest.optimizer.settings;
  info.step_record = manifest.record;
  info.tracks_changes = manifest.tracks_changes;
  auto& remappings = detail::Access::contents(info) = std::make_shared<std::vector<detail::io::Remapping>>();
  for (const detail::io::SavedTable& table : manifest.tables) {
    info.total_rows.push_back(table.total_rows);
    info.formats.push_back(table.format);
    TBE_DETAIL_TRY(remappings->emplace_back().read(file, table));
  }
  for (const detail::io::Remapping& remapping : *remappings) info.options.remappings.push_back(remapping.values());
  result = std::move(info);
  return {};
}

/// Describes a checkpoint or a delta. It reads only the header and the remappings.
/// @param path The file.
/// @throws Error If the file cannot be read, is truncated or corrupt, or was not written by this library.
TBE_DETAIL_ERROR_ABI inline FileInfo inspect(const std::string& path) {
  FileInfo info;
  check(try_inspect(path, info));
  return info;
}

TBE_NAMESPACE_END
