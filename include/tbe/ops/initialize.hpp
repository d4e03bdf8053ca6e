// Random initial values.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../core/distribution.hpp"
#include "../core/float16.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"
#include "../detail/rows/initial_values.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN

namespace ops {

/// Fills a table with random values, and its padding row with zeros. A value depends only on the seed, the table's id,
/// the row and the column.
/// @param tables A bound set of training tables.
/// @param table The table's place in the layout.
/// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
/// @param seed The seed.
/// @param device The device to run on.
/// @return An error if the set is not bound, there is no such table, a parameter of the distribution is wrong, or
///   `emb_t` cannot hold all of its values.
template <class emb_t, class Device, class Values = Uniform>
Status initialize(const TableSet<emb_t>& tables, int table, const Values& values, std::uint64_t seed,
                  const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  const Distribution distribution = values;
  TBE_DETAIL_TRY(detail::check_distribution<detail::Stored<emb_t>>(distribution, table));
  using Call = detail::InitializeCall<detail::Stored<emb_t>>;
  TBE_DETAIL_TRY(device.run(tables.layout(), Call{detail::Access::contents(tables).list, table,
                                                  detail::Access::contents(distribution), seed}));
  return detail::mark_changed(tables, table, {0, tables.layout().table(table).rows}, device);
}

}  // namespace ops
TBE_NAMESPACE_END
