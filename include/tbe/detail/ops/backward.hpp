// The checks of an update and of its plan.
#pragma once

#include <cstddef>
#include <type_traits>

#include "../../core/config.hpp"
#include "../../core/plan.hpp"
#include "../calls.hpp"
#include "../update/optimizer_traits.hpp"
#include "arguments.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status check_state(const SlotList& slots, StateRoom room) {
  for (std::size_t slot = 0; slot < slots.size(); ++slot) {
    if (room.has(slot, slots[slot].per_weight)) continue;
    return invalid(slots[slot].per_weight ? "its optimizer needs a float for each weight in state slot '{name}'"
                                          : "its optimizer needs a float for each row in state slot '{name}'")
        .about(slots[slot].name);
  }
  return {};
}

/// Checks that `optimizer` can step `tables`.
template <class Device, class emb_t, class Optimizer>
Status check_update(const TableSet<emb_t>& tables, const Optimizer& optimizer) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(check_bound(tables));
  TBE_DETAIL_TRY(check_optimizers(optimizer, tables.layout().table_count()));
  if (Device::has_data && tables.step_record() == nullptr)
    return invalid("an update needs a table set with a step record");
  const StateRooms& rooms = Access::contents(tables).state_rooms;
  if (!is_per_table<Optimizer> && check_state(slots_of(optimizer, 0), rooms.of_all()).ok()) return {};
  for (int table = 0; table < tables.layout().table_count(); ++table) {
    if (const Status status = check_state(slots_of(optimizer, table), rooms.of(table)); !status.ok())
      return status.in_table(table);
  }
  return {};
}

inline Status check_plan(const Layout& layout, const Plan& plan) {
  return Access::contents(plan).layout == layout.fingerprint()
             ? Status{}
             : invalid("the plan was not filled by a successful ops::plan for this layout");
}

template <class emb_t, class T>
Status reduction_of(const TableSet<emb_t>& tables, const Plan& plan, const Values<T>& gradient,
                    Reduction<std::remove_const_t<T>>& reduction) {
  PlanHeader header = Access::contents(plan);
  TBE_DETAIL_TRY(check_plan(tables.layout(), plan));
  TBE_DETAIL_TRY(gradient.fit(header.geometry, "gradient"));
  reduction = {Access::contents(tables).list, header, Access::storage(plan), gradient.data, {}};
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
