// What the stages that write rows owe to a save that is still reading them. Only io/checkpoint.hpp has such a save.
#pragma once

#include "../index/calls.hpp"
#include "../kernels/kept_calls.hpp"
#include "../kernels/row_calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

class RowKeeper {
 public:
  virtual ~RowKeeper() = default;

  virtual bool is_reading() const = 0;
  /// Returns when the save is over. With `only_for_name` it waits only for one that is to name the tables' history.
  virtual void wait(bool only_for_name) = 0;

  // These copy the rows that are about to be written. They may wait for room, and only the save can fail by them.
  virtual void keep(const KeyCall& admission) = 0;
  virtual void keep(Span<const RowEntry> entries) = 0;
  virtual void keep(const PlanHeader& header, Span<std::byte> plan, const KeptSum* kept) = 0;
};

inline void wait_for_save(const BoundTables& tables, bool only_for_name = false) {
  if (RowKeeper* keeper = __atomic_load_n(&tables.keeper, __ATOMIC_ACQUIRE)) keeper->wait(only_for_name);
}

template <class Device, class... Rows>
Status keep_old_rows(const BoundTables& tables, const Device& device, const Rows&... rows) {
  if (TBE_DETAIL_LIKELY(tables.keeper == nullptr) || !tables.keeper->is_reading()) return {};
  if constexpr (!Device::on_host) TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
  tables.keeper->keep(rows...);
  return {};
}

TBE_DETAIL_NAMESPACE_END
