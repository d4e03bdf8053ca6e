// The passes that an optimizer's hooks ask for, once for every device: one finds the largest of all counters, and one
// lets a lookup see each row scaled, as by a decay that it has missed.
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

/// Multiplies a factor for each id by the share of its row that the decay has left, if it is of one of some tables.
template <class index_t, class Optimizer>
struct ShareCall {
  Lookup<index_t> lookup;
  Range among;
  Optimizer optimizer;
  float own_factor;
  const float* from;  // Null stands for ones. It may be `to`.
  float* to;

  /// The shares of one table's rows in the step that comes next.
  struct Shares {
    PlainResolver ids;
    const float* marks;  // Null if the table is left as it is.
    Optimizer optimizer;
    Step step;

    TBE_HOST_DEVICE float of(index_t id) const {
      Resolved found = ids.resolve(id);
      return marks != nullptr && found.present ? optimizer.share_left(step, marks[found.row]) : 1;
    }
  };

  TBE_HOST_DEVICE Shares shares_of(int feature) const {
    const int number = lookup.tables.features[feature].table;
    const TableInfo& table = lookup.tables.tables[number];
    const StepRecord& record = *lookup.tables.step;
    const bool decays = number >= among.begin && number < among.end && !table_step(record, number).frozen;
    Shares shares{table.resolver.ids,
                  decays ? table.state[Optimizer::share_slot] : nullptr,
                  optimizer,
                  {record.step + 1, table_rate(record, number, own_factor), table.dim}};
    prepare_for(shares.optimizer, shares.step, record);
    return shares;
  }

  TBE_HOST_DEVICE void weigh(std::int64_t position, const Shares& shares) const {
    to[position] = (from == nullptr ? 1 : from[position]) * shares.of(lookup.ids[position]);
  }

  /// The same in tables that may have caches, where a row without a slot has its mark on the host.
  TBE_HOST_DEVICE void weigh_anywhere(std::int64_t position, int feature) const {
    Shares shares = shares_of(feature);
    index_t id = lookup.ids[position];
    if (shares.marks != nullptr && shares.ids.resolve(id).bad) {
      const TableInfo& whole = lookup.backing.tables[lookup.tables.features[feature].table];
      shares.ids = whole.resolver.ids;
      shares.marks = whole.state[Optimizer::share_slot];
      id = lookup.backing.ids[position];
    }
    to[position] = (from == nullptr ? 1 : from[position]) * shares.of(id);
  }
};

TBE_DETAIL_NAMESPACE_END
