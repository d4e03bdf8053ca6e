// Random initial values.
#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../core/float16.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN

/// The uniform distribution between two bounds.
struct Uniform {
  float low = 0;   ///< The lower bound.
  float high = 1;  ///< The upper bound.
};

namespace ops {

/// Fills a table with random values, and its padding row with zeros. A value depends only on the seed, the table's id,
/// the row and the column.
/// @param tables A bound set of training tables.
/// @param table The table's place in the layout.
/// @param values The distribution.
/// @param seed The seed.
/// @param device The device to run on.
/// @return An error if the set is not bound, there is no such table, or the bounds are not finite or not in order.
template <class emb_t, class Device>
Status initialize(const TableSet<emb_t>& tables, int table, Uniform values, std::uint64_t seed, const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  if (!(values.low <= values.high) || !std::isfinite(values.high - values.low)) {
    return detail::invalid("a uniform distribution needs finite bounds, with low at most high");
  }
  using Call = detail::UniformCall<detail::Stored<emb_t>>;
  TBE_DETAIL_TRY(
      device.run(tables.layout(), Call{detail::Access::contents(tables).list, table, values.low, values.high, seed}));
  return detail::mark_changed(tables, table, {0, tables.layout().table(table).rows}, device);
}

}  // namespace ops
TBE_NAMESPACE_END
