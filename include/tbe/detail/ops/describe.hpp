// Checks the memory of one table, and describes it as kernels read it.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../cache/detail/describe.hpp"
#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../core/table_set.hpp"
#include "../arena.hpp"
#include "../pooling/layouts.hpp"
#include "upload.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct MetadataArrays {
  FaultRecord* faults;  // And after it, that of `ops::quantize`.
  TableInfo* tables;
  FeatureInfo* features;
  std::int32_t* table_features;
  PoolingKind* poolings;
  KeyTable* indexes;
  CacheMetadata caches;

  MetadataArrays(Arena& arena, const Layout& layout)
      : faults(arena.take<FaultRecord>(2)),
        tables(arena.take<TableInfo>(layout.table_count())),
        features(arena.take<FeatureInfo>(layout.feature_count())),
        table_features(arena.take<std::int32_t>(layout.feature_count())),
        poolings(arena.take<PoolingKind>(layout.feature_count())),
        indexes(layout.has_keys() ? arena.take<KeyTable>(layout.table_count()) : nullptr),
        caches(take_cache_metadata(arena, layout)) {}
};

template <class emb_t>
Status check_bound(const TableSet<emb_t>& tables) {
  TBE_DETAIL_TRY(tables.layout().status());
  return tables.fault_record() != nullptr ? Status{} : invalid("the table set is not bound: call ops::bind first");
}

/// What a keyed table needs beside its rows.
template <class Device, class emb_t>
Status check_index(const Layout& layout, int index, const TableMemory<emb_t>& memory) {
  const Table& table = layout.table(index);
  if (!table.keys) return {};
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    if (!memory.remapping.empty()) return invalid("table {} has keys, so it cannot be pruned", index);
  } else {
    TBE_DETAIL_TRY(check_distribution<TableType<emb_t>>(table.keys->initial, index));
  }
  const std::size_t given = missing<Device>(memory.index) ? 0 : memory.index.size();
  return given >= index_bytes(table)
             ? Status{}
             : invalid("the index of table {} has {} bytes, but needs {}", index, given, index_bytes(table));
}

template <class emb_t>
KeyTable describe_index(const Table& table, const TableMemory<emb_t>& memory) {
  KeyTable keys = key_table_in(table, memory.index);
  keys.report = memory.key_counts;
  return keys;
}

template <class Device, class emb_t>
Status check_memory(const Layout& layout, int index, const TableMemory<emb_t>& memory) {
  const Table& table = layout.table(index);
  const MatrixView<emb_t>& weights = memory.weights;
  if (weights.shape() != Shape{table.rows, table.dim}) {
    return invalid("table {} is {} by {}, but its memory is {} by {}", index, table.rows, table.dim, weights.rows,
                   weights.cols);
  }
  if (weights.stride < table.dim)
    return invalid("table {} has row stride {}, less than its dim {}", index, weights.stride, table.dim);
  TBE_DETAIL_TRY(check_count("elements of row stride", weights.stride, limits::row_stride));
  if ((Device::has_data && weights.data == nullptr && table.rows > 0) || missing<Device>(memory.changed))
    return invalid("table {} has a null pointer", index);
  if (const auto words = divide_up<std::int64_t>(table.rows, 32);
      !memory.changed.empty() && size_of(memory.changed) != words)
    return invalid("table {} needs {} words for its changed rows, but has {}", index, words, memory.changed.size());
  return {};
}

/// The kinds of state that a table's memory can hold.
template <class Device, class emb_t>
StateRoom state_room_in([[maybe_unused]] const TableMemory<emb_t>& memory) {
  StateRoom room;
  if constexpr (!std::is_same_v<emb_t, Quantized>) {
    for (std::size_t slot = 0; slot < memory.state.size(); ++slot) {
      const std::int64_t size = missing<Device>(memory.state[slot]) ? 0 : size_of(memory.state[slot]);
      if (size == memory.weights.rows) room.add(slot, false);
      if (size == memory.weights.rows * memory.weights.cols) room.add(slot, true);
    }
  }
  return room;
}

template <class Device>
Status check_memory(const Layout& layout, int index, const TableMemory<Quantized>& memory) {
  const Table& table = layout.table(index);
  const MatrixView<std::byte>& rows = memory.rows;
  const RowEncoding encoding{memory.format, table.dim, 1, memory.fp8};
  TBE_DETAIL_TRY(check_encoding(encoding));
  TBE_DETAIL_TRY(check_count("stored rows", rows.rows, limits::rows));
  const std::int64_t ids = memory.remapping.empty() ? rows.rows : size_of(memory.remapping);
  if (ids != table.rows) {
    return invalid("table {} has {} rows, but its {name} has {}", index, table.rows, ids)
        .about(memory.remapping.empty() ? "memory" : "remapping");
  }
  if (rows.cols < encoding.row_bytes() || rows.stride < rows.cols) {
    return invalid("a row of table {} takes {} bytes as {name}, but its memory has {} with stride {}", index,
                   encoding.row_bytes(), rows.cols, rows.stride)
        .about(name_of(memory.format));
  }
  TBE_DETAIL_TRY(check_count("bytes of row stride", rows.stride, limits::row_stride));
  if ((Device::has_data && rows.data == nullptr && rows.rows > 0) || missing<Device>(memory.remapping))
    return invalid("table {} has a null pointer", index);
  const auto value_bytes = static_cast<std::uintptr_t>(max(bits_of(memory.format) / 8, 1));
  if ((reinterpret_cast<std::uintptr_t>(rows.data) | static_cast<std::uintptr_t>(rows.stride)) % value_bytes == 0)
    return {};
  return invalid("the rows of table {} are {name}, so they must start at multiples of {} bytes", index, value_bytes)
      .about(name_of(memory.format));
}

/// A table's memory as rows of bytes.
template <class emb_t>
MatrixView<std::byte> stored_rows(const TableMemory<emb_t>& memory) {
  constexpr std::int64_t size = sizeof(emb_t);
  const MatrixView<emb_t>& weights = memory.weights;
  return {reinterpret_cast<std::byte*>(const_cast<std::remove_const_t<emb_t>*>(weights.data)), weights.rows,
          weights.cols * size, weights.stride * size};
}
inline MatrixView<std::byte> stored_rows(const TableMemory<Quantized>& memory) { return memory.rows; }

inline PlainResolver resolver_of(const Table& table) {
  return {static_cast<std::uint32_t>(table.rows), static_cast<std::uint32_t>(table.padding_row)};
}

/// What training and quantized tables both have.
inline TableInfo describe_rows(const Layout& layout, int index, RowFormat format, const MatrixView<std::byte>& rows) {
  const Table& table = layout.table(index);
  const Span<const int> table_features = layout.features_of(index);
  TableInfo info{};
  info.data = rows.data;
  info.stride = static_cast<std::uint32_t>(rows.stride);
  info.resolver = {resolver_of(table), {}, static_cast<std::uint32_t>(rows.rows)};
  info.dim = table.dim;
  info.first_feature = static_cast<std::int32_t>(table_features.data() - layout.features_of(0).data());
  info.feature_count = static_cast<std::int32_t>(table_features.size());
  info.rows_before = layout.rows_before(index);
  info.weights_before = layout.weights_before(index);
  info.id = table.id < 0 ? index : table.id;
  info.first_row = table.first_row;
  info.format = format;
  info.row_bytes = static_cast<std::int32_t>(info.encoding().row_bytes());
  return info;
}

template <class emb_t>
TableInfo describe(const Layout& layout, int index, const TableMemory<emb_t>& memory) {
  TableInfo info = describe_rows(layout, index, format_of<TableType<emb_t>>, stored_rows(memory));
  info.changed = memory.changed.empty() ? nullptr : memory.changed.data();
  for (std::size_t slot = 0; slot < memory.state.size(); ++slot) {
    const std::int64_t size = memory.state[slot].data() == nullptr ? 0 : size_of(memory.state[slot]);
    info.state[slot] = memory.state[slot].data();
    info.resets[slot] = {size == info.rows() * info.dim ? info.dim : size == info.rows(), memory.initial_state[slot]};
  }
  return info;
}

inline TableInfo describe(const Layout& layout, int index, const TableMemory<Quantized>& memory) {
  TableInfo info = describe_rows(layout, index, memory.format, memory.rows);
  info.fp8 = memory.fp8;
  info.resolver.remapping = memory.remapping;
  return info;
}

inline Columns columns_in(const Layout& layout, int feature) {
  return {static_cast<std::int32_t>(layout.column_of(feature)), static_cast<std::int32_t>(layout.columns_of(feature))};
}

inline FeatureInfo describe_feature(const Layout& layout, int feature, const MatrixView<std::byte>& rows) {
  const int number = layout.table_of(feature);
  const Table& table = layout.table(number);
  return {rows.data, static_cast<std::uint32_t>(rows.stride), resolver_of(table), number, columns_in(layout, feature)};
}

inline void note_encoding(Encodings& encodings, const TableInfo& table) {
  encodings.widest_row = max<std::int64_t>(encodings.widest_row, table.row_bytes);
  encodings.marks_changes |= table.changed != nullptr;
  const std::int64_t rows = table.resolver.stored_rows;
  encodings.memory.cover(Extent(MatrixView<std::byte>(table.data, rows, table.row_bytes, table.stride)));
  for (int slot = 0; slot < limits::state_slots; ++slot)
    encodings.memory.cover({table.state[slot], rows * table.resets[slot].floats});
  for (const int value : {static_cast<int>(table.format), table.fp8.exponent_bits, table.fp8.exponent_bias})
    encodings.fingerprint = hash_combine(encodings.fingerprint, value);
  encodings.fingerprint = hash_combine(encodings.fingerprint, table.resolver.stored_rows);
}

template <class emb_t, class Device>
Status check_cache(const Layout& layout, int index, const TableMemory<emb_t>& memory, const Device& device) {
  if (!uses_caches(layout, device)) return {};
  const std::size_t given = missing<Device>(memory.cache) ? 0 : memory.cache.size();
  const std::size_t needed = cache_bytes(layout.table(index), describe(layout, index, memory));
  return given >= needed ? Status{} : invalid("the cache of table {} has {} bytes, but needs {}", index, given, needed);
}

template <class emb_t, class Device>
TBE_DETAIL_COLD Status bind(TableSet<emb_t>& tables, Span<const TableMemory<emb_t>> memory, const Device& device) {
  const Layout& layout = tables.layout();
  TBE_DETAIL_TRY(layout.status());
  if (size_of(memory) != layout.table_count()) {
    return invalid("the layout has {} tables, but memory was given for {}", layout.table_count(), memory.size());
  }
  std::int64_t most_keys = 0;
  for (int table = 0; table < layout.table_count(); ++table) {
    TBE_DETAIL_TRY(check_index<Device>(layout, table, memory[table]));
    TBE_DETAIL_TRY(check_memory<Device>(layout, table, memory[table]));
    TBE_DETAIL_TRY(check_cache(layout, table, memory[table], device));
    if (layout.table(table).keys) most_keys = max(most_keys, layout.table(table).rows);
  }
  Arena arena = arena_on<Device>(Access::storage(tables));
  const MetadataArrays arrays(arena, layout);
  TBE_DETAIL_TRY(arena.check("metadata buffer"));

  Encodings encodings{0, layout.fingerprint(), false};
  const auto described = [&](int table) {
    TableInfo info = describe(layout, table, memory[table]);
    if (layout.table(table).keys) info.keys = arrays.indexes + table;
    return info;
  };
  const auto table_info = [&](std::int64_t table) {
    const TableInfo info = described(static_cast<int>(table));
    note_encoding(encodings, info);
    return info;
  };
  const auto feature_info = [&](std::int64_t index) {
    const int feature = static_cast<int>(index);
    return describe_feature(layout, feature, stored_rows(memory[layout.table_of(feature)]));
  };
  const auto table_feature = [&](std::int64_t index) { return layout.features_of(0).data()[index]; };
  const auto pooling = [&](std::int64_t feature) { return kind_in(layout, static_cast<int>(feature)); };
  const FaultRecord no_faults{};
  TBE_DETAIL_TRY(device.upload(arrays.faults, &no_faults, sizeof no_faults));
  TBE_DETAIL_TRY(upload_each(arrays.tables, layout.table_count(), table_info, device));
  TBE_DETAIL_TRY(upload_each(arrays.features, layout.feature_count(), feature_info, device));
  TBE_DETAIL_TRY(upload_each(arrays.table_features, layout.feature_count(), table_feature, device));
  TBE_DETAIL_TRY(upload_each(arrays.poolings, layout.feature_count(), pooling, device));
  const auto index = [&](std::int64_t table) { return describe_index(Span(layout.tables())[table], memory[table]); };
  if (layout.has_keys()) TBE_DETAIL_TRY(upload_each(arrays.indexes, layout.table_count(), index, device));
  const CacheMetadata caches = uses_caches(layout, device) ? arrays.caches : CacheMetadata{};
  for (int table = 0; table < layout.table_count() && caches.tables != nullptr; ++table)
    TBE_DETAIL_TRY(bind_cache(layout, {table, described(table), memory[table].cache}, arrays.tables, caches, device));
  auto& contents = Access::contents(tables);
  contents.caches = caches;
  contents.indexes = arrays.indexes;
  contents.most_keys = most_keys;
  contents.list = {arrays.tables,        arrays.features,      arrays.table_features,  arrays.faults,
                   tables.step_record(), layout.table_count(), layout.feature_count(), arrays.poolings,
                   caches.tables,        caches.features};
  contents.encodings = encodings;
  contents.own_faults = arrays.faults + 1;
  for (int table = 0; table < layout.table_count(); ++table)
    contents.state_rooms.set(table, state_room_in<Device>(memory[table]));
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
