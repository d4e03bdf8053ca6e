// Writes the description of a layout's tables to a device.
#pragma once

#include "../index/cache.hpp"
#include "../tables/memory.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Whether a device has kernels for keyed tables. One that does not say is taken to.
template <class Device, class = void>
inline constexpr bool has_keys = true;
template <class Device>
inline constexpr bool has_keys<Device, std::enable_if_t<!Device::has_keys>> = false;

/// Whether it has kernels for caches. One that does not say treats cached tables as ordinary memory.
template <class Device, class = void>
inline constexpr bool has_caches = false;
template <class Device>
inline constexpr bool has_caches<Device, std::enable_if_t<Device::has_caches>> = true;

/// Whether the cached tables of a layout are more than ordinary memory on a device.
template <class Device>
auto needs_caches(const Layout& layout, const Device& device, int /*preferred*/) -> decltype(device.caches_rows()) {
  return layout.has_caches() && device.caches_rows();
}
template <class Device>
bool needs_caches(const Layout& /*layout*/, const Device& /*device*/, long /*otherwise*/) {
  return false;
}

template <class Device>
Status check_tuning(const Layout& layout, const Device& device) {
  if (layout.has_keys() && !has_keys<Device>)
    return invalid("the layout has keys, which this device's tuning leaves out");
  if (needs_caches(layout, device, 0) && !has_caches<Device>)
    return invalid("the layout has caches, which this device's tuning leaves out");
  return {};
}

inline Status check_memory_count(const Layout& layout, std::size_t given) {
  if (given == layout.tables().size()) return {};
  return invalid("the layout has {} tables, but memory was given for {}", layout.table_count(), given);
}

struct MetadataArrays {
  FaultRecord* faults;  // And after it, that of `ops::quantize`.
  TableInfo* tables;
  FeatureInfo* features;
  std::int32_t* table_features;
  PoolingKind* poolings;
  KeyTable* indexes;
  CacheMetadata caches;

  TBE_DETAIL_COLD MetadataArrays(Arena& arena, const Layout& layout)
      : faults(arena.take<FaultRecord>(2)),
        tables(arena.take<TableInfo>(layout.table_count())),
        features(arena.take<FeatureInfo>(layout.feature_count())),
        table_features(arena.take<std::int32_t>(layout.feature_count())),
        poolings(arena.take<PoolingKind>(layout.feature_count())),
        indexes(layout.has_keys() ? arena.take<KeyTable>(layout.table_count()) : nullptr) {
    if (!layout.has_caches()) return;
    caches = {arena.take<TableInfo>(layout.table_count()), arena.take<FeatureInfo>(layout.feature_count()),
              arena.take<KeyTable>(layout.table_count()), arena.take<TableCache>(layout.table_count())};
  }
};

inline KeyTable index_in(const Table& table, const TableBytes& memory) {
  KeyTable keys = key_table_in(table, memory.index);
  keys.report = memory.key_counts;
  return keys;
}

template <class T, class Device>
Status upload(const T* to, const T& value, const Device& device) {
  return device.upload(const_cast<T*>(to), &value, sizeof value);
}

template <class Device>
TBE_DETAIL_COLD Status check_memory(const BoundTables& tables, int index, const TableBytes& memory,
                                    const Device& device) {
  const Table& table = tables.layout.table(index);
  TBE_DETAIL_TRY(tables.quantized ? check_encoded_rows(table, index, memory) : check_weights(table, index, memory));
  if ((Device::has_data && memory.rows.data == nullptr && memory.rows.rows > 0) || missing<Device>(memory.changed) ||
      missing<Device>(memory.remapping))
    return invalid("table {} has a null pointer", index);
  const auto check = [&](const char* name, Span<std::byte> bytes, std::size_t needed) -> Status {
    const std::size_t given = missing<Device>(bytes) ? 0 : bytes.size();
    if (given >= needed) return {};
    return invalid("the {name} of table {} has {} bytes, but needs {}", index, given, needed).about(name);
  };
  TBE_DETAIL_TRY(check("index", memory.index, tables.is_opened ? 0 : index_bytes(table, !tables.quantized)));
  if (!has_caches<Device> || !needs_caches(tables.layout, device, 0)) return {};
  return check("cache", memory.cache, cache_bytes(table, describe(tables.layout, index, memory)));
}

/// Describes a table of a bound set, and notes on the host what calls need to know of it.
TBE_DETAIL_COLD inline TableInfo note_table(BoundTables& tables, int index, const TableBytes& memory, bool has_data) {
  TableInfo info = describe(tables.layout, index, memory);
  if (const std::optional<Keys>& keys = tables.layout.table(index).keys) {
    info.keys = tables.indexes + index;
    tables.key_rules.waits |= keys->admit_after > 1;
    tables.key_rules.expires |= keys->evict_after != 0;
    tables.most_keys = max(tables.most_keys, info.rows());
  }
  note_encoding(tables.encodings, info);
  tables.state_rooms.set(index, state_room_in(memory, info.dim, has_data));
  return info;
}

/// Writes a table's part of the second description, and points `TableInfo::cache` in the first at it.
template <class Device>
TBE_DETAIL_COLD Status bind_cache(const BoundTables& tables, int number, const TableBytes& memory,
                                  const Device& device) {
  const CacheMetadata& metadata = tables.caches;
  const Table& table = tables.layout.table(number);
  TableInfo host = describe(tables.layout, number, memory);
  if (table.keys) host.keys = tables.indexes + number;
  TableInfo slots = host;
  KeyTable index;
  TableCache cache;
  if (cache_bytes(table, host) != 0) {
    Arena arena = arena_on<Device>(memory.cache);
    const CacheArrays arrays(arena, table, host);
    slots = arrays.slots;
    slots.keys = &metadata.caches[number].names;
    index = arrays.keys;
    cache = arrays.cache;
    cache.slots = metadata.tables + number;
    host.cache = metadata.caches + number;
    TBE_DETAIL_TRY(upload(tables.list.tables + number, host, device));
  }
  TBE_DETAIL_TRY(upload(metadata.tables + number, slots, device));
  TBE_DETAIL_TRY(upload(metadata.indexes + number, index, device));
  TBE_DETAIL_TRY(upload(metadata.caches + number, cache, device));
  for (const int feature : tables.layout.features_of(number))
    TBE_DETAIL_TRY(upload(metadata.features + feature, describe_feature(tables.layout, feature, slots), device));
  return {};
}

namespace stages {

template <class Device>
TBE_DETAIL_COLD Status bind(BoundTables& tables, Listing<TableBytes> memory, const Device& device) {
  const Layout& layout = tables.layout;
  TBE_DETAIL_TRY(layout.status());
  TBE_DETAIL_TRY(check_tuning(layout, device));
  TBE_DETAIL_TRY(check_memory_count(layout, memory.size()));
  for (int table = 0; table < layout.table_count(); ++table)
    TBE_DETAIL_TRY(check_memory(tables, table, memory[table], device));
  Arena arena = arena_on<Device>(tables.metadata);
  const MetadataArrays arrays(arena, layout);
  TBE_DETAIL_TRY(arena.check("metadata buffer"));

  tables.caches = needs_caches(layout, device, 0) ? arrays.caches : CacheMetadata{};
  tables.indexes = arrays.indexes;
  tables.encodings = {0, layout.fingerprint(), false};
  tables.own_faults = arrays.faults + 1;
  // It counts as bound only once it has its fault record.
  tables.list = {arrays.tables,        arrays.features,       arrays.table_features,  nullptr,
                 tables.list.step,     layout.table_count(),  layout.feature_count(), arrays.poolings,
                 tables.caches.tables, tables.caches.features};

  const auto table_info = [&](std::int64_t table) {
    return note_table(tables, static_cast<int>(table), memory[table], Device::has_data);
  };
  const auto feature_info = [&](std::int64_t index) {
    const int table = layout.table_of(static_cast<int>(index));
    return describe_feature(layout, static_cast<int>(index), describe(layout, table, memory[table]));
  };
  const auto table_feature = [&](std::int64_t index) { return Span(body_of(layout).table_features)[index]; };
  const auto pooling = [&](std::int64_t feature) { return Span(body_of(layout).features)[feature].pooling.kind(); };
  const auto index = [&](std::int64_t table) { return index_in(Span(layout.tables())[table], memory[table]); };
  TBE_DETAIL_TRY(upload(arrays.faults, FaultRecord{}, device));
  TBE_DETAIL_TRY(upload_each(arrays.tables, layout.table_count(), table_info, device));
  TBE_DETAIL_TRY(upload_each(arrays.features, layout.feature_count(), feature_info, device));
  TBE_DETAIL_TRY(upload_each(arrays.table_features, layout.feature_count(), table_feature, device));
  TBE_DETAIL_TRY(upload_each(arrays.poolings, layout.feature_count(), pooling, device));
  if (has_keys<Device> && layout.has_keys())
    TBE_DETAIL_TRY(upload_each(arrays.indexes, layout.table_count(), index, device));
  for (int table = 0; has_caches<Device> && table < layout.table_count() && tables.list.has_caches(); ++table)
    TBE_DETAIL_TRY(bind_cache(tables, table, memory[table], device));
  tables.list.faults = arrays.faults;
  return {};
}

template <class Device>
Status rebind(BoundTables& tables, int table, const TableBytes& memory, const Device& device) {
  const Layout& layout = tables.layout;
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_table_number(layout, table));
  TBE_DETAIL_TRY(check_memory(tables, table, memory, device));
  const TableInfo info = note_table(tables, table, memory, Device::has_data);
  if (info.keys != nullptr) TBE_DETAIL_TRY(upload(info.keys, index_in(layout.table(table), memory), device));
  TBE_DETAIL_TRY(upload(tables.list.tables + table, info, device));
  for (const int feature : layout.features_of(table))
    TBE_DETAIL_TRY(upload(tables.list.features + feature, describe_feature(layout, feature, info), device));
  return tables.list.has_caches() ? bind_cache(tables, table, memory, device) : Status{};
}

/// Moves a bound set to `layout`, which differs from its own only in the poolings of some of `features`.
template <class Device>
Status change_poolings(BoundTables& tables, const Layout& layout, Range features, const Device& device) {
  TBE_DETAIL_TRY(layout.status());
  const auto first = static_cast<int>(features.begin);
  for (int place = first; place < features.end; ++place)
    TBE_DETAIL_TRY(upload(tables.list.poolings + place, Span(body_of(layout).features)[place].pooling.kind(), device));
  const bool shifts = features.size() > 1 || layout.total_dim() != tables.layout.total_dim();
  for (int later = first; shifts && later < layout.feature_count(); ++later) {
    for (const FeatureInfo* described : std::array{tables.list.features, tables.list.slot_features})
      if (described != nullptr) TBE_DETAIL_TRY(upload(&described[later].columns, columns_in(layout, later), device));
  }
  tables.layout = layout;
  return {};
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
