// Quantized tables.
#pragma once

#include <vector>

#include "tables.hpp"

namespace tbe_torch {

template <class Pooling, class output_t>
struct Server : Tables<tbe::QuantizedBags<std::int64_t, Pooling, Device>, output_t> {
  using Bags = tbe::QuantizedBags<std::int64_t, Pooling, Device>;

  static void create(Server* /*none*/, Description& description) {
    const tbe::Layout layout = layout_of<Pooling>(description);
    std::vector<tbe::RowFormat> formats;
    for (const TableDescription& table : description.tables.span<TableDescription>())
      formats.push_back(static_cast<tbe::RowFormat>(table.format));
    const tbe::QuantizedOptions options;
    auto bags = Access::unfinished<Bags>(options, layout, device_of(description.on));
    Access::store(bags).borrow(lend_table<std::byte>, &description);
    tbe::check(Access::finish(bags, layout, formats, options));
    description.owner = new Server{{std::move(bags)}};
  }

  static void destroy(Server* self, On& /*on*/) { delete self; }

  static void quantize(Server* self, TableCall& call) {
    self->bags.quantize(call.table, call.first_row, call.values.matrix<const float>(), device_of(call.on));
  }
};

}  // namespace tbe_torch
