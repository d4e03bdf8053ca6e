// The passes before an update: those that find values which are not finite, and those of an optimizer's hooks.
#pragma once

#include "../../kernels/hooks.hpp"
#include "../dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// It reads several stretches side by side, since one alone does not keep memory busy.
template <class T>
TBE_DETAIL_INLINE bool any_not_finite(Span<const T> values) {
  using Word = std::conditional_t<sizeof(T) == 4, std::int32_t, std::int16_t>;
  constexpr std::size_t line = cache_line / sizeof(T);
  constexpr std::size_t stretches = 4;
  constexpr Word infinity = static_cast<Word>(sizeof(T) == 4 ? 0x7f800000 : std::is_same_v<T, Half> ? 0x7c00 : 0x7f80);
  Word largest[line] = {};
  const std::size_t length = values.size() / (stretches * line) * line;
  for (std::size_t first = 0; first < length; first += line) {
    for (std::size_t stretch = 0; stretch < stretches; ++stretch) {
      const T* from = values.data() + stretch * length + first;
      Prefetch<T>(from, 16, line).prefetch_byte(0);
      Word words[line];
      std::memcpy(words, from, sizeof words);
      for (std::size_t lane = 0; lane < line; ++lane)
        largest[lane] = max(largest[lane], static_cast<Word>(words[lane] & infinity));
    }
  }
  if (*std::max_element(largest, largest + line) == infinity) return true;
  return !std::all_of(values.begin() + stretches * length, values.end(), [](const T& x) { return is_finite(x); });
}

template <class grad_t, class Tuning>
Status run(const Layout& /*layout*/, const FiniteCall<grad_t>& call, const Context<Tuning>& context) {
  call.step->guard = 1;
  MatrixView<const grad_t> gradient = call.gradient;
  if (gradient.stride == gradient.cols) gradient = {gradient.data, 1, gradient.rows * gradient.cols};
  const Range all{0, gradient.rows * gradient.cols};
  context.team.share_out(all, all.size() * std::int64_t{sizeof(grad_t)}, [&](Range left) {
    int found = 0;
    while (left.size() > 0) {
      const std::int64_t column = left.begin % gradient.cols;
      const Span values(gradient.row(left.begin / gradient.cols) + column, min(gradient.cols - column, left.size()));
      context.run_loops([&]() TBE_DETAIL_INLINE_LAMBDA { found |= any_not_finite(values) ? 1 : 0; });
      left.begin += size_of(values);
    }
    if (found != 0) __atomic_store_n(&call.step->skip, 1, __ATOMIC_RELAXED);
  });
  return {};
}

/// Raises the skip flag for a per-sample weight of a row that is present, or a value of a sparse gradient.
TBE_DETAIL_OUT_OF_LINE inline void skip_if_terms_not_finite(const TableList& tables, const PlanHeader& header,
                                                            const PlanArrays& plan, const Team& team) {
  if (!header.scaled && !header.merges) return;
  team.for_bytes(header.capacity.indices * cache_line).run(tables.table_count, [&](std::int64_t table, Worker&) {
    const TablePlan& own = plan.tables[table];
    const std::uint32_t present = own.runs == 0 ? 0 : number_in(plan.runs[own.first_entry + own.runs - 1]);
    int found = 0;
    for (const std::uint32_t number : Span(plan.order + own.first_entry, present)) {
      const std::int64_t place = std::int64_t{own.first_entry} + number;
      const Span values(header.merges ? plan.origins()[place] : &plan.terms[place].scale,
                        header.merges ? tables.tables[table].dim : 1);
      for (const float value : values) found |= is_finite(value) ? 0 : 1;
    }
    if (found != 0) __atomic_store_n(&tables.step->skip, 1, __ATOMIC_RELAXED);
  });
}

template <class Tuning>
Status run(const Layout& /*layout*/, const MaxCounterCall& call, const Context<Tuning>& context) {
  if (!call.is_due()) return {};
  std::int32_t largest = 0;
  for (std::int64_t table = call.among.begin; table < call.among.end; ++table) {
    const Span<const float> counters = call.counters(table);
    context.team.share_out({0, size_of(counters)}, size_of(counters) * std::int64_t{sizeof(float)}, [&](Range share) {
      std::int32_t own = call.evicted(table);
      for (std::int64_t row = share.begin; row < share.end; ++row) own = max(own, call.order_of(counters[row]));
      raise_to(largest, own);
    });
  }
  float& result = call.tables.step->max_counter;
  result = max(call.restarts ? 1 : result, call.above(largest));
  return {};
}

template <class index_t, class Tuning>
Status run(const Layout& /*layout*/, const ShareCall<index_t>& call, const Context<Tuning>& context) {
  constexpr std::int64_t ahead = 24;
  const Lookup<index_t>& lookup = call.lookup;
  context.team.share_out({0, lookup.id_count}, lookup.id_count * cache_line, [&](Range share) {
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
