// The pass that finds the largest of all counters, for an optimizer with a `counter_slot`, once for every device.
#pragma once

#include "calls.hpp"
#include "step.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Raises the record's `max_counter` to 1 more than every counter of some tables, if the next step is due for that.
struct MaxCounterCall {
  TableList tables;
  Range among;
  int counter_slot;
  int period;
  bool restarts;         // These are the first tables, so the old value is dropped.
  Span<std::byte> plan;  // Its storage, where a device that runs behind the host keeps its fault.

  TBE_HOST_DEVICE bool is_due() const { return tables.step->skip == 0 && (tables.step->step + 1) % period == 0; }

  TBE_HOST_DEVICE Span<const float> counters(std::int64_t table) const {
    return {tables.tables[table].state[counter_slot], tables.tables[table].resolver.stored_rows};
  }

  /// The largest counter that a table's evicted keys had. With it, the result is the same before and after a prefetch.
  TBE_HOST_DEVICE std::int32_t evicted(std::int64_t table) const {
    return tables.tables[table].keys == nullptr ? 0 : tables.tables[table].keys->state->evicted_peaks[counter_slot];
  }

  /// No counter is negative, so their bits sort as they do.
  TBE_HOST_DEVICE static std::int32_t order_of(float counter) { return static_cast<std::int32_t>(to_bits(counter)); }
  TBE_HOST_DEVICE static float above(std::int32_t order) { return from_bits(static_cast<std::uint32_t>(order)) + 1; }
};

TBE_DETAIL_NAMESPACE_END
