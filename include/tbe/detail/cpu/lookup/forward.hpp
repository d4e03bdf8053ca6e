// The entry points of a lookup, and of the gradient of its per-sample weights.
#pragma once

#include "../../kernels/step.hpp"
#include "select_rows.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The most columns that one pass over a segment sums. The sums live on the stack; a wider table takes several passes.
inline constexpr int panel_columns = 2048;

/// Seven formats times a kernel for every number of registers would take a minute to compile. Decoding hides the cost
/// of sums in scratch, so a quantized table gets registers only at the commonest widths and the tuning's own.
template <class Tuning>
using QuantizedForms = std::conditional_t<Tuning::only_named_widths, typename Context<Tuning>::TunedForms,
                                          decltype(forms_of<false, 32, 64, 128>(typename Tuning::widths{}))>;

/// Looks up one panel of a segment, with the kernel of its feature's pooling.
template <class Format, class Pooling, bool quantized, class index_t, class out_t, class Tuning>
TBE_DETAIL_INLINE Findings look_up_panel(const Lookup<index_t>& lookup, const PanelLookup<index_t, out_t>& part,
                                         int columns, const Context<Tuning>& context) {
  using TunedForms = typename Context<Tuning>::TunedForms;
  [[maybe_unused]] const FeaturePolicy<Pooling> policy(lookup.tables, part.segment.feature);
  if constexpr (has_max<Pooling>) {
    using MaxForms = std::conditional_t<quantized, AnyWidth, TunedForms>;
    if (policy.is_max())
      return context.template run<MaxForms>(MaxBags<index_t, Format, out_t, quantized>{{part}}, columns);
  }
  if constexpr (pads<Pooling>) {
    if (policy.is_padded()) {
      const std::int32_t max_length = max_length_of(lookup.tables, part.segment.feature);
      return context.template run<AnyWidth>(PadBags<index_t, Format, out_t, quantized>{{part}, max_length}, columns);
    }
  }
  if constexpr (!pools<Pooling>) {
    // The commonest format of servers gets the forms that its sums have.
    using ServedForms = std::conditional_t<std::is_same_v<Format, IntegerRows<8>>, QuantizedForms<Tuning>, AnyWidth>;
    return context.template run<std::conditional_t<quantized, ServedForms, TunedForms>>(
        CopyRows<index_t, Format, out_t, quantized>{{part}, lookup.bags.row_stride}, columns);
  } else if constexpr (sums<Pooling>) {
    return context.template run<std::conditional_t<quantized, QuantizedForms<Tuning>, TunedForms>>(
        PoolBags<index_t, Format, out_t, Pooling, quantized>{part, policy}, columns);
  } else {
    return {};
  }
}

/// Looks up a segment, panel by panel.
template <class Format, class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Findings look_up(const calls::Forward<index_t, emb_t, out_t, Pooling>& call, const Segment<index_t>& segment,
                 const Context<Tuning>& context) {
  constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  alignas(cache_line) float scratch[panel_columns];
  const TableInfo& table = call.lookup.tables.table_of(segment.feature);
  const out_t* first_row = call.output + (pools<Pooling> ? segment.block.first_element : 0);
  const std::int64_t stride = pools<Pooling> ? segment.block.stride : call.lookup.bags.row_stride;
  const bool streaming = std::is_same_v<out_t, float> && call.output_elements * 4 >= Tuning::streaming_bytes &&
                         in_whole_lines(first_row, stride, segment.dim);
  PanelLookup<index_t, out_t> part{segment, {table.encoding(), 0}, table.resolver, call.output, scratch, streaming};
  for (int left = segment.dim;; left -= panel_columns) {
    const int columns = min(left, panel_columns);
    const Findings findings = look_up_panel<Format, Pooling, quantized>(call.lookup, part, columns, context);
    // Every pass finds the same faults.
    if (left == columns || part.output == nullptr) return findings;
    part.panel.skipped_bytes += panel_columns * Format::bits / 8;
    if (table.resolver.stored_rows != 0) part.segment.data += panel_columns * Format::bits / 8;
    part.output += panel_columns;
  }
}

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const calls::Forward<index_t, emb_t, out_t, Pooling>& call,
           const Context<Tuning>& context) {
  if constexpr (pads<Pooling>) TBE_DETAIL_TRY(check_lengths(call.lookup));
  const Findings findings = each_segment(call.lookup, context, [&](const Segment<index_t>& segment) {
    if constexpr (std::is_same_v<emb_t, Quantized>) {
      return with_format(call.lookup.tables.table_of(segment.feature).format,
                         [&](auto format) { return look_up<decltype(format)>(call, segment, context); });
    } else {
      return look_up<FloatRows<emb_t>>(call, segment, context);
    }
  });
  if constexpr (!pools<Pooling>) {
    each_position_outside_bags(call.lookup, [&](std::int64_t position) {
      std::fill_n(call.output + position * call.lookup.bags.row_stride, layout.max_dim(), out_t{});
    });
  }
  return report(findings, call.lookup, &call.lookup.tables.faults->skipped.forward);
}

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
