// A keyed table at a larger capacity. Every key keeps its row, so the old arrays are the start of the new ones.
#pragma once

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/pooling/layouts.hpp"
#include "owner.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class = void>
Layout with_capacity(const Layout& layout, int table, std::int64_t rows) {
  std::vector<Table> tables = layout.tables();
  tables[static_cast<std::size_t>(table)].rows = rows;
  std::vector<int> features;
  features.reserve(static_cast<std::size_t>(layout.feature_count()));
  for (int feature = 0; feature < layout.feature_count(); ++feature) features.push_back(layout.table_of(feature));
  const Layout grown(std::move(tables), std::move(features));
  if (poolings_of(layout) == nullptr || !grown.status().ok()) return grown;
  return with_poolings(grown, poolings_of(layout)->features);
}

/// The same table before and after.
struct Growth {
  const Table& from;
  const Table& to;
  int number;
};

/// Makes `grown` a copy of `old` with more rows, in memory of its own. It waits for the device. A cache must
/// have been flushed, and the new one starts empty.
template <class Device>
Status grow_table(const Growth& growth, const StoredTable& old, const MemorySource& source, const Device& device,
                  StoredTable& grown) {
  KeySnapshot snapshot;
  KeyImage image;
  if (Device::has_data) {
    TBE_DETAIL_TRY(read_snapshot(index_of(growth.from, old), device, snapshot));
    TBE_DETAIL_TRY(image.build(growth.to, growth.number, snapshot));
  }
  grown.set_shape(old.encoding, growth.to.rows);
  grown.slots = old.slots;
  grown.key_counts = old.key_counts;
  grown.beside = old.beside;
  TBE_DETAIL_TRY(grown.allocate_alone(growth.to, old.is_cached(), source));
  TBE_DETAIL_TRY(grown.index_storage.reserve(index_bytes(growth.to), source, "the tables' keys"));
  grown.index = grown.index_storage.bytes();
  TBE_DETAIL_TRY(grown.clear(source.allocator().zeroes, device));
  const auto copy = [&](auto to, auto from) {
    return from.empty() ? Status{} : device.copy(to.data(), from.data(), from.size() * sizeof from[0]);
  };
  TBE_DETAIL_TRY(copy(grown.words(), old.words()));
  TBE_DETAIL_TRY(copy(grown.changed, old.changed));
  TBE_DETAIL_TRY(copy(counts_in(grown.cache), counts_in(old.cache)));
  for (std::size_t slot = 0; slot < old.slots.size(); ++slot) TBE_DETAIL_TRY(copy(grown.state[slot], old.state[slot]));
  return Device::has_data ? image.copy_to(index_of(growth.to, grown), device) : Status{};
}

}  // namespace detail
TBE_NAMESPACE_END
