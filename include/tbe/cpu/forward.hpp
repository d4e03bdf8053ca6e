// The lookup kernels.
#pragma once

#include <algorithm>
#include <cstdint>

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
  Segment<index_t> segment;
  out_t* output;
  float* scratch;

  template <class RowWidth>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    const float* weights = segment.lookup.weights;
    if (weights == nullptr)
      return pool(width, [](std::int64_t /*position*/) TBE_DETAIL_INLINE_LAMBDA { return Unscaled{}; });
    return pool(width, [=](std::int64_t position) TBE_DETAIL_INLINE_LAMBDA { return weights[position]; });
  }

  template <class RowWidth, class WeightOf>
  TBE_DETAIL_INLINE Tally pool(const RowWidth& width, WeightOf weight_of) const {
    Tally tally;
    tally.bad_offsets = !segment.each_bag([&](Range positions, std::int64_t element) TBE_DETAIL_INLINE_LAMBDA {
      Row<RowWidth> total(width, scratch);
      total.clear();
      [[maybe_unused]] std::int64_t length = positions.size();
      for (std::int64_t position = positions.begin; position < positions.end; ++position) {
        const std::int64_t id = segment.lookup.ids[position];
        const Upcoming<emb_t> next = segment.template upcoming<emb_t>(position);
        if (TBE_DETAIL_LIKELY(segment.table.has_row(id))) {
          total.add(segment.template row<emb_t>(id), weight_of(position), next);
        } else {
          next.prefetch_all(width.dim());
          length -= segment.table.classify(id) == IdKind::padding;
          tally.bad_ids += segment.table.classify(id) == IdKind::bad;
        }
      }
      if constexpr (scales<Pooling>) total.scale(bag_scale<Pooling>(static_cast<int>(length)));
      total.write(output + element);
    });
    return tally;
  }
};

template <class index_t, class emb_t, class out_t>
struct CopyRows {
  Segment<index_t> segment;
  out_t* output;
  float* scratch;

  template <class RowWidth>
  TBE_DETAIL_INLINE Tally operator()(const RowWidth& width) const {
    Tally tally;
    tally.bad_offsets =
        !segment.each_bag([](Range /*positions*/, std::int64_t /*element*/) TBE_DETAIL_INLINE_LAMBDA {});
    for (std::int64_t position = segment.positions.begin; position < segment.positions.end; ++position) {
      const std::int64_t id = segment.lookup.ids[position];
      const Upcoming<emb_t> next = segment.template upcoming<emb_t>(position);
      Row<RowWidth> row(width, scratch);
      if (TBE_DETAIL_LIKELY(segment.table.has_row(id))) {
        row.read(segment.template row<emb_t>(id), next);
      } else {
        next.prefetch_all(width.dim());
        row.clear();
        tally.bad_ids += segment.table.classify(id) == IdKind::bad;
      }
      row.write(output + position * segment.lookup.bags.row_stride);
    }
    return tally;
  }
};

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const ForwardCall<index_t, emb_t, out_t, Pooling>& call,
           const Context<Tuning>& context) {
  using Kernel =
      std::conditional_t<pools<Pooling>, PoolBags<index_t, emb_t, out_t, Pooling>, CopyRows<index_t, emb_t, out_t>>;
  Verdict verdict;
  each_segment<emb_t>(call.lookup, context, verdict, [&](const Segment<index_t>& segment) {
    alignas(cache_line) float scratch[panel_columns];
    Kernel kernel{segment, nullptr, scratch};
    Tally tally;  // Every pass finds the same faults.
    for (int column = 0; column < segment.table.dim; column += panel_columns) {
      kernel.segment.table.data = static_cast<emb_t*>(segment.table.data) + (segment.table.rows == 0 ? 0 : column);
      kernel.output = call.output + (call.output == nullptr ? 0 : column);
      tally = context.run(kernel, smaller(segment.table.dim - column, panel_columns));
    }
    return tally;
  });
  if constexpr (!pools<Pooling>) {
    each_position_outside_bags(call.lookup, [&](std::int64_t position) {
      std::fill_n(call.output + position * call.lookup.bags.row_stride, layout.max_dim(), out_t{});
    });
  }
  return verdict.status(call.lookup, &call.lookup.tables.faults->skipped.forward);
}

TBE_CPU_NAMESPACE_END
