// The passes that an optimizer's hooks ask for.
#pragma once

#include <cstdint>

#include "../../kernels/hooks.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "../prefetch.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class Tuning>
Status run(const Layout& /*layout*/, const MaxCounterCall& call, const Context<Tuning>& context) {
  if (!call.is_due()) return {};
  std::int32_t largest = 0;
  for (std::int64_t table = call.among.begin; table < call.among.end; ++table) {
    const Span<const float> counters = call.counters(table);
    const std::int64_t tasks = context.team.tasks_for(size_of(counters) * std::int64_t{sizeof(float)});
    context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
      const Range share = Range{0, size_of(counters)}.share(task, tasks);
      std::int32_t own = call.evicted(table);
      for (std::int64_t row = share.begin; row < share.end; ++row) own = max(own, call.order_of(counters[row]));
      raise_to(largest, own);
    });
  }
  float& result = call.tables.step->max_counter;
  result = max(call.restarts ? 1 : result, call.above(largest));
  return {};
}

template <class index_t, class Optimizer, class Tuning>
Status run(const Layout& /*layout*/, const ShareCall<index_t, Optimizer>& call, const Context<Tuning>& context) {
  constexpr std::int64_t ahead = 24;
  const Lookup<index_t>& lookup = call.lookup;
  const std::int64_t tasks = context.team.tasks_for(lookup.id_count * cache_line);
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range share = Range{0, lookup.id_count}.share(task, tasks);
    for (int feature = 0; feature < lookup.bags.features; ++feature) {
      // Bad offsets are the lookup's to report.
      const Range all = lookup.positions_of(lookup.bags.of(feature));
      const Range own{max(all.begin, share.begin), min(all.end, share.end)};
      if (own.begin >= own.end) continue;
      const auto shares = call.shares_of(feature);
      if (shares.marks == nullptr && call.from == call.to) continue;
      for (std::int64_t position = own.begin; position < own.end; ++position) {
        Prefetch<float>(shares.marks, lookup.ids[min(position + ahead, own.end - 1)], 1).prefetch_byte(0);
        call.weigh(position, shares);
      }
    }
  });
  return {};
}

TBE_CPU_NAMESPACE_END
