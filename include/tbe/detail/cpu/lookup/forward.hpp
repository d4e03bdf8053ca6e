// Runs a lookup: picks each segment's kernel by its row format, and cuts wide rows into panels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "../../../policies/pooling.hpp"
#include "../../calls.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"
#include "../faults.hpp"
#include "pool_bags.hpp"
#include "segments.hpp"
#include "sequence.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The most columns that one pass over a segment sums. The sums live on the stack; a wider table takes several passes.
inline constexpr int panel_columns = 2048;

/// Seven formats times a kernel for every number of registers would take a minute to compile. Decoding hides the cost
/// of sums in scratch, so a quantized table gets registers only at the commonest widths and the tuning's own.
template <int... dims>
OnlyWidths<dims..., 32, 64, 128> with_common_widths(Widths<dims...>);
template <class Format, class Pooling, class Tuned>
using QuantizedWidths = std::conditional_t<pools<Pooling>, decltype(with_common_widths(Tuned{})), AnyWidth>;

/// Looks up a segment, panel by panel.
template <class Format, class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Tally look_up(const ForwardCall<index_t, emb_t, out_t, Pooling>& call,
              const Segment<index_t, typename Format::Element>& segment, const Context<Tuning>& context) {
  constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  using WidthList =
      std::conditional_t<quantized, QuantizedWidths<Format, Pooling, typename Tuning::widths>, typename Tuning::widths>;
  alignas(cache_line) float scratch[panel_columns];
  const RowStorage& storage = call.lookup.tables.table_of(segment.feature).storage;
  PanelLookup<index_t, Format, out_t> part{segment, {&storage.encoding, 0}, storage.pruning, call.output, scratch};
  for (int left = segment.dim;; left -= panel_columns) {
    const int columns = min(left, panel_columns);
    Tally tally;
    if constexpr (pools<Pooling>) {
      const bool streaming =
          std::is_same_v<out_t, float> && call.output_elements * 4 >= Tuning::streaming_bytes &&
          in_whole_lines(part.output + segment.block.first_element, segment.block.stride, segment.dim);
      tally = context.template run<WidthList>(PoolBags<index_t, Format, out_t, Pooling, quantized>{part, streaming},
                                              columns);
    } else {
      tally = context.template run<WidthList>(
          CopyRows<index_t, Format, out_t, quantized>{part, call.lookup.bags.row_stride}, columns);
    }
    // Every pass finds the same faults.
    if (left == columns || part.output == nullptr) return tally;
    part.panel.skipped_bytes += panel_columns * Format::bits / 8;
    if (storage.pruning.stored_rows != 0)
      part.segment.table += elements_in<Format>(panel_columns) - Format::header_bytes;
    part.output += panel_columns;
  }
}

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const ForwardCall<index_t, emb_t, out_t, Pooling>& call,
           const Context<Tuning>& context) {
  Verdict verdict;
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    each_segment<std::byte>(call.lookup, context, verdict, [&](const Segment<index_t, std::byte>& segment) {
      return with_format(call.lookup.tables.table_of(segment.feature).storage.encoding.format, [&](auto format) {
        using Format = decltype(format);
        return look_up<Format>(call, segment.template as<typename Format::Element>(), context);
      });
    });
  } else {
    each_segment<emb_t>(call.lookup, context, verdict, [&](const Segment<index_t, emb_t>& segment) {
      return look_up<FloatRows<emb_t>>(call, segment, context);
    });
  }
  if constexpr (!pools<Pooling>) {
    each_position_outside_bags(call.lookup, [&](std::int64_t position) {
      std::fill_n(call.output + position * call.lookup.bags.row_stride, layout.max_dim(), out_t{});
    });
  }
  return verdict.status(call.lookup, &call.lookup.tables.faults->skipped.forward);
}

TBE_CPU_NAMESPACE_END
