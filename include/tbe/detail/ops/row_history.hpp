// Queues the passes of the optimizers that keep each row's history, for whichever tables have them.
#pragma once

#include <cstring>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../update/optimizer_traits.hpp"
#include "../update/row_history.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class T>
using MaxCounterMember = decltype(std::declval<const T&>().reads_max_counter());
template <class T>
using ShareLeftMember = decltype(std::declval<const T&>().share_left(std::declval<const Step&>(), 0.0F));

/// Whether an optimizer, or any type of a PerTable list, has a member.
template <template <class> class Member, class Optimizer>
inline constexpr bool any_has = has<Member, Optimizer>;
template <template <class> class Member, template <class...> class List, class... Types>
inline constexpr bool any_has<Member, List<Types...>> = is_per_table<List<Types...>> ? (has<Member, Types> || ...)
                                                                                     : has<Member, List<Types...>>;

template <class Optimizer>
inline constexpr bool decays_globally = any_has<ShareLeftMember, Optimizer>;

template <class A, class B>
bool same_settings([[maybe_unused]] const A& a, [[maybe_unused]] const B& b) {
  if constexpr (std::is_same_v<A, B>) {
    return std::memcmp(static_cast<const void*>(&a), static_cast<const void*>(&b), sizeof a) == 0;
  } else {
    return false;
  }
}

/// Calls `body(own, tables)`, until it fails, for each stretch of tables with the same optimizer that has a member.
template <template <class> class Member, class Optimizer, class Body>
Status each_stretch(const Optimizer& optimizer, int table_count, const Body& body) {
  for (int first = 0, end = 0; first < table_count; first = end) {
    end = is_per_table<Optimizer> ? first + 1 : table_count;
    TBE_DETAIL_TRY(with_optimizer(optimizer, first, [&]([[maybe_unused]] const auto& own) {
      if constexpr (has<Member, std::decay_t<decltype(own)>>) {
        const auto same = [&](const auto& other) { return same_settings(own, other); };
        while (end < table_count && with_optimizer(optimizer, end, same)) ++end;
        return body(own, Range{first, end});
      } else {
        return Status{};
      }
    }));
  }
  return {};
}

/// Finds how often the largest counter is looked for. It is 0 if no table's rule reads it.
template <class Optimizer>
Status max_counter_period(const Optimizer& optimizer, int table_count, int& period) {
  period = 0;
  return each_stretch<MaxCounterMember>(optimizer, table_count, [&](const auto& own, Range among) {
    if (!own.reads_max_counter()) return Status{};
    const int before = std::exchange(period, own.max_counter_update_freq);
    if (before == 0 || before == period) return Status{};
    return invalid("its max_counter_update_freq is {}, but it shares the largest counter with a table that has {}",
                   period, before)
        .in_table(static_cast<int>(among.begin));
  });
}

/// Checks that the tables which share the largest counter agree on it.
template <class Optimizer>
Status check_shared_settings([[maybe_unused]] const Optimizer& optimizer, [[maybe_unused]] int table_count) {
  if constexpr (any_has<MaxCounterMember, Optimizer>) {
    int period = 0;
    return max_counter_period(optimizer, table_count, period);
  } else {
    return {};
  }
}

/// Brings the record's `max_counter` up to date for the next update.
template <class emb_t, class Optimizer, class Device>
Status find_max_counter([[maybe_unused]] const TableSet<emb_t>& tables, [[maybe_unused]] const Optimizer& optimizer,
                        [[maybe_unused]] const Device& device) {
  if constexpr (any_has<MaxCounterMember, Optimizer>) {
    const Layout& layout = tables.layout();
    int period = 0;
    TBE_DETAIL_TRY(max_counter_period(optimizer, layout.table_count(), period));
    if (period == 0) return {};
    bool first = true;
    return each_stretch<MaxCounterMember>(optimizer, layout.table_count(), [&](const auto& own, Range among) {
      using Call = MaxCounterCall<std::decay_t<decltype(own)>>;
      return device.run(layout, Call{Access::contents(tables).list, among, period, std::exchange(first, false)});
    });
  } else {
    return {};
  }
}

}  // namespace detail
TBE_NAMESPACE_END
