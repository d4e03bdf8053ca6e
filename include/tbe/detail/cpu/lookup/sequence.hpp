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
struct CopyRows : PanelLookup<index_t, Format, out_t> {
  using emb_t = typename Format::Element;
  using CopyRows::PanelLookup::segment;
  std::int64_t output_stride;

  template <class RowWidth>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    Tally tally;
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, tally);) {
    }
    if (tally.bad_offsets) return tally;
    const PrunedRows<index_t, emb_t> pruned{segment, this->pruning};
    const auto& rows = std::get<quantized>(std::tie(segment, pruned));
    const std::int64_t end = segment.offsets[segment.block.bags.end];
    for (std::int64_t position = segment.positions.begin; position < end; ++position) {
      const std::int64_t id = segment.ids[position];
      rows.prefetch_pages(segment.ids + position);
      const Prefetch<emb_t> next = rows.prefetch_for(segment.ids + position);
      Row<RowWidth> row(width, this->scratch);
      if (TBE_DETAIL_UNLIKELY(!rows.has_row(id))) {
        request<Format>(next, width);
        row.clear();
        tally.bad_ids += rows.is_bad(id);
      } else if constexpr (Format::bits > 8) {
        row.read(rows.row(id), next);
      } else {
        Decoder<Format, RowWidth> decoder(this->panel);
        row.clear();
        decoder.add(row, rows.row(id), Unscaled{}, next);
        decoder.finish(row);
      }
      row.write(this->output + position * output_stride);
    }
    return tally;
  }
};

TBE_CPU_NAMESPACE_END
