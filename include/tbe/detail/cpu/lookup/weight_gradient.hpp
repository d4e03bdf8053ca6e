// The gradient of the per-sample weights: the dot product of each row with its bag's gradient.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../../policies/pooling.hpp"
#include "../../kernels/calls.hpp"
#include "../../kernels/step.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "../faults.hpp"
#include "../simd/row.hpp"
#include "segments.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class index_t, class emb_t, class grad_t, class Pooling>
struct DotRows {
  Segment<index_t> segment;
  const grad_t* gradient;
  float* output;
  bool wanted;
  GradientRule rule;
  FeaturePolicy<Pooling> policy;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    using Set = typename RowWidth::Set;
    Findings findings;
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      const Range positions = bag.positions;
      const float scale = bag_scale(policy, segment.resolver, segment.ids, positions);
      for (std::int64_t position = positions.begin; position < positions.end; ++position) {
        Resolved id = segment.resolve(segment.ids + position);
        findings.note(id, position);
        Floats<Set> products = 0.0F;
        if (wanted && id.present) {
          const auto* row = segment.template row<emb_t>(id);
          const auto next = Prefetch<emb_t>::in(segment, segment.row_ahead(segment.ids + position));
          width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
            next.prefetch(width, slice);
            const Floats<Set> g = rule(load<Set>(gradient + bag.element + slice.column, slice.lanes));
            products += width.distinct(g * load<Set>(row + slice.column, slice.lanes), slice);
          });
        }
        output[position] = scale * Set::sum(products);
      }
    }
    return findings;
  }
};

template <class index_t, class emb_t, class grad_t, class Pooling, class Tuning>
Status run(const Layout& /*layout*/, const WeightGradientCall<index_t, emb_t, grad_t, Pooling>& call,
           const Context<Tuning>& context) {
  const Findings findings = each_segment(call.lookup, context, [&](const Segment<index_t>& segment) {
    const FeaturePolicy<Pooling> policy(call.lookup.tables, segment.feature);
    const bool wanted = !policy.selects() && (call.wanted == nullptr || call.wanted[segment.feature] != 0);
    const DotRows<index_t, emb_t, grad_t, Pooling> kernel{
        segment, call.gradient, call.output, wanted, GradientRule::of(call.lookup.tables.step), policy};
    return context.template run<AnyWidth>(kernel, segment.dim);
  });
  each_position_outside_bags(call.lookup, [&](std::int64_t position) { call.output[position] = 0; });
  return report(findings, call.lookup, nullptr);
}

TBE_CPU_NAMESPACE_END
