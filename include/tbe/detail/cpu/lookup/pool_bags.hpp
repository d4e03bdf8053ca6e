// The pooled lookup.
#pragma once

#include "segments.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// `quantized` kernels take pruned tables too.
template <class index_t, class Format, class out_t, class Pooling, bool quantized>
struct PoolBags : PanelLookup<index_t, out_t> {
  using emb_t = typename Format::Element;
  using PoolBags::PanelLookup::segment;
  static constexpr int avx512_from = quantized ? 16 : 33;

  FeaturePolicy<Pooling> policy{};

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    Findings findings;
    const Decoder<Format, RowWidth> fresh(this->panel);
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      const Range positions = bag.positions;
      Row<RowWidth> total(width, this->scratch);
      total.clear();
      Decoder<Format, RowWidth> decoder = fresh;
      const auto add_rows = [&](const auto& rows, auto weight_of) TBE_DETAIL_KERNEL_LAMBDA {
        for (const index_t* at = segment.ids + positions.begin; at != segment.ids + positions.end; ++at) {
          if constexpr (RowWidth::in_registers == 0 && Format::bits > 8) {
            at = add_in_groups(total, rows, weight_of, {at - segment.ids, positions.end});
            if (at == segment.ids + positions.end) break;
          }
          rows.prefetch_pages(at);
          Resolved id = rows.resolve(at);
          const auto next = Prefetch<emb_t>::in(segment, rows.row_ahead(at));
          if (TBE_DETAIL_LIKELY(id.present)) {
            decoder.add(total, segment.template row<emb_t>(id), weight_of(at - segment.ids), next);
          } else {
            request<Format>(next, width);
            findings.note(id, at - segment.ids);
          }
        }
      };
      const auto weight_or_one = [&](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA {
        return segment.weights == nullptr ? 1.0F : segment.weights[position];
      };
      if constexpr (!quantized && (RowWidth::in_registers == 0 || RowWidth::least_dim > 64)) {
        // One form serves both cases, since a factor of 1 changes no bit and costs a wide row nothing.
        add_rows(segment, weight_or_one);
      } else if (segment.weights == nullptr && (!quantized || this->resolver.remapping.empty())) {
        add_rows(segment, [](std::int64_t /*position*/) TBE_DETAIL_INLINE_LAMBDA { return Unscaled{}; });
      } else if constexpr (quantized) {
        add_rows(PrunedRows<index_t>{segment, this->resolver}, weight_or_one);
      } else {
        add_rows(segment, [&](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA { return segment.weights[position]; });
      }
      decoder.finish(total);
      if constexpr (scales<Pooling>) total.scale(bag_scale(policy, segment.resolver, segment.ids, positions));
      write(total, this->output + bag.element);
    }
    if (this->streaming) RowWidth::Set::end_streaming();
    return findings;
  }

  /// Sums in scratch cost a store for each row, and stores that wait for memory hold up the prefetches behind them. So
  /// this adds several rows in one pass, in the same order, as far as it can. Returns where it stopped.
  template <class RowWidth, class Rows, class WeightOf>
  TBE_DETAIL_KERNEL_PART const index_t* add_in_groups(Row<RowWidth>& total, const Rows& rows, WeightOf weight_of,
                                                      Range positions) const {
    using Set = typename RowWidth::Set;
    for (; positions.size() >= rows_in_group; positions.begin += rows_in_group) {
      const index_t* ids = segment.ids + positions.begin;
      const emb_t* from[rows_in_group];
      Prefetch<emb_t> next[rows_in_group];
      decltype(weight_of(0)) factors[rows_in_group];
      TBE_DETAIL_UNROLL(4)
      for (int i = 0; i < rows_in_group; ++i) {
        Resolved id = rows.resolve(ids + i);
        if (TBE_DETAIL_UNLIKELY(!id.present)) return ids;

        from[i] = segment.template row<emb_t>(id);
        next[i] = Prefetch<emb_t>::in(segment, rows.row_ahead(ids + i));
        factors[i] = weight_of(positions.begin + i);
      }
      rows.template prefetch_pages<rows_in_group>(ids);
      total.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
        Floats<Set> sum = total[slice.nth];
        TBE_DETAIL_UNROLL(4)
        for (int i = 0; i < rows_in_group; ++i) {
          next[i].prefetch(total.width(), slice);
          sum = plus_scaled(sum, factors[i], load<Set>(from[i] + slice.column, slice.lanes));
        }
        total[slice.nth] = sum;
      });
    }
    return segment.ids + positions.begin;
  }

  /// A feature's outputs are too far apart for the processor to foresee, and a store that misses holds up later ones.
  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void write(Row<RowWidth>& total, out_t* to) const {
    if constexpr (std::is_same_v<out_t, float>) {
      if (this->streaming) return total.stream(to);
    }
    if constexpr (RowWidth::in_registers != 0 && RowWidth::least_dim <= 32) {
      constexpr int bags_ahead = 16;
      if (total.width().dim() <= 32)
        Prefetch<out_t>(to, bags_ahead, segment.block.stride).prefetch_few(total.width().dim());
    }
    total.write(to);
  }
};

TBE_CPU_NAMESPACE_END
