// The lookup kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <type_traits>

#include "../core/calls.hpp"
#include "../policies/pooling.hpp"
#include "abi.hpp"
#include "dispatch.hpp"
#include "faults.hpp"
#include "row.hpp"
#include "segments.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The most columns that one pass over a segment sums. The sums live on the stack; a wider table takes several passes.
inline constexpr int panel_columns = 2048;

template <class index_t, class emb_t, class out_t, class Pooling>
struct PoolBags {
  Segment<index_t, emb_t> segment;
  out_t* output;
  float* scratch;
  bool streaming;

  template <class RowWidth>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    if constexpr (RowWidth::constant_dim != 0 && RowWidth::in_registers <= RowWidth::Set::register_vectors) {
      if (in_whole_lines(segment.table, segment.table_stride, width.dim())) return pool<UpcomingLines<emb_t>>(width);
    }
    return pool<Upcoming<emb_t>>(width);
  }

  template <class Next, class RowWidth>
  TBE_DETAIL_INLINE Tally pool(const RowWidth& width) const {
    Tally tally;
    tally.bad_offsets = !segment.each_bag([&](Range positions, std::int64_t element) TBE_DETAIL_INLINE_LAMBDA {
      Row<RowWidth> total(width, scratch);
      total.clear();
      const auto add_rows = [&](auto weight_of) TBE_DETAIL_INLINE_LAMBDA {
        for (const index_t* at = segment.ids + positions.begin; at != segment.ids + positions.end; ++at) {
          const std::int64_t id = *at;
          segment.prefetch_pages(at);
          if (TBE_DETAIL_LIKELY(segment.rule.has_row(id))) {
            total.add(segment.row(id), weight_of(at - segment.ids), Next{segment.upcoming(at)});
          } else {
            segment.upcoming(at).prefetch(width);
            tally.bad_ids += segment.rule.is_bad(id);
          }
        }
      };
      if (segment.weights == nullptr) {
        add_rows([](std::int64_t /*position*/) TBE_DETAIL_INLINE_LAMBDA { return Unscaled{}; });
      } else {
        add_rows([&](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA { return segment.weights[position]; });
      }
      if constexpr (scales<Pooling>) total.scale(bag_scale<Pooling>(segment.rule, segment.ids, positions));
      write(total, output + element);
    });
    if (streaming) RowWidth::Set::end_streaming();
    return tally;
  }

  /// A feature's outputs are too far apart for the processor to foresee, and a store that misses holds up later ones.
  template <class RowWidth>
  TBE_DETAIL_INLINE void write(Row<RowWidth>& total, out_t* to) const {
    if constexpr (std::is_same_v<out_t, float>) {
      if (streaming) return total.stream(to);
    }
    if constexpr (RowWidth::in_registers != 0 && RowWidth::in_registers * RowWidth::Set::lanes <= 32) {
      constexpr int bags_ahead = 16;
      total.write(to, Upcoming<out_t>(to, bags_ahead, segment.block.stride));
    } else {
      total.write(to);
    }
  }
};

template <class index_t, class emb_t, class out_t>
struct CopyRows {
  Segment<index_t, emb_t> segment;
  out_t* output;
  float* scratch;
  std::int64_t output_stride;

  template <class RowWidth>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    if (!segment.each_bag([](Range /*positions*/, std::int64_t /*element*/) TBE_DETAIL_INLINE_LAMBDA {}))
      return {0, true};
    Tally tally;
    const std::int64_t end = segment.offsets[segment.block.bags.end];
    for (std::int64_t position = segment.positions.begin; position < end; ++position) {
      const std::int64_t id = segment.ids[position];
      segment.prefetch_pages(segment.ids + position);
      Row<RowWidth> row(width, scratch);
      if (TBE_DETAIL_LIKELY(segment.rule.has_row(id))) {
        row.read(segment.row(id), segment.upcoming(segment.ids + position));
      } else {
        segment.upcoming(segment.ids + position).prefetch(width);
        row.clear();
        tally.bad_ids += segment.rule.is_bad(id);
      }
      row.write(output + position * output_stride);
    }
    return tally;
  }
};

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const ForwardCall<index_t, emb_t, out_t, Pooling>& call,
           const Context<Tuning>& context) {
  const std::int64_t output_bytes = call.output_elements * std::int64_t{sizeof(out_t)};
  [[maybe_unused]] const bool large = std::is_same_v<out_t, float> && output_bytes >= Tuning::streaming_bytes;
  Verdict verdict;
  each_segment<emb_t>(call.lookup, context, verdict, [&](Segment<index_t, emb_t> segment) {
    alignas(cache_line) float scratch[panel_columns];
    out_t* output = call.output;
    for (int left = segment.dim;; left -= panel_columns) {
      const int columns = smaller(left, panel_columns);
      Tally tally;
      if constexpr (pools<Pooling>) {
        const bool streaming =
            large && in_whole_lines(output + segment.block.first_element, segment.block.stride, segment.dim);
        tally = context.run(PoolBags<index_t, emb_t, out_t, Pooling>{segment, output, scratch, streaming}, columns);
      } else {
        tally = context.run(CopyRows<index_t, emb_t, out_t>{segment, output, scratch, call.lookup.bags.row_stride},
                            columns);
      }
      // Every pass finds the same faults.
      if (left == columns || output == nullptr) return tally;
      segment.table += segment.rule.rows == 0 ? 0 : columns;
      output += columns;
    }
  });
  if constexpr (!pools<Pooling>) {
    each_position_outside_bags(call.lookup, [&](std::int64_t position) {
      std::fill_n(call.output + position * call.lookup.bags.row_stride, layout.max_dim(), out_t{});
    });
  }
  return verdict.status(call.lookup, &call.lookup.tables.faults->skipped.forward);
}

TBE_CPU_NAMESPACE_END
