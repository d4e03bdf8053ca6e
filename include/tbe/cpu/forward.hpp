// The lookup kernels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <tuple>
#include <type_traits>

#include "../core/calls.hpp"
#include "../policies/pooling.hpp"
#include "abi.hpp"
#include "dispatch.hpp"
#include "faults.hpp"
#include "readers.hpp"
#include "row.hpp"
#include "segments.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The most columns that one pass over a segment sums. The sums live on the stack; a wider table takes several passes.
inline constexpr int panel_columns = 2048;

/// Seven formats times a kernel for every number of registers would take a minute to compile. Decoding hides the cost
/// of sums in scratch, so a served table gets registers only at the commonest widths and the tuning's own.
template <int... dims>
OnlyWidths<dims..., 32, 64, 128> with_common_widths(Widths<dims...>);
template <class Format, class Pooling, class Tuned>
using ServedWidths = std::conditional_t<pools<Pooling>, decltype(with_common_widths(Tuned{})), AnyWidth>;

/// One panel of a segment, and where its output goes.
template <class index_t, class Format, class out_t>
struct PanelLookup {
  Segment<index_t, typename Format::Element> segment;
  Panel panel;
  Pruning pruning;
  out_t* output;
  float* scratch;
};

/// `served` kernels take pruned tables too.
template <class index_t, class Format, class out_t, class Pooling, bool served>
struct PoolBags : PanelLookup<index_t, Format, out_t> {
  using emb_t = typename Format::Element;
  using PoolBags::PanelLookup::segment;
  bool streaming;

  template <class RowWidth, class Next = Upcoming<emb_t>>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    if constexpr (!served && RowWidth::constant_dim != 0 && RowWidth::in_registers <= RowWidth::Set::register_vectors &&
                  std::is_same_v<Next, Upcoming<emb_t>>) {
      if (in_whole_lines(segment.table, segment.table_stride, width.dim()))
        return operator()<RowWidth, UpcomingLines<emb_t>>(width);
    }
    Tally tally;
    const Reader<Format, RowWidth> fresh(this->panel);
    for (BagCursor bag = segment.before_first_bag(); segment.advance(bag, tally);) {
      const Range positions = bag.positions;
      Row<RowWidth> total(width, this->scratch);
      total.clear();
      Reader<Format, RowWidth> reader = fresh;
      const auto add_rows = [&](const auto& rows, auto weight_of) TBE_DETAIL_INLINE_LAMBDA {
        for (const index_t* at = segment.ids + positions.begin; at != segment.ids + positions.end; ++at) {
          if constexpr (RowWidth::in_registers == 0 && Format::bits > 8) {
            at = add_in_groups(total, rows, weight_of, {at - segment.ids, positions.end});
            if (at == segment.ids + positions.end) break;
          }
          const std::int64_t id = *at;
          rows.prefetch_pages(at);
          if (TBE_DETAIL_LIKELY(rows.has_row(id))) {
            reader.add(total, rows.row(id), weight_of(at - segment.ids), Next{rows.upcoming(at)});
          } else {
            request<Format>(Next{rows.upcoming(at)}, width);
            tally.bad_ids += rows.is_bad(id);
          }
        }
      };
      if (segment.weights == nullptr && (!served || this->pruning.remapping.empty())) {
        add_rows(segment, [](std::int64_t /*position*/) TBE_DETAIL_INLINE_LAMBDA { return Unscaled{}; });
      } else if constexpr (served) {
        add_rows(PrunedRows<index_t, emb_t>{segment, this->pruning},
                 [&](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA {
                   return segment.weights == nullptr ? 1.0F : segment.weights[position];
                 });
      } else {
        add_rows(segment, [&](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA { return segment.weights[position]; });
      }
      reader.finish(total);
      if constexpr (scales<Pooling>) total.scale(bag_scale<Pooling>(segment.rule, segment.ids, positions));
      write(total, this->output + bag.element);
    }
    if (streaming) RowWidth::Set::end_streaming();
    return tally;
  }

  /// Sums in scratch cost a store for each row, and stores that wait for memory hold up the prefetches behind them. So
  /// this adds several rows in one pass, in the same order, as far as it can. Returns where it stopped.
  template <class RowWidth, class Rows, class WeightOf>
  TBE_DETAIL_INLINE const index_t* add_in_groups(Row<RowWidth>& total, const Rows& rows, WeightOf weight_of,
                                                 Range positions) const {
    using Set = typename RowWidth::Set;
    for (; positions.size() >= rows_in_group; positions.begin += rows_in_group) {
      const index_t* ids = segment.ids + positions.begin;
      const emb_t* from[rows_in_group];
      Upcoming<emb_t> next[rows_in_group];
      decltype(weight_of(0)) factors[rows_in_group];
      TBE_DETAIL_UNROLL(4)
      for (int i = 0; i < rows_in_group; ++i) {
        if (TBE_DETAIL_UNLIKELY(!rows.has_row(ids[i]))) return ids;
        rows.prefetch_pages(ids + i);
        from[i] = rows.row(ids[i]);
        next[i] = rows.upcoming(ids + i);
        factors[i] = weight_of(positions.begin + i);
      }
      total.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
        Floats<Set> sum = total[slice.vector];
        TBE_DETAIL_UNROLL(4)
        for (int i = 0; i < rows_in_group; ++i) {
          next[i].prefetch(total.width(), slice);
          sum = plus_scaled(sum, factors[i], load<Set>(from[i] + slice.column, slice.lanes));
        }
        total[slice.vector] = sum;
      });
    }
    return segment.ids + positions.begin;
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

template <class index_t, class Format, class out_t, bool served>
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
    const auto& rows = std::get<served>(std::tie(segment, pruned));
    const std::int64_t end = segment.offsets[segment.block.bags.end];
    for (std::int64_t position = segment.positions.begin; position < end; ++position) {
      const std::int64_t id = segment.ids[position];
      rows.prefetch_pages(segment.ids + position);
      const Upcoming<emb_t> next = rows.upcoming(segment.ids + position);
      Row<RowWidth> row(width, this->scratch);
      if (TBE_DETAIL_UNLIKELY(!rows.has_row(id))) {
        request<Format>(next, width);
        row.clear();
        tally.bad_ids += rows.is_bad(id);
      } else if constexpr (Format::bits > 8) {
        row.read(rows.row(id), next);
      } else {
        Reader<Format, RowWidth> reader(this->panel);
        row.clear();
        reader.add(row, rows.row(id), Unscaled{}, next);
        reader.finish(row);
      }
      row.write(this->output + position * output_stride);
    }
    return tally;
  }
};

/// Looks up a segment, panel by panel.
template <class Format, class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Tally look_up(const ForwardCall<index_t, emb_t, out_t, Pooling>& call,
              const Segment<index_t, typename Format::Element>& segment, const Context<Tuning>& context) {
  constexpr bool served = std::is_same_v<emb_t, Quantized>;
  using WidthList =
      std::conditional_t<served, ServedWidths<Format, Pooling, typename Tuning::widths>, typename Tuning::widths>;
  alignas(cache_line) float scratch[panel_columns];
  const RowStorage& storage = call.lookup.tables.table_of(segment.feature).storage;
  PanelLookup<index_t, Format, out_t> part{segment, {&storage.encoding, 0}, storage.pruning, call.output, scratch};
  for (int left = segment.dim;; left -= panel_columns) {
    const int columns = smaller(left, panel_columns);
    Tally tally;
    if constexpr (pools<Pooling>) {
      const bool streaming =
          std::is_same_v<out_t, float> && call.output_elements * 4 >= Tuning::streaming_bytes &&
          in_whole_lines(part.output + segment.block.first_element, segment.block.stride, segment.dim);
      tally =
          context.template run<WidthList>(PoolBags<index_t, Format, out_t, Pooling, served>{part, streaming}, columns);
    } else {
      tally = context.template run<WidthList>(
          CopyRows<index_t, Format, out_t, served>{part, call.lookup.bags.row_stride}, columns);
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
