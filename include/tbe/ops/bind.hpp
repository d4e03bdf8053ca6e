// Tells the device where a layout's tables are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../core/table_set.hpp"
#include "../detail/arena.hpp"
#include "../detail/ops/describe.hpp"
#include "../detail/ops/upload.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

inline std::size_t metadata_bytes(const Layout& layout) { return detail::bytes_for<detail::MetadataArrays>(layout); }

/// Writes the set's metadata, from one `memory` entry (on the host) for each table, and clears its fault record.
template <class emb_t, class Device>
TBE_DETAIL_COLD Status bind(TableSet<emb_t>& tables, std::decay_t<Span<const TableMemory<emb_t>>> memory,
                            const Device& device) {
  const Layout& layout = tables.layout();
  TBE_DETAIL_TRY(layout.status());
  if (detail::size_of(memory) != layout.table_count()) {
    return detail::invalid("the layout has {} tables, but memory was given for {}", layout.table_count(),
                           memory.size());
  }
  detail::StateRoom room;
  for (int table = 0; table < layout.table_count(); ++table)
    TBE_DETAIL_TRY(detail::check_memory<Device>(layout, table, memory[table], room));
  detail::Arena arena = detail::arena_on<Device>(detail::Access::storage(tables));
  const detail::MetadataArrays arrays(arena, layout);
  TBE_DETAIL_TRY(arena.check("metadata buffer"));

  detail::Encodings encodings{0, layout.fingerprint(), false};
  const auto table_info = [&](std::int64_t table) {
    const detail::TableInfo info = detail::describe(layout, static_cast<int>(table), memory[table]);
    detail::note_encoding(encodings, info);
    return info;
  };
  const auto feature_info = [&](std::int64_t index) {
    const int feature = static_cast<int>(index);
    return detail::describe_feature(layout, feature, detail::stored_rows(memory[layout.table_of(feature)]));
  };
  const auto table_feature = [&](std::int64_t index) { return layout.features_of(0).data()[index]; };
  const FaultRecord no_faults{};
  TBE_DETAIL_TRY(device.upload(arrays.faults, &no_faults, sizeof no_faults));
  TBE_DETAIL_TRY(detail::upload_each(arrays.tables, layout.table_count(), table_info, device));
  TBE_DETAIL_TRY(detail::upload_each(arrays.features, layout.feature_count(), feature_info, device));
  TBE_DETAIL_TRY(detail::upload_each(arrays.table_features, layout.feature_count(), table_feature, device));
  detail::Access::contents(tables) = {{arrays.tables, arrays.features, arrays.table_features, arrays.faults,
                                       tables.step_record(), layout.table_count(), layout.feature_count()},
                                      room,
                                      encodings,
                                      arrays.faults + 1};
  return {};
}

/// Points one table of a bound set at new memory. It copies no rows. Plans stay valid, and prepared updates do not.
template <class emb_t, class Device>
Status rebind(TableSet<emb_t>& tables, int table, const TableMemory<emb_t>& memory, const Device& device) {
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  auto& contents = detail::Access::contents(tables);
  detail::StateRoom room = contents.state_room;
  TBE_DETAIL_TRY(detail::check_memory<Device>(tables.layout(), table, memory, room));
  const detail::TableInfo info = detail::describe(tables.layout(), table, memory);
  TBE_DETAIL_TRY(device.upload(const_cast<detail::TableInfo*>(contents.list.tables + table), &info, sizeof info));
  for (const int feature : tables.layout().features_of(table)) {
    const detail::FeatureInfo described =
        detail::describe_feature(tables.layout(), feature, detail::stored_rows(memory));
    TBE_DETAIL_TRY(device.upload(const_cast<detail::FeatureInfo*>(contents.list.features + feature), &described,
                                 sizeof described));
  }
  contents.state_room = room;
  detail::note_encoding(contents.encodings, info);
  return {};
}

}  // namespace ops
TBE_NAMESPACE_END
