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
  FileKind kind = FileKind::training;
  Layout layout;                         ///< Each table has its `id` and `first_row`.
  std::vector<std::int64_t> total_rows;  ///< For each table, the rows of all its shards.
  std::vector<RowFormat> formats;
  QuantizedOptions options;  ///< Its remappings last as long as this FileInfo, or a copy of it.
  std::uint64_t version = 0;
  std::uint64_t from_version = 0;  ///< Of a delta, which leads from there to `version`.

  // Of training tables.
  std::string optimizer;  ///< Its `tag`, if it has one.
  std::map<std::string, float> settings;
  StepRecord step_record;
  bool tracks_changes = false;

 private:
  friend detail::Access;
  std::shared_ptr<std::vector<detail::io::Remapping>> contents_;
};

/// Describes a checkpoint or a delta. It reads only the header and the remappings, and leaves `result` as it was on
/// failure.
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

/// See `try_inspect`.
TBE_DETAIL_ERROR_ABI inline FileInfo inspect(const std::string& path) {
  FileInfo info;
  check(try_inspect(path, info));
  return info;
}

TBE_NAMESPACE_END
