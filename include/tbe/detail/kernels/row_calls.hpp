// What the operations on whole rows hand to their device. They read a table's format at run time, so none of these
// depends on an element or index type.
#pragma once

#include "../../core/row_update.hpp"
#include "../index/key_table.hpp"
#include "../tables/findings.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A row where it is stored.
struct alignas(8) RowEntry {
  static constexpr std::uint32_t dropped = 0xffffffff;

  std::int32_t table;
  std::uint32_t row;

  TBE_HOST_DEVICE std::uint64_t key() const { return static_cast<std::uint64_t>(table) << 32 | row; }
};

/// Where the entries of a call are, in the tables and among the values.
struct EntryArrays {
  FaultRecord* own_faults;  // Of a device that runs behind the host: on the ids, then on the values.
  RowEntry* entries;
  std::int64_t* starts;  // One running sum: of the entries' sizes among the values, and then of their encoded sizes.
  Span<std::byte> for_scan;
  std::int32_t count;

  EntryArrays(Arena& arena, std::int32_t entry_count)
      : own_faults(arena.take<FaultRecord>(2)),
        entries(arena.take<RowEntry>(entry_count)),
        starts(arena.take<std::int64_t>(2 * std::int64_t{entry_count} + 1)),
        for_scan(arena.take_bytes(scan_scratch_bytes(2 * std::int64_t{entry_count}))),
        count(entry_count) {}
};

struct UpdateArrays : EntryArrays {
  std::int32_t* winners;  // Leads to the last entry that names the same row.
  std::int32_t* slots;
  std::int64_t bucket_count;
  std::int32_t* buckets;  // A hash table of entries, each plus one.
  std::byte* staged;

  UpdateArrays(Arena& arena, const UpdateHeader& header)
      : EntryArrays(arena, header.entries),
        winners(arena.take<std::int32_t>(count)),
        slots(arena.take<std::int32_t>(header.cached ? count : 0)),
        bucket_count(std::int64_t{1} << bit_width(static_cast<std::uint64_t>(count) * 3 / 2)),
        buckets(arena.take<std::int32_t>(bucket_count)),
        staged(arena.take<std::byte>(header.staged_bytes)) {}

  TBE_HOST_DEVICE std::byte* staged_row(std::int32_t entry) const {
    return staged + (starts[std::int64_t{count} + entry] - starts[count]);
  }
  TBE_HOST_DEVICE std::int64_t first_bucket(std::int32_t entry) const {
    return static_cast<std::int64_t>(mix64(entries[entry].key()) & static_cast<std::uint64_t>(bucket_count - 1));
  }
  TBE_HOST_DEVICE std::int64_t next_bucket(std::int64_t bucket) const { return (bucket + 1) & (bucket_count - 1); }
};

/// The caller's list of rows, with their values.
struct NamedRows {
  TableList tables;
  const std::int32_t* table_numbers;
  IntegerSpan ids;
  RowValues values;
  /// Of an update: for each entry a number that only entries with its key share. A key has no row until the commit.
  /// A gather may give the rows themselves.
  const std::int64_t* identities = nullptr;

  TBE_HOST_DEVICE Resolved resolve_key(const TableInfo& table, std::int32_t entry) const {
    const std::uint32_t row =
        identities != nullptr ? static_cast<std::uint32_t>(identities[entry]) : table.keys->index.find(ids[entry]);
    return {row, row != KeyIndex::none, identities != nullptr && identities[entry] == key_past_capacity};
  }

  /// A fault of one entry, with its table and row as the caller gave them.
  TBE_HOST_DEVICE Fault fault(Code code, std::int32_t entry, std::int64_t value = 0) const {
    return row_fault(code, {table_numbers[entry], ids[entry], entry}, value);
  }
};

struct PrepareCall {
  NamedRows rows;
  UpdateHeader header;
  UpdateArrays arrays;
  const std::int32_t* slots;
};

struct CommitCall {
  TableList tables;
  UpdateHeader header;
  UpdateArrays arrays;
  Range entries;
};

struct GatherCall {
  NamedRows rows;
  EntryArrays arrays;
  bool has_keys = false;
};

/// Consecutive stored rows of a table, to or from a matrix.
template <class T>
struct RowRange {
  TableList tables;
  int table;
  std::int64_t first_row;
  MatrixView<T> values;

  TBE_HOST_DEVICE const TableInfo& info() const { return tables.tables[table]; }

  /// Only the device knows how many rows a pruned table stores.
  TBE_HOST_DEVICE Fault range_fault() const {
    const std::int64_t stored = info().resolver.stored_rows;
    if (first_row >= 0 && first_row <= stored - values.rows) return {};
    const std::int64_t row = first_row < 0 ? first_row : max(first_row, stored);
    return row_fault(Code::bad_row, {table, row, row - first_row}, stored);
  }
};

template <class T>
struct QuantizeCall : RowRange<const T> {
  FaultRecord* own_faults;

  TBE_HOST_DEVICE Fault fault(std::int64_t row) const {
    return row_fault(Code::bad_value, {this->table, this->first_row + row, row});
  }
};

struct DequantizeCall : RowRange<float> {};

/// Records that some rows of a table have changed.
struct MarkCall {
  TableList tables;
  int table;
  Range rows;

  TBE_HOST_DEVICE Range words() const { return {rows.begin / 32, divide_up<std::int64_t>(rows.end, 32)}; }
  TBE_HOST_DEVICE void mark_word(std::int64_t word) const {
    const auto below = [&](std::int64_t row) {
      return (std::uint64_t{1} << min<std::int64_t>(max<std::int64_t>(row - 32 * word, 0), 32)) - 1;
    };
    std::uint32_t* changed = tables.tables[table].changed;
    if (changed != nullptr) changed[word] |= static_cast<std::uint32_t>(below(rows.end) & ~below(rows.begin));
  }
};

TBE_DETAIL_NAMESPACE_END
