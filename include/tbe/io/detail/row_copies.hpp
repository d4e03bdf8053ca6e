// From shards of a table to the stored rows that have to be copied, through the remappings on both sides.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/integer_span.hpp"
#include "shards.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Stored rows that are consecutive both in a file and in a table.
struct RowCopy {
  const Shard* shard;
  std::int64_t from;
  std::int64_t to;
  std::int64_t count;
};

/// A remapping in host memory. An empty one leaves each row where it is.
class Remapping {
 public:
  /// Where to put that of `table`.
  void* resize(const SavedTable& table) {
    if (table.remapping_bits == 64) return resized(wide_, table.rows);
    return resized(narrow_, table.rows);
  }

  FileStatus read(const SavedFile& file, const SavedTable& table) {
    if (!table.is_pruned()) return {};
    const Tensor tensor = table.remapping();
    TBE_DETAIL_TRY(file.read(tensor.name, {0, tensor.bytes_needed()}, resize(table)));
    for (std::int64_t row = 0; row < table.rows; ++row) {
      if (PlainResolver{static_cast<std::uint32_t>(table.stored_rows)}.resolve((*this)[row]).bad)
        return bad_file(file.path(), table.label(), " remaps row ", row, " outside its stored rows");
    }
    return {};
  }

  IntegerSpan values() const { return wide_.empty() ? IntegerSpan(narrow_) : IntegerSpan(wide_); }
  std::int64_t operator[](std::int64_t row) const { return values().empty() ? row : values()[row]; }

 private:
  std::vector<std::int32_t> narrow_;
  std::vector<std::int64_t> wide_;
};

/// Follows each id to its stored row on both sides, so a shard may number its stored rows as it likes.
class CopyFinder {
 public:
  CopyFinder(const LiveTable& table, std::vector<RowCopy>& copies) : table_(table), copies_(copies) {}

  TBE_DETAIL_COLD FileStatus find(const OwnerView& owner, const std::vector<Shard>& shards) {
    if (table_.is_pruned()) {
      const ByteRows& rows = table_.remapping_rows;
      TBE_DETAIL_TRY(owner.copy(ours_.resize(table_), rows.data, rows.rows * rows.cols));
    }
    for (const Shard& shard : shards) {
      if (shard.rows.size() == 0) continue;
      if (table_.is_pruned() || shard.table->is_pruned()) {
        TBE_DETAIL_TRY(add_pruned(shard));
      } else {
        copies_.push_back({&shard, shard.rows.begin - shard.table->first_row, shard.rows.begin - table_.first_row,
                           shard.rows.size()});
      }
    }
    return {};
  }

 private:
  FileStatus add_pruned(const Shard& shard) {
    Remapping saved;
    TBE_DETAIL_TRY(saved.read(*shard.file, *shard.table));
    if (is_unchanged(*shard.table, saved)) {
      copies_.push_back({&shard, 0, 0, table_.stored_rows});
      return {};
    }
    // For each of our stored rows, the one that fills it.
    std::vector<std::int64_t> sources(static_cast<std::size_t>(table_.stored_rows), no_row);
    filled_.resize(sources.size());
    for (std::int64_t row = shard.rows.begin; row < shard.rows.end; ++row) {
      const std::int64_t from = saved[row - shard.table->first_row];
      const std::int64_t to = ours_[row - table_.first_row];
      if (to == no_row && (from == no_row || !shard.table->is_pruned())) continue;
      const auto place = static_cast<std::size_t>(to);
      if (to == no_row || from == no_row || (filled_[place] && sources[place] != from))
        return bad_file(shard.file->path(), table_.label(), " was saved with another remapping of row ", row);
      sources[place] = from;
      filled_[place] = true;
    }
    for (std::int64_t to = 0; to < table_.stored_rows; ++to) {
      if (const std::int64_t from = Span(sources)[to]; from != no_row) add_row(shard, from, to);
    }
    return {};
  }

  bool is_unchanged(const SavedTable& table, const Remapping& saved) const {
    bool same =
        table.first_row == table_.first_row && table.rows == table_.rows && table.stored_rows == table_.stored_rows;
    for (std::int64_t row = 0; same && row < table.rows; ++row) same = saved[row] == ours_[row];
    return same;
  }

  void add_row(const Shard& shard, std::int64_t from, std::int64_t to) {
    RowCopy* last = copies_.empty() ? nullptr : &copies_.back();
    if (last != nullptr && last->shard == &shard && last->from + last->count == from && last->to + last->count == to) {
      ++last->count;
    } else {
      copies_.push_back({&shard, from, to, 1});
    }
  }

  const LiveTable& table_;
  std::vector<RowCopy>& copies_;
  Remapping ours_;
  std::vector<bool> filled_;
};

}  // namespace detail::io
TBE_NAMESPACE_END
