// Finding where in some files each row of an owner's table is.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <string>
#include <vector>

#include "../../core/config.hpp"
#include "format.hpp"
#include "owner_view.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Some rows of a table in a file.
struct Shard {
  const SavedFile* file;
  const SavedTable* table;
  Range rows;  // Among those of the whole table.
};

inline std::string rows_text(Range rows) { return text("rows ", rows.begin, " to ", rows.end - 1); }

/// A smaller table is more often a mistake than a shard, unless it says that it is one.
inline FileStatus check_total_rows(const std::string& path, const LiveTable& table, std::int64_t total_rows) {
  if (table.is_whole ? table.rows == total_rows : table.first_row <= total_rows - table.rows) return {};
  return bad_file(path, table.label(), " has ", table.rows, " rows",
                  table.first_row != 0 ? text(" from row ", table.first_row) : "", ", but ", total_rows, " were saved",
                  table.is_whole && table.rows < total_rows ? "; to load only the first, set its Table::id" : "");
}

/// The tables of some files.
class Catalog {
 public:
  explicit Catalog(Span<const SavedFile> files)
      : paths_(files[0].path() + (files.size() > 1 ? text(" and ", files.size() - 1, " more") : "")) {
    for (const SavedFile& file : files) {
      for (const SavedTable& table : file.manifest.tables) by_id_.insert({table.id, {&file, &table, table.range()}});
    }
  }

  /// The shards, in order, that hold each row of `table` exactly once. A table without rows gets one at most.
  TBE_DETAIL_COLD FileStatus find(const LiveTable& table, std::vector<Shard>& shards) const {
    TBE_DETAIL_TRY(find_shards(table, shards));
    if (table.rows == 0) {
      shards.resize(min<std::size_t>(shards.size(), 1));
      for (Shard& shard : shards) shard.rows = {};
      return {};
    }
    std::int64_t total_rows = 0;
    bool saved_as_it_is = false;
    for (const Shard& shard : shards) {
      total_rows = max(total_rows, shard.table->total_rows);
      saved_as_it_is |= shard.rows.begin == table.first_row && shard.rows.size() == table.rows;
    }
    if (!saved_as_it_is) TBE_DETAIL_TRY(check_total_rows(paths_, table, total_rows));
    trim(shards, table.range());
    return check_cover(table, shards);
  }

 private:
  FileStatus find_shards(const LiveTable& table, std::vector<Shard>& shards) const {
    shards.clear();
    const auto [first, last] = by_id_.equal_range(table.id);
    for (auto entry = first; entry != last; ++entry) {
      const Shard& shard = entry->second;
      if (shard.table->name != table.name) continue;
      if (shard.table->dim != table.dim)
        return bad_file(shard.file->path(), table.label(), " has dim ", table.dim, ", but was saved with ",
                        shard.table->dim);
      shards.push_back(shard);
    }
    if (!shards.empty() || table.rows == 0) return {};
    return bad_file(paths_, table.label(), " was not saved",
                    first != last ? text("; the table with that id is ", quote(first->second.table->name)) : "");
  }

  static void trim(std::vector<Shard>& shards, Range wanted) {
    for (Shard& shard : shards) shard.rows = {max(shard.rows.begin, wanted.begin), min(shard.rows.end, wanted.end)};
    shards.erase(
        std::remove_if(shards.begin(), shards.end(), [](const Shard& shard) { return shard.rows.size() <= 0; }),
        shards.end());
    std::sort(shards.begin(), shards.end(), [](const Shard& a, const Shard& b) { return a.rows.begin < b.rows.begin; });
  }

  FileStatus check_cover(const LiveTable& table, const std::vector<Shard>& shards) const {
    Range missing = table.range();
    const Shard* previous = nullptr;
    for (const Shard& shard : shards) {
      if (previous != nullptr && shard.rows.begin < missing.begin) {
        return bad_file(shard.file->path(), "row ", shard.rows.begin, " of ", table.label(), " is also in ",
                        previous->file->path());
      }
      if (shard.rows.begin > missing.begin) {
        missing.end = shard.rows.begin;
        break;
      }
      if (padding_in(shard.rows, table) != padding_in(shard.rows, *shard.table))
        return bad_file(shard.file->path(), table.label(), " was saved with another padding row");
      missing.begin = shard.rows.end;
      previous = &shard;
    }
    return missing.size() == 0 ? FileStatus()
                               : bad_file(paths_, rows_text(missing), " of ", table.label(), " are missing");
  }

  static std::int64_t padding_in(Range rows, const Table& table) {
    const std::int64_t row = table.first_row + table.padding_row;
    return table.padding_row != no_row && row >= rows.begin && row < rows.end ? row : no_row;
  }

  std::string paths_;
  std::multimap<std::int64_t, Shard> by_id_;
};

/// Refuses rows that `owner` could not take as they are.
inline FileStatus check_same_encoding(const OwnerView& owner, const LiveTable& table, const Shard& shard) {
  if (shard.table->format != table.format) {
    return bad_file(shard.file->path(), table.label(), " is ", name_of(table.format), ", but was saved as ",
                    name_of(shard.table->format));
  }
  const Fp8Format ours = owner.manifest.fp8;
  const Fp8Format saved = shard.file->manifest.fp8;
  if (table.format != RowFormat::fp8 ||
      (ours.exponent_bits == saved.exponent_bits && ours.exponent_bias == saved.exponent_bias))
    return {};
  return bad_file(shard.file->path(), table.label(), " was saved in another fp8, with ", saved.exponent_bits,
                  " exponent bits and bias ", saved.exponent_bias);
}

}  // namespace detail::io
TBE_NAMESPACE_END
