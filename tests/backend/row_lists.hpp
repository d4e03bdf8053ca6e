// Lists of rows on the device under test, and the calls that take them. Each waits, and so reports faults too.
#pragma once

#include "../support/served.hpp"
#include "../support/trial.hpp"
#include "mirror.hpp"

namespace test {

template <class index_t = std::int32_t>
class RowList {
 public:
  RowList(const Ints& tables, const Ints& rows) : tables_(tables), rows_(rows) {}
  tbe::RowIds<index_t> ids() const { return {tables_.span(), rows_.span()}; }

 private:
  Mirror<std::int32_t> tables_;
  Mirror<index_t> rows_;
};

template <class Owner>
tbe::Status finished(const Owner& owner, const tbe::Status& status) {
  return status.ok() ? owner.try_synchronize() : status;
}

template <class Owner, class index_t, class T>
tbe::Status update(Owner& owner, const tbe::RowIds<index_t>& ids, const std::vector<T>& values,
                   const tbe::UpdateOptions& options = {}) {
  return finished(owner, owner.try_update_rows(ids, Mirror<T>(values).span(), options));
}

template <class T, class Owner, class index_t>
std::vector<T> gathered(const Owner& owner, const tbe::RowIds<index_t>& ids, std::size_t size) {
  const Mirror<T> values(std::vector<T>(size, 99));
  require_ok(finished(owner, owner.try_gather_rows(ids, values.span())));
  return to_host<T>(values.span());
}

using Served = tbe::QuantizedBags<std::int32_t, tbe::Sum, Device>;

/// Each table's stored rows, with no padding.
inline std::vector<Bytes> stored(const Served& served) {
  std::vector<Bytes> tables;
  for (int table = 0; table < served.layout().table_count(); ++table)
    served.read_encoded_rows(table, 0, tables.emplace_back(served.memory(table).rows.shape().size()));
  return tables;
}

}  // namespace test
