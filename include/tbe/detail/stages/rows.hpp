// The stages on whole rows: in-place updates, gathers, and initial values. Preparing an update by key reads no index:
// it only tells the keys apart. Committing it admits them.
#pragma once

#include "../kernels/initial_values.hpp"
#include "cache.hpp"
#include "values.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class T>
inline constexpr bool is_byte =
    std::is_same_v<std::remove_const_t<T>, std::byte> || std::is_same_v<std::remove_const_t<T>, unsigned char> ||
    std::is_same_v<std::remove_const_t<T>, char>;

template <class Device, class Values>
RowValues row_values_of(const Values& values, int alignment = 1) {
  using T = ElementOf<const Values>;
  static_assert(is_byte<T> || std::is_same_v<std::remove_const_t<T>, float>,
                "tbe: the values of rows are floats, or bytes for encoded rows");
  if constexpr (!std::is_void_v<Device>) require_device_memory<Device, Values>();
  return {values.data(), size_of(values), is_byte<T> ? alignment : 0};
}

template <class Device, class Output>
RowValues row_output_of(Output&& values) {
  static_assert(can_be_viewed<Output>, "tbe: the output cannot be a temporary container");
  static_assert(!std::is_const_v<ElementOf<Output>>, "tbe: the output must not be const");
  return row_values_of<Device>(values);
}

/// An in-place update as the caller gives it.
struct RowUpdate {
  AnyRowIds ids;
  RowValues values;
  UpdateOptions options{};
  bool at_once = false;  // It is about to be committed whole.
};

/// The storage of an update. Its list of keys is empty unless the layout has any.
struct UpdateStorage {
  UpdateArrays arrays;
  KeyList list;

  UpdateStorage(Arena& arena, const Layout& layout, const UpdateHeader& header)
      : arrays(arena, header), list(header.keyed ? KeyList(arena, layout, header.entries) : KeyList()) {}
};

/// Copies the caller's list, in either width.
struct CopyKeys {
  KeyList to;
  const std::int32_t* tables;
  IntegerSpan keys;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    to.tables[entry] = tables[entry];
    to.keys[entry] = keys[entry];
  }
};

struct PlaceEntries {
  KeyCall call;
  RowEntry* entries;

  TBE_HOST_DEVICE void operator()(std::int64_t entry) const {
    const int table = call.source.table_at(entry);
    if (table >= 0 && call.indexes[table].has_index())
      entries[entry].row = static_cast<std::uint32_t>(call.row_at(entry));
  }
};

inline std::int32_t entries_within_limit(std::size_t count) {
  return static_cast<std::int32_t>(min<std::size_t>(count, limits::row_ids));
}

inline UpdateHeader update_header(const BoundTables& tables, const RowUpdate& update) {
  const RowValues& values = update.values;
  UpdateHeader header;
  header.entries = entries_within_limit(update.ids.rows.size());
  header.at_once = update.at_once;
  header.keyed = tables.layout.has_keys();
  // Rows that the update would overwrite before it has read them are staged, as floats are.
  const Extent given(static_cast<const std::byte*>(values.data), values.size);
  const bool apart = !given.overlaps(tables.encodings.memory) && !given.overlaps(Extent(update.options.cache.rows));
  if (update.at_once && values.encoded() && apart) {
    header.borrowed = static_cast<const std::byte*>(values.data);
    return header;
  }
  // Only an integer row of one value is longer than its floats, and by one byte.
  const std::int64_t size = min(values.size, limits::weights);
  header.staged_bytes =
      min(header.entries * tables.encodings.widest_row, values.encoded() ? size : 4 * size + header.entries);
  return header;
}

/// Enough for an update with a cache or without.
inline std::size_t update_bytes(const BoundTables& tables, const RowUpdate& update) {
  UpdateHeader header = update_header(tables, update);
  header.cached = true;
  return bytes_for<UpdateStorage>(tables.layout, header);
}

/// Room to draw rows in, as encoded values that are each as long as the widest, and the update that writes them.
struct DrawnRows {
  RowUpdate rows;
  PreparedUpdate update;

  DrawnRows(Arena& arena, const BoundTables& tables, const AnyRowIds& ids) : rows{ids, {}, {/*reset_state=*/true}} {
    const auto row_bytes = max<std::int64_t>(tables.encodings.widest_row, 1);
    const std::int64_t bytes = entries_within_limit(ids.rows.size()) * row_bytes;
    rows.values = {arena.take<std::byte>(bytes), bytes, static_cast<int>(row_bytes)};
    update = PreparedUpdate(arena.take_bytes(update_bytes(tables, rows)));
    rows.at_once = true;
  }
};

template <class Device>
Status name_rows(const BoundTables& tables, const AnyRowIds& ids, const RowValues& values, NamedRows& rows) {
  TBE_DETAIL_TRY(stages::check<Device>(tables, ids));
  if (Device::has_data && values.data == nullptr && values.size != 0) return invalid("the values are a null pointer");
  if (ids.rows.empty() && values.size != 0) return Status(size_fault(values.size, 0));
  rows = {tables.list, ids.tables.data(), ids.rows, values};
  return {};
}

template <class Device, class T>
Status check_range(const BoundTables& tables, int table, const MatrixView<T>& values) {
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_table_number(tables.layout, table));
  const int dim = tables.layout.table(table).dim;
  if (values.rows < 0 || values.cols != dim || values.stride < dim)
    return invalid("the values are {} by {} with row stride {}, but table {} has dim {}", values.rows, values.cols,
                   values.stride, table, dim);
  return Device::has_data && values.data == nullptr && values.rows != 0 ? invalid("the values are a null pointer")
                                                                        : Status{};
}

/// The keys of a slice. They are none if it is not one that `commit` would write.
inline KeySource keys_in(const BoundTables& tables, const PreparedUpdate& update, UpdateSlice slice) {
  const UpdateHeader& header = Access::contents(update);
  const std::int64_t count = slice.first < 0 ? 0 : min(slice.count, header.entries - slice.first);
  if (header.encodings != tables.encodings.fingerprint || count <= 0) return {};
  Arena arena(Access::storage(update));
  const KeyList list = UpdateStorage(arena, tables.layout, header).list;
  return KeySource::of(tables.list, list.tables + slice.first, {list.keys + slice.first, count});
}

/// Gives the entries of a slice, which may be fewer than none.
inline Status check_slice(const BoundTables& tables, const PreparedUpdate& update, UpdateSlice slice, Range& entries) {
  TBE_DETAIL_TRY(tables.check());
  const UpdateHeader& header = Access::contents(update);
  if (header.encodings != tables.encodings.fingerprint)
    return invalid("the update was not filled by a successful prepare_update for these tables");
  if (slice.first < 0 || slice.count < 0)
    return invalid("a slice of an update has first entry {} and count {}", slice.first, slice.count);
  entries = {slice.first, slice.first + min(slice.count, header.entries - slice.first)};
  return {};
}

namespace stages {

template <class Device>
Status prepare(const BoundTables& tables, const RowUpdate& update, PreparedUpdate& result, const Device& device) {
  Access::contents(result) = {};
  NamedRows rows;
  TBE_DETAIL_TRY(name_rows<Device>(tables, update.ids, update.values, rows));
  const UpdateOptions& options = update.options;
  TBE_DETAIL_TRY(check_alignment(options.row_alignment));
  const RowCache& cache = options.cache;
  UpdateHeader header = update_header(tables, update);
  header.reset_state = options.reset_state;
  header.cache = cache.rows;
  header.cached = !cache.slots.empty() || cache.rows.rows != 0;
  header.encodings = tables.encodings.fingerprint;
  if (header.cached && cache.slots.size() != rows.ids.size())
    return invalid("the cache has {} slots, but the update has {} rows", cache.slots.size(), rows.ids.size());
  if (cache.rows.stride < cache.rows.cols)
    return invalid("the cache has rows of {} bytes with stride {}", cache.rows.cols, cache.rows.stride);
  if (missing<Device>(cache.slots) || (Device::has_data && cache.rows.data == nullptr && cache.rows.rows > 0))
    return invalid("the cache is a null pointer");

  if (header.entries > 0) {
    Arena arena = arena_on<Device>(Access::storage(result));
    const UpdateStorage storage(arena, tables.layout, header);
    TBE_DETAIL_TRY(arena.check("update's storage"));
    if (header.keyed) {
      rows.identities = storage.list.rows;
      TBE_DETAIL_TRY(for_each_key(header.entries, CopyKeys{storage.list, rows.table_numbers, rows.ids}, device));
      TBE_DETAIL_TRY(run_keys(
          device, KeyJobCall<Identify>{storage.list.call(tables, {0, header.entries}, KeyPurpose::compare), {}, {}}));
    }
    TBE_DETAIL_TRY(device.run(PrepareCall{rows, header, storage.arrays, cache.slots.data()}));
  }
  Access::contents(result) = header;
  return {};
}

template <class Device>
Status commit(const BoundTables& tables, const PreparedUpdate& update, UpdateSlice slice, const Admission& how,
              const Device& device) {
  Range entries;
  TBE_DETAIL_TRY(check_slice(tables, update, slice, entries));
  if (entries.size() <= 0) return {};
  const UpdateHeader& header = Access::contents(update);
  Arena arena = arena_on<Device>(Access::storage(update));
  const UpdateStorage storage(arena, tables.layout, header);
  if (header.keyed) {
    KeyCall call = storage.list.call(tables, entries, KeyPurpose::write);
    call.prior_faults = storage.arrays.own_faults;
    TBE_DETAIL_TRY(admit(tables, call, how, device));
    TBE_DETAIL_TRY(for_each_key(entries.size(), PlaceEntries{call, storage.arrays.entries + entries.begin}, device));
  }
  TBE_DETAIL_TRY(keep_old_rows(tables, device, Span(storage.arrays.entries + entries.begin, entries.size())));
  return device.run(CommitCall{tables.list, header, storage.arrays, entries});
}

template <class Device>
Status gather(const BoundTables& tables, const AnyRowIds& ids, const RowValues& values, Span<std::byte> scratch,
              const Device& device) {
  NamedRows rows;
  TBE_DETAIL_TRY(name_rows<Device>(tables, ids, values, rows));
  if (ids.rows.empty()) return {};
  Arena arena = arena_on<Device>(scratch);
  const GatherCall call{rows, {arena, static_cast<std::int32_t>(ids.rows.size())}, tables.layout.has_keys()};
  TBE_DETAIL_TRY(arena.check("scratch"));
  return device.run(call);
}

template <class Device>
Status mark_changed(const BoundTables& tables, int table, Range rows, const Device& device) {
  return tables.encodings.marks_changes ? device.run(MarkCall{tables.list, table, rows}) : Status{};
}

/// Draws the listed rows, and prepares the update that writes them. Its storage is the scratch, which is a DrawnRows.
template <class emb_t, class Device>
Status draw(const BoundTables& tables, const AnyRowIds& ids, const Distribution& values, std::uint64_t seed,
            PreparedUpdate& update, const Device& device) {
  TBE_DETAIL_TRY(check_distribution(values, format_of<Stored<emb_t>>));
  NamedRows rows;
  TBE_DETAIL_TRY(name_rows<Device>(tables, ids, {}, rows));
  if (ids.rows.empty()) return prepare(tables, {ids, {}}, update, device);
  Arena arena = arena_on<Device>(Access::storage(update));
  const DrawnRows room(arena, tables, ids);
  TBE_DETAIL_TRY(arena.check("scratch"));
  rows.values = room.rows.values;
  update = room.update;
  TBE_DETAIL_TRY(device.run(DrawCall<Stored<emb_t>>{rows, Access::contents(values), seed}));
  return prepare(tables, room.rows, update, device);
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
