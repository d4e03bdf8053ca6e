// Quantized tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "tables.hpp"

namespace tbe_torch {

template <class Pooling>
struct Server : Tables<tbe::QuantizedBags<std::int64_t, Pooling, Device>> {
  using Bags = tbe::QuantizedBags<std::int64_t, Pooling, Device>;

  static void create(Server* /*none*/, Description& description) {
    const tbe::Layout layout = layout_of<Pooling>(description);
    std::vector<tbe::TableMemory<tbe::Quantized>> memory;
    for (const TableDescription& table : description.tables.span<TableDescription>()) {
      memory.push_back({static_cast<tbe::RowFormat>(table.format), table.weights.matrix<std::byte>()});
      memory.back().index = table.index.span<std::byte>();
    }
    description.owner = new Server{{Bags::borrow(layout, memory, {}, device_of(description.on))}};
  }

  static void destroy(Server* self, On& /*on*/) { delete self; }

  static void quantize(Server* self, TableCall& call) {
    self->bags.quantize(call.table, call.first_row, call.values.matrix<const float>(), device_of(call.on));
  }
};

}  // namespace tbe_torch
