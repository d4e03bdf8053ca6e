// The lookup without pooling.
#pragma once

#include <cstdint>
#include <tuple>

#include "../abi.hpp"
#include "../faults.hpp"
#include "../simd/row.hpp"
#include "decoders.hpp"
#include "segments.hpp"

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

TBE_CPU_NAMESPACE_END
