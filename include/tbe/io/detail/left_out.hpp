// Working out a LoadReport from the shards that a load takes.
#pragma once

#include <algorithm>
#include <map>
#include <vector>

#include "../../core/config.hpp"
#include "../load_report.hpp"
#include "shards.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Lists the rows of `table` that are in none of the ranges `taken`.
inline void list_gaps(const SavedTable& table, int place, std::vector<Range> taken, std::vector<TableRows>& gaps) {
  // A keyed table is loaded whole, or not at all.
  if (table.keys && !taken.empty()) return;
  std::sort(taken.begin(), taken.end(), [](Range a, Range b) { return a.begin < b.begin; });
  taken.push_back({table.range().end, table.range().end});
  std::int64_t next = table.first_row;
  for (const Range rows : taken) {
    if (rows.begin > next) gaps.push_back({table.name, place, next, rows.begin - next});
    next = max(next, rows.end);
  }
}

/// `shards` has those of each of the owner's tables.
TBE_DETAIL_COLD inline LoadReport left_out(const OwnerView& owner, Span<const SavedFile> files,
                                           const std::vector<std::vector<Shard>>& shards) {
  LoadReport report;
  std::map<const SavedTable*, std::vector<Range>> taken_from;
  for (int place = 0; place < size_of(owner.tables); ++place) {
    std::vector<Range> filled;
    for (const Shard& shard : Span(shards)[place]) {
      filled.push_back(shard.rows);
      taken_from[shard.table].push_back(shard.rows);
    }
    list_gaps(Span(owner.tables)[place], place, filled, report.left_alone);
  }
  for (const SavedFile& file : files) {
    for (const SavedTable& table : file.manifest.tables) list_gaps(table, -1, taken_from[&table], report.unused);
  }
  return report;
}

}  // namespace detail::io
TBE_NAMESPACE_END
