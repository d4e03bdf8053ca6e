// The checks of a list of rows.
#pragma once

#include "../../core/config.hpp"
#include "../../core/row_update.hpp"
#include "describe.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class index_t>
Status check_row_count(const RowIds<index_t>& ids) {
  return check_count("rows in one call", size_of(ids.rows), limits::row_ids);
}

template <class Device, class emb_t, class index_t>
Status check_row_ids(const TableSet<emb_t>& tables, const RowIds<index_t>& ids) {
  TBE_DETAIL_TRY(check_bound(tables));
  TBE_DETAIL_TRY(check_row_count(ids));
  if (ids.tables.size() != ids.rows.size())
    return invalid("the row ids have {} tables, but {} rows", ids.tables.size(), ids.rows.size());
  return missing<Device>(ids.tables) || missing<Device>(ids.rows) ? invalid("the row ids are a null pointer")
                                                                  : Status{};
}

}  // namespace detail
TBE_NAMESPACE_END
