// Spreads the gradient of Max over the ids that hold the maxima; see pooling/calls.hpp.
#pragma once

#include <algorithm>
#include <cstdint>

#include "../../pooling/calls.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "../lookup/segments.hpp"
#include "../simd/row.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Some bags of one feature, whose gradient has been packed.
struct SpreadPart {
  const TableList& tables;
  const PlanHeader& plan;
  int feature;
  Range bags;
  float* gradient;  // The feature's sources: a row for each of its bags, and then one for each of its ids.
  float* scratch;   // Room for two rows.
};

/// The type of `Spread::function` on the CPU.
using SpreadFunction = void (*)(const SpreadPart&);

template <class emb_t>
struct SpreadBags {
  Segment<std::int64_t> segment;
  const float* bag_gradients;  // From the feature's first bag on.
  float* id_gradients;         // From its first position on.
  std::int64_t first_bag;
  std::int64_t first_position;
  float* scratch;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    using Set = typename RowWidth::Set;
    Findings findings;
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      Row<RowWidth> winners(width, scratch);
      if (!find_winners(winners, bag.positions)) continue;
      Row<RowWidth> gradient(width, scratch + scratch_floats(width.dim()));
      gradient.read(bag_gradients + (bag.number - first_bag) * width.dim());
      for (std::int64_t position = bag.positions.begin; position < bag.positions.end; ++position) {
        const Bits<Set> own = static_cast<std::uint32_t>(position);
        float* to = id_gradients + (position - first_position) * width.dim();
        width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
          // Positions are below 2^31, so only equal ones set the top bit here.
          const Bits<Set> won = 0U - (((to_bits(winners[slice.slot]) ^ own) - 1U) >> 31);
          store(to + slice.column, from_bits(to_bits(gradient[slice.slot]) & won), slice.lanes);
        });
      }
    }
    return findings;
  }

  /// Sets the bits of each column to the first position that holds its maximum. False if the bag has no row.
  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART bool find_winners(Row<RowWidth>& winners, Range positions) const {
    using Set = typename RowWidth::Set;
    const RowWidth& width = winners.width();
    Row<RowWidth> largest(width, scratch + scratch_floats(width.dim()));
    bool found = false;
    for (const std::int64_t* at = segment.ids + positions.begin; at != segment.ids + positions.end; ++at) {
      segment.prefetch_pages(at);
      Resolved id = segment.resolve(at);
      if (TBE_DETAIL_UNLIKELY(!id.present)) continue;
      const auto next = Prefetch<emb_t>::in(segment, segment.row_ahead(at));
      const auto* row = segment.template row<emb_t>(id);
      const Floats<Set> own = from_bits(Bits<Set>(static_cast<std::uint32_t>(at - segment.ids)));
      if (found) {
        width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
          next.prefetch(width, slice);
          const Floats<Set> values = load<Set>(row + slice.column, slice.lanes);
          winners[slice.slot] = Set::select(largest[slice.slot] < values, own, winners[slice.slot]);
          largest[slice.slot] = Set::raised(largest[slice.slot], values);
        });
      } else {
        largest.read(row, next);
        width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { winners[slice.slot] = own; });
        found = true;
      }
    }
    return found;
  }
};

template <class emb_t, class Pooling, class Tuning>
void spread_maxima(const SpreadPart& part) {
  if (part.bags.size() == 0 || !FeaturePolicy<Pooling>(part.tables, part.feature).is_max()) return;
  const Lookup<std::int64_t> lookup = kept_lookup(part.tables, part.plan);
  const Context<Tuning> context{{}, static_cast<Isa>(part.plan.spread.variant)};
  const Range bags = lookup.bags.of(part.feature);
  const auto spread = [&](const Segment<std::int64_t>& segment) {
    const SpreadBags<emb_t> kernel{
        segment,     part.gradient, part.gradient + bags.size() * segment.dim, bags.begin, lookup.offsets[bags.begin],
        part.scratch};
    return context.run(kernel, segment.dim);
  };
  each_segment_of(lookup, part.feature, part.bags, context, spread);
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status run(const Layout& /*layout*/, const KeepCall<index_t, emb_t, Pooling>& call, const Context<Tuning>& context) {
  const Lookup<index_t>& lookup = call.lookup;
  const std::int64_t tasks = context.team.tasks_for(lookup.id_count * std::int64_t{sizeof(std::int64_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    const Range offsets = Range{0, std::int64_t{lookup.bags.count} + 1}.share(task, tasks);
    for (std::int64_t bag = offsets.begin; bag < offsets.end; ++bag) call.kept.offsets[bag] = lookup.offsets[bag];
    for (int feature = 0; feature < lookup.bags.features; ++feature) {
      if (!FeaturePolicy<Pooling>(lookup.tables, feature).is_max()) continue;
      const Range own = lookup.positions_of(lookup.bags.of(feature)).share(task, tasks);
      std::copy(lookup.ids + own.begin, lookup.ids + own.end, call.kept.ids + own.begin);
    }
  });
  const SpreadFunction function = spread_maxima<emb_t, Pooling, Tuning>;
  call.spread->function = reinterpret_cast<void (*)()>(function);
  call.spread->variant = static_cast<int>(context.isa);
  return {};
}

TBE_CPU_NAMESPACE_END
