// The lookups that select among a bag's rows instead of adding them up: Max, and sequences.
#pragma once

#include <tuple>

#include "pool_bags.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// What both kinds of sequence do with an id: its row goes from the table straight to the output.
template <class index_t, class Format, class out_t>
struct RowCopier : PanelLookup<index_t, out_t> {
  using emb_t = typename Format::Element;
  using RowCopier::PanelLookup::segment;

  template <class RowWidth, class Rows>
  TBE_DETAIL_KERNEL_PART void copy(const RowWidth& width, const Rows& rows, std::int64_t position, out_t* to,
                                   Findings& findings) const {
    Resolved id = rows.resolve(segment.ids + position);
    rows.prefetch_pages(segment.ids + position);
    const auto next = Prefetch<emb_t>::in(segment, rows.row_ahead(segment.ids + position));
    if (TBE_DETAIL_UNLIKELY(!id.present)) {
      request<Format>(next, width);
      findings.note(id, position);
      return clear(width, to);
    }
    const Decoder<Format, RowWidth> decoder(this->panel);
    if constexpr (std::is_same_v<out_t, float>) {
      if (this->streaming)
        return decoder.each(width, segment.template row<emb_t>(id), next,
                            [&](const auto& slice, const auto& values)
                                TBE_DETAIL_INLINE_LAMBDA { RowWidth::Set::stream(to + slice.column, values); });
    }
    decoder.each(width, segment.template row<emb_t>(id), next,
                 [&](const auto& slice, const auto& values)
                     TBE_DETAIL_INLINE_LAMBDA { store(to + slice.column, values, slice.lanes); });
  }

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void clear(const RowWidth& width, out_t* to) const {
    Row<RowWidth> zeros(width, this->scratch);
    zeros.clear();
    if constexpr (std::is_same_v<out_t, float>) {
      if (this->streaming) return zeros.stream(to);
    }
    zeros.write(to);
  }
};

template <class index_t, class Format, class out_t, bool quantized>
struct CopyRows : RowCopier<index_t, Format, out_t> {
  using CopyRows::RowCopier::segment;
  std::int64_t output_stride;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    Findings findings;
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
    }
    if (findings.has_bad_bag()) return findings;
    const PrunedRows<index_t> pruned{segment, this->resolver};
    const auto& rows = std::get<quantized>(std::tie(segment, pruned));
    const std::int64_t end = segment.offsets[segment.block.bags.end];
    for (std::int64_t position = segment.positions.begin; position < end; ++position)
      this->copy(width, rows, position, this->output + position * output_stride, findings);
    if (this->streaming) RowWidth::Set::end_streaming();
    return findings;
  }
};

/// It writes its output as PoolBags does.
template <class index_t, class Format, class out_t, bool quantized>
struct MaxBags : PoolBags<index_t, Format, out_t, Max, quantized> {
  using emb_t = typename Format::Element;
  using MaxBags::PoolBags::segment;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    Findings findings;
    const PrunedRows<index_t> pruned{segment, this->resolver};
    const auto& rows = std::get<quantized>(std::tie(segment, pruned));
    const Decoder<Format, RowWidth> decoder(this->panel);
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      Row<RowWidth> largest(width, this->scratch);
      const auto raise = [&](const auto& slice, const auto& values) TBE_DETAIL_INLINE_LAMBDA {
        largest[slice.nth] = RowWidth::Set::raised(largest[slice.nth], values);
      };
      bool found = false;
      for (const index_t* at = segment.ids + bag.positions.begin; at != segment.ids + bag.positions.end; ++at) {
        rows.prefetch_pages(at);
        Resolved id = rows.resolve(at);
        const auto next = Prefetch<emb_t>::in(segment, rows.row_ahead(at));
        if (TBE_DETAIL_UNLIKELY(!id.present)) {
          request<Format>(next, width);
          findings.note(id, at - segment.ids);
        } else if (found) {
          decoder.each(width, segment.template row<emb_t>(id), next, raise);
        } else {
          decode<Format>(largest, this->panel, segment.template row<emb_t>(id), next);
          found = true;
        }
      }
      if (!found) largest.clear();
      this->write(largest, this->output + bag.element);
    }
    if (this->streaming) RowWidth::Set::end_streaming();
    return findings;
  }
};

/// Writes each bag as `max_length` rows: its own, and then zeros.
template <class index_t, class Format, class out_t, bool quantized>
struct PadBags : RowCopier<index_t, Format, out_t> {
  using PadBags::RowCopier::segment;

  std::int32_t max_length;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    Findings findings;
    const PrunedRows<index_t> pruned{segment, this->resolver};
    const auto& rows = std::get<quantized>(std::tie(segment, pruned));
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      for (std::int64_t place = 0; place < max_length; ++place) {
        out_t* to = this->output + bag.element + place * segment.dim;
        if (place < bag.positions.size()) {
          this->copy(width, rows, bag.positions.begin + place, to, findings);
        } else {
          this->clear(width, to);
        }
      }
    }
    if (this->streaming) RowWidth::Set::end_streaming();
    return findings;
  }
};

TBE_CPU_NAMESPACE_END
