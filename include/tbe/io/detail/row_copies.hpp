// From shards of a table to the stored rows that have to be copied, through the remappings on both sides.
#pragma once

#include "shards.hpp"

TBE_DETAIL_IO_NAMESPACE_BEGIN

/// Stored rows that are consecutive both in a file and in a table.
struct RowCopy {
  const Shard* shard;
  std::int64_t from;
  std::int64_t to;
  std::int64_t count;
};

/// Appends one row, as part of the last copy if it follows that on both sides.
inline void add_row(std::vector<RowCopy>& copies, const RowCopy& row) {
  RowCopy* last = copies.empty() ? nullptr : &copies.back();
  if (last != nullptr && last->shard == row.shard && last->from + last->count == row.from &&
      last->to + last->count == row.to) {
    ++last->count;
  } else {
    copies.push_back(row);
  }
}

/// A remapping in host memory. An empty one leaves each row where it is.
class Remapping {
 public:
  /// Where to put the part of a table's for some of its rows.
  void* resize(const SavedTable& table, Range rows) {
    first_ = rows.begin;
    if (table.remapping_bits == 64) return resized(wide_, rows.size());
    return resized(narrow_, rows.size());
  }

  FileStatus read(const SavedFile& file, const SavedTable& table, Range rows) {
    if (!table.is_pruned()) return {};
    const int width = table.remapping_bits / 8;
    TBE_DETAIL_TRY(file.read(table.remapping().name, {rows.begin * width, rows.end * width}, resize(table, rows)));
    for (std::int64_t row = rows.begin; row < rows.end; ++row)
      if (PlainResolver{static_cast<std::uint32_t>(table.stored_rows)}.resolve((*this)[row]).bad)
        return bad_file(file.path(), table.label(), " remaps row ", row, " outside its stored rows");
    return {};
  }

  IntegerSpan values() const { return wide_.empty() ? IntegerSpan(narrow_) : IntegerSpan(wide_); }
  std::int64_t operator[](std::int64_t row) const { return values().empty() ? row : values()[row - first_]; }

 private:
  std::int64_t first_ = 0;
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
      TBE_DETAIL_TRY(owner.copy(ours_.resize(table_, {0, table_.rows}), rows.data, rows.shape().size()));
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
  static constexpr std::int64_t from_earlier_shard = -2;

  /// Costs only as much as the shard has rows, however large the table is.
  FileStatus add_pruned(const Shard& shard) {
    const std::int64_t first = shard.table->first_row;
    Remapping saved;
    TBE_DETAIL_TRY(saved.read(*shard.file, *shard.table, {shard.rows.begin - first, shard.rows.end - first}));
    if (is_unchanged(shard, saved)) {
      copies_.push_back({&shard, 0, 0, table_.stored_rows});
      return {};
    }
    sources_.resize(static_cast<std::size_t>(table_.stored_rows), no_row);
    std::vector<std::int64_t> filled;
    for (std::int64_t row = shard.rows.begin; row < shard.rows.end; ++row) {
      const std::int64_t from = saved[row - first];
      const std::int64_t to = ours_[row - table_.first_row];
      if (to == no_row && (from == no_row || !shard.table->is_pruned())) continue;
      const auto place = static_cast<std::size_t>(to);
      if (to == no_row || from == no_row || (sources_[place] != no_row && sources_[place] != from))
        return bad_file(shard.file->path(), table_.label(), " was saved with another remapping of row ", row);
      if (std::exchange(sources_[place], from) == no_row) filled.push_back(to);
    }
    std::sort(filled.begin(), filled.end());
    for (const std::int64_t to : filled)
      add_row(copies_, {&shard, std::exchange(Span(sources_)[to], from_earlier_shard), to, 1});
    return {};
  }

  bool is_unchanged(const Shard& shard, const Remapping& saved) const {
    const SavedTable& table = *shard.table;
    bool same = table.first_row == table_.first_row && table.rows == table_.rows && shard.rows.size() == table.rows &&
                table.stored_rows == table_.stored_rows;
    for (std::int64_t row = 0; same && row < table.rows; ++row) same = saved[row] == ours_[row];
    return same;
  }

  const LiveTable& table_;
  std::vector<RowCopy>& copies_;
  Remapping ours_;
  std::vector<std::int64_t> sources_;  // For each of our stored rows, the saved one that fills it.
};

TBE_DETAIL_IO_NAMESPACE_END
