// The checks of the operations on whole rows.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../core/config.hpp"
#include "../../keys/detail/updates.hpp"
#include "../rows/calls.hpp"
#include "arguments.hpp"
#include "row_ids.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class T>
inline constexpr bool is_byte =
    std::is_same_v<std::remove_const_t<T>, std::byte> || std::is_same_v<std::remove_const_t<T>, unsigned char> ||
    std::is_same_v<std::remove_const_t<T>, char>;

template <class Values>
RowValues row_values_of(const Values& values, int alignment) {
  using T = ElementOf<const Values>;
  static_assert(is_byte<T> || std::is_same_v<std::remove_const_t<T>, float>,
                "tbe: the values of rows are floats, or bytes for encoded rows");
  return {values.data(), size_of(values), is_byte<T> ? alignment : 0};
}

template <class Device, class emb_t, class index_t>
Status name_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const RowValues& values, NamedRows& rows) {
  TBE_DETAIL_TRY(check_row_ids<Device>(tables, ids));
  if (Device::has_data && values.data == nullptr && values.size != 0) return invalid("the values are a null pointer");
  if (ids.rows.empty() && values.size != 0) return Status(size_fault(values.size, 0));
  rows = {Access::contents(tables).list, ids.tables.data(), ids.rows, values};
  return {};
}

inline std::int32_t entries_within_limit(std::size_t count) {
  return static_cast<std::int32_t>(min<std::size_t>(count, limits::row_ids));
}

template <class emb_t>
UpdateHeader update_header(const TableSet<emb_t>& tables, std::size_t entries, const RowValues& values,
                           const RowCache& cache, bool at_once) {
  UpdateHeader header;
  header.entries = entries_within_limit(entries);
  header.at_once = at_once;
  header.keyed = tables.layout().has_keys();
  // Rows that the update would overwrite before it has read them are staged, as floats are.
  const Extent given(static_cast<const std::byte*>(values.data), values.size);
  const bool apart = !given.overlaps(Access::contents(tables).encodings.memory) && !given.overlaps(Extent(cache.rows));
  if (at_once && values.encoded() && apart) {
    header.borrowed = static_cast<const std::byte*>(values.data);
    return header;
  }
  // Only an integer row of one value is longer than its floats, and by one byte.
  const std::int64_t size = min(values.size, limits::weights);
  header.staged_bytes = min(header.entries * Access::contents(tables).encodings.widest_row,
                            values.encoded() ? size : 4 * size + header.entries);
  return header;
}

/// Enough for an update with a cache or without.
template <class emb_t, class index_t, class Values>
std::size_t update_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values, bool at_once,
                         const RowCache& cache = {}) {
  UpdateHeader header = update_header(tables, ids.rows.size(), row_values_of(values, 1), cache, at_once);
  header.cached = true;
  return bytes_for<UpdateStorage>(tables.layout(), header);
}

template <class emb_t, class Device>
Status prepare(const TableSet<emb_t>& tables, const NamedRows& rows, const UpdateOptions& options, bool at_once,
               PreparedUpdate& result, const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(check_alignment(options.row_alignment));
  const RowCache& cache = options.cache;
  UpdateHeader header = update_header(tables, rows.ids.size(), rows.values, cache, at_once);
  header.reset_state = options.reset_state;
  header.cache = cache.rows;
  header.cached = !cache.slots.empty() || cache.rows.rows != 0;
  header.encodings = Access::contents(tables).encodings.fingerprint;
  if (header.cached && cache.slots.size() != rows.ids.size())
    return invalid("the cache has {} slots, but the update has {} rows", cache.slots.size(), rows.ids.size());
  if (cache.rows.stride < cache.rows.cols)
    return invalid("the cache has rows of {} bytes with stride {}", cache.rows.cols, cache.rows.stride);
  if (missing<Device>(cache.slots) || (Device::has_data && cache.rows.data == nullptr && cache.rows.rows > 0))
    return invalid("the cache is a null pointer");
  if (header.entries > 0) {
    Arena arena = arena_on<Device>(Access::storage(result));
    const UpdateStorage storage(arena, tables.layout(), header);
    TBE_DETAIL_TRY(arena.check("update's storage"));
    PrepareCall call{rows, header, storage.arrays, cache.slots.data()};
    if (header.keyed) TBE_DETAIL_TRY(identify_keys(tables, storage.list, call.rows, device));
    TBE_DETAIL_TRY(device.run(call));
  }
  Access::contents(result) = header;
  return {};
}

template <class emb_t, class Device>
Status commit_update(const TableSet<emb_t>& tables, const PreparedUpdate& update, UpdateSlice slice,
                     const Admission<Device>& admission, const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(check_bound(tables));
  const UpdateHeader& header = Access::contents(update);
  if (header.encodings != Access::contents(tables).encodings.fingerprint)
    return invalid("the update was not filled by a successful prepare_update for these tables");
  if (slice.first < 0 || slice.count < 0)
    return invalid("a slice of an update has first entry {} and count {}", slice.first, slice.count);
  const std::int64_t count = min(slice.count, header.entries - slice.first);
  if (count <= 0) return {};
  Arena arena = arena_on<Device>(Access::storage(update));
  const UpdateStorage storage(arena, tables.layout(), header);
  const Range entries{slice.first, slice.first + count};
  if (header.keyed) TBE_DETAIL_TRY(admit_entries(tables, storage, entries, admission, device));
  return device.run(CommitCall{Access::contents(tables).list, header, storage.arrays, entries});
}

/// Prepares an update that is about to be committed whole.
template <class emb_t, class index_t, class Values, class Device>
Status prepare_at_once(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                       const UpdateOptions& options, PreparedUpdate& update, const Device& device) {
  require_device_memory<Device, Values>();
  NamedRows rows;
  TBE_DETAIL_TRY(name_rows<Device>(tables, ids, row_values_of(values, options.row_alignment), rows));
  return prepare(tables, rows, options, true, update, device);
}

template <class Device, class T>
Status check_range(const TableSet<Quantized>& tables, int table, const MatrixView<T>& values) {
  TBE_DETAIL_TRY(check_bound(tables));
  TBE_DETAIL_TRY(check_table_number(tables.layout(), table));
  const int dim = tables.layout().table(table).dim;
  if (values.rows < 0 || values.cols != dim || values.stride < dim) {
    return invalid("the values are {} by {} with row stride {}, but table {} has dim {}", values.rows, values.cols,
                   values.stride, table, dim);
  }
  return Device::has_data && values.data == nullptr && values.rows != 0 ? invalid("the values are a null pointer")
                                                                        : Status{};
}

template <class emb_t, class Device>
Status mark_changed(const TableSet<emb_t>& tables, int table, Range rows, const Device& device) {
  const auto& contents = Access::contents(tables);
  return contents.encodings.marks_changes ? device.run(MarkCall{contents.list, table, rows}) : Status{};
}

}  // namespace detail
TBE_NAMESPACE_END
