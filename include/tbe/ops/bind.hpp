// Tells the device where a layout's tables are.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../core/table_set.hpp"
#include "../detail/arena.hpp"
#include "../detail/ops/describe.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The bytes of device memory that a TableSet with this layout needs for its metadata.
inline std::size_t metadata_bytes(const Layout& layout) { return detail::bytes_for<detail::MetadataArrays>(layout); }

/// Tells the device where a set's tables are, and clears the set's fault record. It copies no rows.
/// @param tables The set, whose metadata it writes.
/// @param memory A list on the host, with views of device memory for each table. It is read before the call returns.
/// @param device The device to run on.
/// @return An error if the layout is wrong, the metadata buffer is too small, or a table's memory has the wrong shape,
///   stride, alignment or pointer. The optimizer's state is checked only by an update.
template <class emb_t, class Device>
TBE_DETAIL_OUT_OF_LINE Status bind(TableSet<emb_t>& tables, std::decay_t<Span<const TableMemory<emb_t>>> memory,
                                   const Device& device) {
  return detail::bind(tables, memory, device);
}

/// Points one table of a bound set at new memory. It copies no rows. Plans stay valid, and prepared updates do not.
/// A cached table needs a cache that belongs to the new rows, such as an empty one.
/// @param tables A table set that `bind` has filled.
/// @param table The table's place in the layout.
/// @param memory Views of the table's new device memory.
/// @param device The device to run on.
/// @return An error if the set is not bound, there is no such table, or the memory has the wrong shape, stride,
///   alignment or pointer.
template <class emb_t, class Device>
Status rebind(TableSet<emb_t>& tables, int table, const TableMemory<emb_t>& memory, const Device& device) {
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  auto& contents = detail::Access::contents(tables);
  TBE_DETAIL_TRY(detail::check_memory<Device>(tables.layout(), table, memory));
  TBE_DETAIL_TRY(detail::check_index<Device>(tables.layout(), table, memory));
  TBE_DETAIL_TRY(detail::check_cache(tables.layout(), table, memory, device));
  detail::TableInfo info = detail::describe(tables.layout(), table, memory);
  if (tables.layout().table(table).keys) {
    const detail::KeyTable index = detail::describe_index(tables.layout().table(table), memory);
    info.keys = contents.indexes + table;
    TBE_DETAIL_TRY(device.upload(contents.indexes + table, &index, sizeof index));
  }
  TBE_DETAIL_TRY(device.upload(const_cast<detail::TableInfo*>(contents.list.tables + table), &info, sizeof info));
  for (const int feature : tables.layout().features_of(table)) {
    const detail::FeatureInfo described =
        detail::describe_feature(tables.layout(), feature, detail::stored_rows(memory));
    TBE_DETAIL_TRY(device.upload(const_cast<detail::FeatureInfo*>(contents.list.features + feature), &described,
                                 sizeof described));
  }
  if (contents.list.has_caches()) {
    TBE_DETAIL_TRY(detail::bind_cache(tables.layout(), {table, info, memory.cache}, contents.list.tables,
                                      contents.caches, device));
  }
  contents.state_rooms.set(table, detail::state_room_in<Device>(memory));
  detail::note_encoding(contents.encodings, info);
  return {};
}

}  // namespace ops
TBE_NAMESPACE_END
