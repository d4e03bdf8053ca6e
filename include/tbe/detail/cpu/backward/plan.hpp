// Builds a plan: check the offsets, then for each table gather keys, sort them by row, and list the runs.
#pragma once

#include "../dispatch.hpp"
#include "../faults.hpp"
#include "table_sort.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class index_t, class Pooling>
struct BatchKeys {
  const calls::Plan<index_t, Pooling>& call;
  PlanArrays plan;

  TBE_DETAIL_INLINE std::int32_t sources_per_bag(int feature) const {
    return pads<Pooling> ? max_length_of(call.lookup.tables, feature) : 1;
  }

  TBE_DETAIL_FEWER_PASSES void lay_out_tables() const {
    const Lookup<index_t>& lookup = call.lookup;
    for (int feature = 0; feature <= lookup.bags.features; ++feature)
      plan.features[feature].first_position = static_cast<std::int32_t>(lookup.offsets[lookup.bags.first_of(feature)]);
    std::int32_t first_entry = 0;
    for (int table = 0; table < lookup.tables.table_count; ++table) {
      TablePlan own{first_entry, 0, 0, 0, 0};
      for (const int feature : lookup.tables.features_of(lookup.tables.tables[table])) {
        const std::int32_t positions =
            plan.features[feature + 1].first_position - plan.features[feature].first_position;
        plan.features[feature].first_entry = own.entries;
        plan.features[feature].first_source = own.sources;
        own.entries += positions;
        const auto bags = static_cast<std::int32_t>(lookup.bags.of(feature).size());
        own.sources += pools<Pooling> ? bags * sources_per_bag(feature) : positions;
        own.has_max |= FeaturePolicy<Pooling>(lookup.tables, feature).is_max();
      }
      plan.tables[table] = own;
      first_entry += own.entries;
    }
  }

  template <bool scaled>
  Findings gather(int feature, Range bags, std::uint64_t* keys) const {
    // Copies, which the stores below cannot be thought to change.
    const Lookup<index_t> lookup = call.lookup;
    const PlainResolver resolver = lookup.tables.features[feature].ids;
    const FeaturePlan own = plan.features[feature];
    const std::int32_t first_entry = plan.tables[lookup.tables.features[feature].table].first_entry;
    Term* terms = plan.terms + first_entry;
    const FeaturePolicy<Pooling> policy(lookup.tables, feature);
    const std::int64_t per_bag = sources_per_bag(feature);
    const std::int64_t bag_to_source =
        own.first_source - lookup.bags.first_of(feature) * per_bag + (policy.is_max() ? under_max : 0);
    const float* weights = policy.selects() ? nullptr : lookup.weights;
    const std::int64_t position_to_entry = own.first_entry - own.first_position;

    Findings findings;
    std::int64_t position = lookup.offsets[bags.begin];
    for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
      const std::int64_t end = lookup.offsets[bag + 1];
      [[maybe_unused]] const float scale = bag_scale(policy, resolver, lookup.ids, {position, end});
      const std::int64_t bag_source = bag * per_bag + bag_to_source;
      const std::int64_t position_to_source = bag_source - position;
      for (; position < end; ++position) {
        const std::int64_t entry = position + position_to_entry;
        const std::int64_t source = policy.is_padded() ? position + position_to_source
                                    : pools<Pooling>   ? bag_source
                                                       : entry;
        Resolved id = resolver.resolve(lookup.ids[position]);
        std::int64_t row = id.row;
        if (TBE_DETAIL_UNLIKELY(!id.present)) {
          findings.note(id, position);
          row = resolver.rows;
        }

        keys[entry] = pack(row, scaled ? entry : source);
        if constexpr (scaled)
          terms[entry] = {static_cast<std::uint32_t>(source), weights == nullptr ? scale : scale * weights[position]};
      }
    }
    return findings;
  }
};

template <class index_t, class Pooling, class Tuning>
Status run(const Layout& layout, const calls::Plan<index_t, Pooling>& call, const Context<Tuning>& context) {
  Arena storage(call.storage);
  Arena scratch(call.scratch);
  Findings findings;
  const Capacity& capacity = call.header.capacity;
  const BatchKeys<index_t, Pooling> batch{call, {storage, layout, capacity}};
  const PlanScratch arrays(scratch, layout, capacity);
  TBE_DETAIL_TRY(storage.check("plan's storage"));
  TBE_DETAIL_TRY(scratch.check("scratch"));
  if (call.lookup.bounds != Bounds::trust) TBE_DETAIL_TRY(check_offsets(call.lookup, context.team));
  if constexpr (pads<Pooling>) TBE_DETAIL_TRY(check_lengths(call.lookup));
  batch.lay_out_tables();
  const TableList& tables = call.lookup.tables;
  sort_tables(tables, batch.plan, arrays, context.team, [&](const TablePart& part, std::uint64_t* keys) {
    for (const int feature : tables.features_of(tables.tables[part.table])) {
      const Range bags = part.of(call.lookup.bags.of(feature));
      findings.merge(call.header.scaled ? batch.template gather<true>(feature, bags, keys)
                                        : batch.template gather<false>(feature, bags, keys));
    }
  });
  return report(findings, call.lookup, &call.lookup.tables.faults->skipped.backward);
}

TBE_CPU_NAMESPACE_END
