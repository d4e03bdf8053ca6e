// What an update or a gather does with one entry, once for every device.
#pragma once

#include "decay.hpp"
#include "formats.hpp"
#include "row_calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// An entry's stored row and its sizes, or what is wrong with it.
struct Located {
  RowEntry entry{0, RowEntry::dropped};
  std::int64_t value_size = 0;
  std::int64_t encoded_size = 0;
  Code code = Code::ok;
  std::int64_t limit = 0;
};

TBE_HOST_DEVICE Located locate(const NamedRows& rows, std::int32_t entry) {
  constexpr RowEntry none{0, RowEntry::dropped};
  const std::int32_t number = rows.table_numbers[entry];
  if (TBE_DETAIL_UNLIKELY(number < 0 || number >= rows.tables.table_count))
    return {none, 0, 0, Code::bad_table, rows.tables.table_count};
  const TableInfo& table = rows.tables.tables[number];
  Resolved id =
      table.keys == nullptr ? table.resolver.resolve_any_row(rows.ids[entry]) : rows.resolve_key(table, entry);
  if (TBE_DETAIL_UNLIKELY(id.bad)) {
    if (table.keys != nullptr) return {none, 0, 0, Code::no_room, table.rows()};
    if (table.resolver.ids.resolve(rows.ids[entry]).bad) return {none, 0, 0, Code::bad_row, table.rows()};
    return {none, 0, 0, Code::bad_remapping, table.resolver.stored_rows};
  }
  const int alignment = rows.values.alignment;
  const std::int32_t bytes = table.row_bytes;
  return {{number, id.present ? static_cast<std::uint32_t>(id.row) : RowEntry::dropped},
          alignment == 0 ? table.dim : (alignment == 1 ? bytes : round_up(bytes, alignment)),
          bytes};
}

TBE_HOST_DEVICE Fault size_fault(const NamedRows& rows, const EntryArrays& arrays) {
  const std::int64_t needed = arrays.starts[arrays.count];
  return needed == rows.values.size ? Fault{} : size_fault(rows.values.size, needed);
}

/// Copies a live entry's cache slot and encoded row into the prepared update.
template <class Lanes>
TBE_HOST_DEVICE Fault stage(const PrepareCall& call, std::int32_t entry, Lanes lanes) {
  const UpdateArrays& arrays = call.arrays;
  if (arrays.entries[entry].row == RowEntry::dropped) return {};
  const TableInfo& table = call.rows.tables.tables[arrays.entries[entry].table];
  if (call.header.cached) {
    const std::int32_t slot = call.slots[entry];
    if (slot != -1 && (slot < 0 || slot >= call.header.cache.rows || table.row_bytes > call.header.cache.cols))
      return call.rows.fault(Code::bad_slot, entry, slot);
    if (lanes.index == 0) arrays.slots[entry] = slot;
  }
  const RowValues& values = call.rows.values;
  if (!values.encoded()) {
    const float* floats = static_cast<const float*>(values.data) + arrays.starts[entry];
    if (!encode_row(table.encoding(), floats, arrays.staged_row(entry), lanes))
      return call.rows.fault(Code::bad_value, entry);
  } else if (call.header.borrowed == nullptr) {
    lanes.copy(arrays.staged_row(entry), static_cast<const std::byte*>(values.data) + arrays.starts[entry],
               table.row_bytes);
  }
  return {};
}

/// Writes a live entry's row, unless `winner` supersedes it. Either way its cache slot gets the winner's bytes.
template <class Lanes>
TBE_HOST_DEVICE void commit(const CommitCall& call, std::int32_t entry, std::int32_t winner, Lanes lanes) {
  const UpdateArrays& arrays = call.arrays;
  const RowEntry place = arrays.entries[entry];
  const TableInfo& table = call.tables.tables[place.table];
  const std::byte* bytes =
      call.header.borrowed != nullptr ? call.header.borrowed + arrays.starts[winner] : arrays.staged_row(winner);
  if (call.header.cached) {
    const std::int32_t slot = arrays.slots[entry];
    if (slot >= 0 && (entry == winner || slot != arrays.slots[winner]))
      lanes.copy(call.header.cache.row(slot), bytes, table.row_bytes);
  }
  // Any slice that admits a key must write its row, which may have been another key's.
  if (entry != winner && table.keys == nullptr) return;
  for_each_copy(table, place.row, [&](const CopyOfRow& copy) {
    lanes.copy(copy.data(), bytes, table.row_bytes);
    if (call.header.reset_state) {
      copy.table.reset_state(copy.row, lanes);
    } else if (lanes.index == 0) {
      forgive_decay(call.tables, place.table, copy);
    }
  });
  if (lanes.index == 0) table.mark_changed(place.row);
}

TBE_HOST_DEVICE void store_as(RowFormat format, std::byte* row, int column, float value) {
  if (format == RowFormat::fp32) store_unaligned(row + 4 * column, value);
  if (format == RowFormat::fp16) store_unaligned(row + 2 * column, Half(value));
  if (format == RowFormat::bf16) store_unaligned(row + 2 * column, BFloat16(value));
}

/// Copies a share of a training table's row, in the format `as`.
template <class Lanes>
TBE_HOST_DEVICE void copy_share(const CopyOfRow& from, float share, RowFormat as, std::byte* to, Lanes lanes) {
  for (int column = lanes.index; column < from.table.dim; column += lanes.count) {
    const RowFormat format = from.table.format;
    const float value = format == RowFormat::fp32   ? from.data<float>()[column]
                        : format == RowFormat::fp16 ? static_cast<float>(from.data<Half>()[column])
                                                    : static_cast<float>(from.data<BFloat16>()[column]);
    store_as(as, to, column, share * value);
  }
}

/// An entry with no row gives zeros.
template <class Lanes>
TBE_HOST_DEVICE void gather(const GatherCall& call, std::int32_t entry, Lanes lanes) {
  const RowEntry place = call.arrays.entries[entry];
  const TableInfo& table = call.rows.tables.tables[place.table];
  const RowValues& values = call.rows.values;
  const std::int64_t unit = values.encoded() ? 1 : sizeof(float);
  std::byte* to = static_cast<std::byte*>(const_cast<void*>(values.data)) + call.arrays.starts[entry] * unit;
  if (place.row == RowEntry::dropped) {
    const std::int64_t bytes = (call.arrays.starts[entry + 1] - call.arrays.starts[entry]) * unit;
    for (std::int64_t i = lanes.index; i < bytes; i += lanes.count) to[i] = std::byte{0};
    return;
  }
  const CopyOfRow from = newest_copy(table, place.row);
  if (const float share = share_left(call.rows.tables, place.table, from); share != 1) {
    copy_share(from, share, values.encoded() ? table.format : RowFormat::fp32, to, lanes);
  } else if (values.encoded()) {
    lanes.copy(to, from.data(), table.row_bytes);
  } else {
    decode_row(table.encoding(), from.data(), reinterpret_cast<float*>(to), lanes);
  }
}

TBE_DETAIL_NAMESPACE_END
