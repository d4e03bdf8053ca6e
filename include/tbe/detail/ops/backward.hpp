// The checks of an update and of its plan.
#pragma once

#include <type_traits>

#include "../../core/config.hpp"
#include "../../core/plan.hpp"
#include "../calls.hpp"
#include "../update/optimizer_traits.hpp"
#include "arguments.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Checks that `optimizer` can step `tables`.
template <class Device, class emb_t, class Optimizer>
Status check_update(const TableSet<emb_t>& tables, const Optimizer& optimizer) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  require_optimizer<Optimizer>();
  TBE_DETAIL_TRY(check_bound(tables));
  TBE_DETAIL_TRY(check_optimizer(optimizer));
  if (Device::has_data && tables.step_record() == nullptr)
    return invalid("an update needs a table set with a step record");
  const StateRoom room = Access::contents(tables).state_room;
  unsigned bit = 1;
  for (const StateSlot& slot : state_of(optimizer).slots) {
    if (((slot.per_weight ? room.per_weight : room.per_row) & bit) == 0) {
      return invalid(slot.per_weight ? "every table needs a float for each weight in state slot '{name}'"
                                     : "every table needs a float for each row in state slot '{name}'")
          .about(slot.name);
    }
    bit <<= 1;
  }
  return {};
}

template <class emb_t, class T>
Status reduction_of(const TableSet<emb_t>& tables, const Plan& plan, const Values<T>& gradient,
                    Reduction<std::remove_const_t<T>>& reduction) {
  PlanHeader header = Access::contents(plan);
  if (header.layout != tables.layout().fingerprint())
    return invalid("the plan was not filled by a successful ops::plan for this layout");
  TBE_DETAIL_TRY(gradient.fit(header.geometry, "gradient"));
  reduction = {Access::contents(tables).list, header, Access::storage(plan), gradient.data, {}};
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
