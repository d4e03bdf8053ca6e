// The stage that sums a gradient along a plan and steps an optimizer, and the checks of the step record.
#pragma once

#include "../kernels/hooks.hpp"
#include "keeper.hpp"
#include "values.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Clears the record's `skip` flag when it goes out of scope, unless the call has succeeded. The guard stays on, so a
/// caller who tries again with the same gradient still has its bad rows skipped quietly.
template <class Device>
class PendingSkip {
 public:
  PendingSkip(StepRecord* record, const Device& device) : record_(record), device_(device) {}
  PendingSkip(const PendingSkip&) = delete;
  PendingSkip& operator=(const PendingSkip&) = delete;
  ~PendingSkip() {
    if (record_ != nullptr) clear();
  }

  /// Takes the result of the call, and returns it.
  Status keep_if_ok(const Status& status) {
    if (status.ok()) record_ = nullptr;
    return status;
  }

 private:
  TBE_DETAIL_OUT_OF_LINE void clear() const {
    const std::int32_t cleared = 0;
    static_cast<void>(device_.upload(&record_->skip, &cleared, sizeof cleared));
  }

  StepRecord* record_;
  const Device& device_;
};

inline Status check_record(const TableStep& record) {
  const DecayClock& clock = record.decay;
  if (!(clock.unit <= 0 && clock.pace >= 0 && std::isfinite(clock.origin)))
    return invalid("the clock of decay is damaged");
  return check_settings({{"rate_factor", record.rate_factor}});
}

inline Status check_record(const StepRecord& record) {
  TBE_DETAIL_TRY(check_count("steps", record.step, std::int64_t{1} << 62));
  return check_settings(
      {{"lr", record.lr}, {"gradient_scale", record.gradient_scale}, {"max_gradient", record.max_gradient}});
}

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
template <class Device, class Optimizer>
Status check_update(const BoundTables& tables, const Optimizer& optimizer) {
  const int count = tables.layout.table_count();
  int period = 0;
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_optimizers(optimizer, count));
  TBE_DETAIL_TRY(counter_period(optimizer, count, period));
  if (Device::has_data && tables.list.step == nullptr) return invalid("an update needs a table set with a step record");
  if (!is_per_table<Optimizer> && check_state(slots_of(optimizer, 0), tables.state_rooms.of_all()).ok()) return {};
  for (int table = 0; table < count; ++table)
    TBE_DETAIL_TRY(check_state(slots_of(optimizer, table), tables.state_rooms.of(table)).in_table(table));
  return {};
}

inline Status check_plan(const Layout& layout, const Plan& plan) {
  if (Access::contents(plan).layout == layout.fingerprint()) return {};
  return invalid("the plan was not filled by a successful ops::plan for this layout");
}

/// A plan, and the gradient to sum along it.
template <class T>
Status reduction_of(const BoundTables& tables, const Plan& plan, const Values<T>& gradient, Span<std::byte> scratch,
                    Reduction<std::remove_const_t<T>>& reduction) {
  TBE_DETAIL_TRY(check_plan(tables.layout, plan));
  reduction = {tables.list, Access::contents(plan), Access::storage(plan), gradient.data, scratch};
  return gradient.fit(reduction.plan.geometry);
}

/// For `ops/`, whose admission knows nothing of the optimizer. An owner gives such keys their start itself.
template <class Optimizer>
Status check_key_starts(const Layout& layout, const Optimizer& optimizer) {
  const int count = layout.has_keys() ? layout.table_count() : 0;
  return each_stretch<ZeroStartHook>(optimizer, count, [&](const auto& /*own*/, Range among) {
    for (auto table = static_cast<int>(among.begin); table < among.end; ++table) {
      const std::optional<Keys>& keys = layout.table(table).keys;
      if (keys && !Access::contents(keys->initial).is_chosen && Access::contents(keys->initial).high != 0)
        return invalid(
                   "a random start would take away its optimizer's sparsity, so set Keys::initial, as a rule to zeros")
            .in_table(table);
    }
    return Status{};
  });
}

namespace stages {

/// The optimizer has been checked against the tables. A batch with no bags is no step.
template <class emb_t, class grad_t, class Optimizer, class Device>
Status update(const BoundTables& tables, const Reduction<grad_t>& sum, const Optimizer& optimizer,
              const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  const Layout& layout = tables.layout;
  if (sum.plan.capacity.bags == 0 && !sum.plan.merges) {
    const PendingSkip unused(tables.list.step, device);
    return {};
  }
  TBE_DETAIL_TRY(keep_old_rows(tables, device, sum.plan, sum.plan_storage, sum.kept));
  if constexpr (any_has<CounterHook, Optimizer>) {
    int period = 0;
    bool first = true;
    TBE_DETAIL_TRY(counter_period(optimizer, layout.table_count(), period));
    const int count = period == 0 ? 0 : layout.table_count();
    TBE_DETAIL_TRY(each_stretch<CounterHook>(optimizer, count, [&](const auto& own, Range among) {
      return device.run(layout, MaxCounterCall{tables.list, among, std::decay_t<decltype(own)>::counter_slot, period,
                                               std::exchange(first, false), sum.plan_storage});
    }));
  }
  if constexpr (any_has<DecayHook, Optimizer>) {
    TBE_DETAIL_TRY(each_stretch<DecayHook>(optimizer, layout.table_count(), [&](const auto& own, Range among) {
      return device.run(ForEachCall<SetDecayPace>{among.size(), {tables.list.step, {among, decay_rule_of(own)}}});
    }));
  }
  return device.run(layout,
                    calls::Backward<Stored<emb_t>, grad_t, Optimizer>{sum, optimizer, tables.encodings.marks_changes});
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
