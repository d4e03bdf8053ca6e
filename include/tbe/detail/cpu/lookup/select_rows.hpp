// The lookups that select among a bag's rows instead of adding them up: Max, and sequences.
#pragma once

#include <tuple>

#include "pool_bags.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class index_t, class Format, class out_t, bool quantized>
struct CopyRows : PanelLookup<index_t, out_t> {
  using emb_t = typename Format::Element;
  using CopyRows::PanelLookup::segment;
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
    for (std::int64_t position = segment.positions.begin; position < end; ++position) {
      Resolved id = rows.resolve(segment.ids + position);
      rows.prefetch_pages(segment.ids + position);
      const auto next = Prefetch<emb_t>::in(segment, rows.row_ahead(segment.ids + position));
      Row<RowWidth> row(width, this->scratch);
      if (TBE_DETAIL_UNLIKELY(!id.present)) {
        request<Format>(next, width);
        row.clear();
        findings.note(id, position);
      } else {
        decode<Format>(row, this->panel, segment.template row<emb_t>(id), next);
      }
      row.write(this->output + position * output_stride);
    }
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
      const auto raise = [&](std::ptrdiff_t nth, const auto& values)
                             TBE_DETAIL_INLINE_LAMBDA { largest[nth] = RowWidth::Set::raised(largest[nth], values); };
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
struct PadBags : PanelLookup<index_t, out_t> {
  using emb_t = typename Format::Element;
  using PadBags::PanelLookup::segment;

  std::int32_t max_length;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART Findings operator()(const RowWidth& width) const {
    Findings findings;
    const PrunedRows<index_t> pruned{segment, this->resolver};
    const auto& rows = std::get<quantized>(std::tie(segment, pruned));
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, findings);) {
      for (std::int64_t place = 0; place < max_length; ++place) {
        Row<RowWidth> row(width, this->scratch);
        Resolved id{0, false, false};
        if (place < bag.positions.size()) {
          const index_t* at = segment.ids + bag.positions.begin + place;
          rows.prefetch_pages(at);
          id = rows.resolve(at);
          findings.note(id, at - segment.ids);
          const auto next = Prefetch<emb_t>::in(segment, rows.row_ahead(at));
          if (id.present) decode<Format>(row, this->panel, segment.template row<emb_t>(id), next);
        }
        if (!id.present) row.clear();
        row.write(this->output + bag.element + place * segment.dim);
      }
    }
    return findings;
  }
};

TBE_CPU_NAMESPACE_END
