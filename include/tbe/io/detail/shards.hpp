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
struct Piece {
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

  /// The pieces, in order, that hold each row of `table` exactly once. A table without rows gets one at most.
  TBE_DETAIL_COLD FileStatus find(const LiveTable& table, std::vector<Piece>& pieces) const {
    TBE_DETAIL_TRY(find_shards(table, pieces));
    if (table.rows == 0) {
      pieces.resize(smaller<std::size_t>(pieces.size(), 1));
      for (Piece& piece : pieces) piece.rows = {};
      return {};
    }
    std::int64_t total_rows = 0;
    bool saved_as_it_is = false;
    for (const Piece& piece : pieces) {
      total_rows = larger(total_rows, piece.table->total_rows);
      saved_as_it_is |= piece.rows.begin == table.first_row && piece.rows.size() == table.rows;
    }
    if (!saved_as_it_is) TBE_DETAIL_TRY(check_total_rows(paths_, table, total_rows));
    trim(pieces, table.range());
    return check_cover(table, pieces);
  }

 private:
  FileStatus find_shards(const LiveTable& table, std::vector<Piece>& pieces) const {
    pieces.clear();
    const auto [first, last] = by_id_.equal_range(table.id);
    for (auto entry = first; entry != last; ++entry) {
      const Piece& piece = entry->second;
      if (piece.table->name != table.name) continue;
      if (piece.table->dim != table.dim)
        return bad_file(piece.file->path(), table.label(), " has dim ", table.dim, ", but was saved with ",
                        piece.table->dim);
      pieces.push_back(piece);
    }
    if (!pieces.empty() || table.rows == 0) return {};
    return bad_file(paths_, table.label(), " was not saved",
                    first != last ? text("; the table with that id is ", quote(first->second.table->name)) : "");
  }

  static void trim(std::vector<Piece>& pieces, Range wanted) {
    for (Piece& piece : pieces)
      piece.rows = {larger(piece.rows.begin, wanted.begin), smaller(piece.rows.end, wanted.end)};
    pieces.erase(
        std::remove_if(pieces.begin(), pieces.end(), [](const Piece& piece) { return piece.rows.size() <= 0; }),
        pieces.end());
    std::sort(pieces.begin(), pieces.end(), [](const Piece& a, const Piece& b) { return a.rows.begin < b.rows.begin; });
  }

  FileStatus check_cover(const LiveTable& table, const std::vector<Piece>& pieces) const {
    Range missing = table.range();
    const Piece* previous = nullptr;
    for (const Piece& piece : pieces) {
      if (previous != nullptr && piece.rows.begin < missing.begin) {
        return bad_file(piece.file->path(), "row ", piece.rows.begin, " of ", table.label(), " is also in ",
                        previous->file->path());
      }
      if (piece.rows.begin > missing.begin) {
        missing.end = piece.rows.begin;
        break;
      }
      if (padding_in(piece.rows, table) != padding_in(piece.rows, *piece.table))
        return bad_file(piece.file->path(), table.label(), " was saved with another padding row");
      missing.begin = piece.rows.end;
      previous = &piece;
    }
    return missing.size() == 0 ? FileStatus()
                               : bad_file(paths_, rows_text(missing), " of ", table.label(), " are missing");
  }

  static std::int64_t padding_in(Range rows, const Table& table) {
    const std::int64_t row = table.first_row + table.padding_row;
    return table.padding_row != no_row && row >= rows.begin && row < rows.end ? row : no_row;
  }

  std::string paths_;
  std::multimap<std::int64_t, Piece> by_id_;
};

/// Refuses rows that `owner` could not take as they are.
inline FileStatus check_same_encoding(const OwnerView& owner, const LiveTable& table, const Piece& piece) {
  if (piece.table->format != table.format) {
    return bad_file(piece.file->path(), table.label(), " is ", name_of(table.format), ", but was saved as ",
                    name_of(piece.table->format));
  }
  const Fp8Format ours = owner.manifest.fp8;
  const Fp8Format saved = piece.file->manifest.fp8;
  if (table.format != RowFormat::fp8 ||
      (ours.exponent_bits == saved.exponent_bits && ours.exponent_bias == saved.exponent_bias))
    return {};
  return bad_file(piece.file->path(), table.label(), " was saved in another fp8, with ", saved.exponent_bits,
                  " exponent bits and bias ", saved.exponent_bias);
}

}  // namespace detail::io
TBE_NAMESPACE_END
