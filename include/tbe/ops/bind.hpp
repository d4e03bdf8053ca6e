// Tells the device where a layout's tables are.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/carver.hpp"
#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../core/table_set.hpp"
#include "upload.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

struct MetadataArrays {
  FaultRecord* faults;
  TableInfo* tables;
  FeatureInfo* features;
  std::int32_t* readers;

  MetadataArrays(Carver& carver, const Layout& layout)
      : faults(carver.take<FaultRecord>(1)),
        tables(carver.take<TableInfo>(layout.table_count())),
        features(carver.take<FeatureInfo>(layout.feature_count())),
        readers(carver.take<std::int32_t>(layout.feature_count())) {}
};

/// Checks a table's memory, and narrows `room` to the state that it can hold.
template <class emb_t>
Status check_memory(const Layout& layout, int index, const TableMemory<emb_t>& memory, StateRoom& room) {
  const Table& table = layout.table(index);
  const MatrixView<emb_t>& weights = memory.weights;
  if (weights.shape() != Shape{table.rows, table.dim}) {
    return invalid("table {} is {} by {}, but its memory is {} by {}", index, table.rows, table.dim, weights.rows,
                   weights.cols);
  }
  if (weights.stride < table.dim)
    return invalid("table {} has row stride {}, less than its dim {}", index, weights.stride, table.dim);
  TBE_DETAIL_TRY(check_count("elements of row stride", weights.stride, limits::row_stride));
  if (weights.data == nullptr && table.rows > 0) return invalid("table {} has a null pointer", index);
  unsigned bit = 1;
  for (const Span<float>& slot : memory.state) {
    const std::int64_t size = lacks_memory(slot) ? 0 : size_of(slot);
    if (size != table.rows) room.per_row &= ~bit;
    if (size != table.rows * table.dim) room.per_weight &= ~bit;
    bit <<= 1;
  }
  return {};
}

template <class emb_t>
TableInfo describe(const Layout& layout, int index, const TableMemory<emb_t>& memory) {
  const Table& table = layout.table(index);
  const Span<const int> readers = layout.features_of(index);
  TableInfo info{};
  info.data = const_cast<std::remove_const_t<emb_t>*>(memory.weights.data);
  info.stride = memory.weights.stride;
  info.rule = {table.rows, table.padding_row};
  info.dim = table.dim;
  info.first_reader = static_cast<std::int32_t>(readers.data() - layout.features_of(0).data());
  info.reader_count = static_cast<std::int32_t>(readers.size());
  info.rows_before = layout.rows_before(index);
  info.weights_before = layout.weights_before(index);
  info.id = table.id < 0 ? index : table.id;
  info.first_row = table.first_row;
  for (std::size_t slot = 0; slot < memory.state.size(); ++slot) info.state[slot] = memory.state[slot].data();
  return info;
}

template <class emb_t>
FeatureInfo describe_feature(const Layout& layout, int feature, const TableMemory<emb_t>& memory) {
  const Table& table = layout.table(layout.table_of(feature));
  return {memory.weights.data,
          static_cast<std::uint32_t>(memory.weights.stride * std::int64_t{sizeof(emb_t)}),
          static_cast<std::uint32_t>(table.rows),
          static_cast<std::uint32_t>(table.padding_row),
          layout.table_of(feature),
          {static_cast<std::int32_t>(layout.column_of(feature)), table.dim}};
}

template <class emb_t>
Status check_bound(const TableSet<emb_t>& tables) {
  TBE_DETAIL_TRY(tables.layout().status());
  return tables.fault_record() != nullptr ? Status{} : invalid("the table set is not bound: call ops::bind first");
}

template <class T>
struct Identity {
  using type = T;
};

}  // namespace detail

namespace ops {

inline std::size_t metadata_bytes(const Layout& layout) { return detail::bytes_for<detail::MetadataArrays>(layout); }

/// Writes the set's metadata, from one `memory` entry (on the host) for each table, and clears its fault record.
template <class emb_t, class Device>
Status bind(TableSet<emb_t>& tables, typename detail::Identity<Span<const TableMemory<emb_t>>>::type memory,
            const Device& device) {
  const Layout& layout = tables.layout();
  TBE_DETAIL_TRY(layout.status());
  if (detail::size_of(memory) != layout.table_count()) {
    return detail::invalid("the layout has {} tables, but memory was given for {}", layout.table_count(),
                           memory.size());
  }
  detail::StateRoom room;
  for (int table = 0; table < layout.table_count(); ++table)
    TBE_DETAIL_TRY(detail::check_memory(layout, table, memory[table], room));
  detail::Carver carver(detail::Access::storage(tables));
  const detail::MetadataArrays arrays(carver, layout);
  TBE_DETAIL_TRY(carver.check("metadata buffer"));

  const auto table_info = [&](std::int64_t table) {
    return detail::describe(layout, static_cast<int>(table), memory[table]);
  };
  const auto feature_info = [&](std::int64_t index) {
    const int feature = static_cast<int>(index);
    return detail::describe_feature(layout, feature, memory[layout.table_of(feature)]);
  };
  const auto reader = [&](std::int64_t index) { return layout.features_of(0).data()[index]; };
  const FaultRecord no_faults{};
  TBE_DETAIL_TRY(device.upload(arrays.faults, &no_faults, sizeof no_faults));
  TBE_DETAIL_TRY(detail::upload_each(arrays.tables, layout.table_count(), table_info, device));
  TBE_DETAIL_TRY(detail::upload_each(arrays.features, layout.feature_count(), feature_info, device));
  TBE_DETAIL_TRY(detail::upload_each(arrays.readers, layout.feature_count(), reader, device));
  detail::Access::contents(tables) = {{arrays.tables, arrays.features, arrays.readers, arrays.faults,
                                       tables.step_record(), layout.table_count(), layout.feature_count()},
                                      room};
  return {};
}

/// Points one table of a bound set at new memory. It copies no rows, and plans stay valid.
template <class emb_t, class Device>
Status rebind(TableSet<emb_t>& tables, int table, const TableMemory<emb_t>& memory, const Device& device) {
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  auto& contents = detail::Access::contents(tables);
  detail::StateRoom room = contents.state_room;
  TBE_DETAIL_TRY(detail::check_memory(tables.layout(), table, memory, room));
  const detail::TableInfo info = detail::describe(tables.layout(), table, memory);
  TBE_DETAIL_TRY(device.upload(const_cast<detail::TableInfo*>(contents.list.tables + table), &info, sizeof info));
  for (const int feature : tables.layout().features_of(table)) {
    const detail::FeatureInfo reader = detail::describe_feature(tables.layout(), feature, memory);
    TBE_DETAIL_TRY(
        device.upload(const_cast<detail::FeatureInfo*>(contents.list.features + feature), &reader, sizeof reader));
  }
  contents.state_room = room;
  return {};
}

}  // namespace ops
TBE_NAMESPACE_END
