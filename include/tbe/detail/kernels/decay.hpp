// Global decay, once for every device: in the step of a row, in lookups, and in the calls on whole rows.
#pragma once

#include "../../core/row_update.hpp"
#include "../../policies/detail/optimizer_traits.hpp"
#include "../index/cache.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// What the host knows of the decay of some tables.
struct DecayingTables {
  Range among;
  DecayRule rule;
  float own_factor = 1;

  /// A table's clock at the rate in force. A record without a TableStep keeps none, so all steps then have that rate.
  TBE_HOST_DEVICE DecayClock clock_of(const StepRecord& record, int table, std::int64_t steps) const {
    TableStep own = record.tables == nullptr ? TableStep{own_factor} : record.tables[table];
    own.decay.rule = rule;
    return clock_in_force(own, record.lr, steps);
  }
};

/// Before an update, sets each table's clock to the rate of that update. The time does not change.
struct SetDecayPace {
  StepRecord* record;
  DecayingTables tables;

  TBE_HOST_DEVICE void operator()(std::int64_t place) const {
    const auto table = static_cast<int>(tables.among.begin + place);
    if (record->tables != nullptr) record->tables[table].decay = tables.clock_of(*record, table, record->step);
  }
};

/// An optimizer with a `decay_slot`, as an update calls it: a row first makes up for the steps that it has missed.
template <class Optimizer>
struct CatchingUp : Optimizer {
  OwedDecay owed{};
  float next_mark = 0;

  TBE_HOST_DEVICE explicit CatchingUp(const Optimizer& settings) : Optimizer(settings) {}

  TBE_HOST_DEVICE void set_clock(const DecayClock& clock, std::int64_t step_number) {
    owed = clock.owed_after(step_number - 1);
    next_mark = clock.acts_in(step_number) ? clock.time_after(step_number) : 0;
  }

  template <class Row, class... State>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, State&... state) const {
    float& mark = slot_among<Optimizer::decay_slot>(state...);
    const float share = owed.share(mark);
    if (next_mark != 0) mark = next_mark;
    for_each([share](auto& weight) TBE_INLINE_LAMBDA { weight = share * weight; }, weights);
    Optimizer::operator()(step, weights, gradient, state...);
  }

 private:
  template <int slot, class First, class... Rest>
  TBE_HOST_DEVICE static float& slot_among([[maybe_unused]] First& first, [[maybe_unused]] Rest&... rest) {
    if constexpr (slot == 0) {
      return first;
    } else {
      return slot_among<slot - 1>(rest...);
    }
  }
};

/// A table's record if it decays, and otherwise null.
TBE_HOST_DEVICE const TableStep* decaying_table(const TableList& tables, int table) {
  if (tables.step == nullptr || tables.step->tables == nullptr) return nullptr;
  return tables.step->tables[table].decay.rule.exists() ? tables.step->tables + table : nullptr;
}

/// The share of a stored row that lookups see.
TBE_HOST_DEVICE float share_left(const TableList& tables, int table, const CopyOfRow& copy) {
  const TableStep* own = decaying_table(tables, table);
  if (TBE_DETAIL_LIKELY(own == nullptr)) return 1;
  return owed_decay(*own, *tables.step).share(copy.table.state[own->decay.rule.slot][copy.row]);
}

/// A row that has been overwritten owes nothing. If it was decaying, it goes on from now.
TBE_HOST_DEVICE void forgive_decay(const TableList& tables, int table, const CopyOfRow& copy) {
  const TableStep* own = decaying_table(tables, table);
  if (TBE_DETAIL_LIKELY(own == nullptr)) return;
  float& mark = copy.table.state[own->decay.rule.slot][copy.row];
  if (mark != 0) mark = own->decay.time_after(tables.step->step);
}

/// The same for consecutive stored rows.
struct ForgiveDecay {
  TableList tables;
  TableRow first;

  TBE_HOST_DEVICE void operator()(std::int64_t place) const {
    for_each_copy(tables.tables[first.table], first.row + place,
                  [&](const CopyOfRow& copy) { forgive_decay(tables, first.table, copy); });
  }
};

/// Multiplies a factor for each id by the share of its row that is left, if it is of one of some tables.
template <class index_t>
struct ShareCall {
  Lookup<index_t> lookup;
  DecayingTables decaying;
  const float* from;  // Null stands for ones. It may be `to`.
  float* to;

  /// The shares of one table's rows.
  struct Shares {
    PlainResolver ids;
    const float* marks;  // Null if the table is left as it is.
    OwedDecay owed;

    TBE_HOST_DEVICE float of(index_t id) const {
      Resolved found = ids.resolve(id);
      return marks != nullptr && found.present ? owed.share(marks[found.row]) : 1;
    }
  };

  TBE_HOST_DEVICE Shares shares_of(int feature) const {
    const int number = lookup.tables.features[feature].table;
    const TableInfo& table = lookup.tables.tables[number];
    const StepRecord& record = *lookup.tables.step;
    if (number < decaying.among.begin || number >= decaying.among.end) return {table.resolver.ids, nullptr, {}};
    return {table.resolver.ids, table.state[decaying.rule.slot],
            decaying.clock_of(record, number, record.step).owed_after(record.step)};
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
      shares.marks = whole.state[decaying.rule.slot];
      id = lookup.backing.ids[position];
    }
    to[position] = (from == nullptr ? 1 : from[position]) * shares.of(id);
  }
};

TBE_DETAIL_NAMESPACE_END
