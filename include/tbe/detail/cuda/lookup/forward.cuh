// The pooled lookup: one launch for all tables.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../../policies/pooling.hpp"
#include "../../calls.hpp"
#include "../runtime.cuh"
#include "bag_grid.cuh"
#include "pool_bags.cuh"
#include "sequence.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Calls `pool(RowForm, dim)` with the widest chunk that the rows' size and alignment allow. Sums go column by column,
/// so the size of a chunk does not change their bits.
template <class Format, class Tuning, bool quantized, class Pool>
TBE_DETAIL_DEVICE void with_form(const FeatureInfo& feature, Pool pool) {
  const int dim = feature.columns.count;
  const unsigned place = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(feature.data)) | feature.stride;
  if constexpr (Format::bits <= 8) {
    constexpr int per_byte = 8 / Format::bits;
    constexpr int unit = Format::bits == 2 ? 2 : 4;
    const auto bytes = divide_up<unsigned>(dim, per_byte);
    if ((place | bytes) % unit == 0) return pool(RowForm<Format, unit * per_byte, true>{}, bytes * per_byte);
    pool(RowForm<Format, per_byte, true>{}, bytes * per_byte);
  } else {
    constexpr int widest = 128 / Format::bits;
    const unsigned bytes = place | static_cast<unsigned>(dim) * (Format::bits / 8U);
    if constexpr (!quantized) {
      if (bytes % 16 == 0 && dim <= Tuning::lanes_per_bag * widest)
        return with_dim(dim, typename Tuning::widths{},
                        [&](auto width) { pool(RowForm<Format, widest, false>{}, width.value()); });
    }
    if (bytes % 16 == 0) return pool(RowForm<Format, widest, true>{}, dim);
    if (bytes % 8 == 0) return pool(RowForm<Format, widest / 2, true>{}, dim);
    pool(RowForm<Format, 1, true>{}, dim);
  }
}

template <class Tuning, bool weighted, class index_t, class emb_t, class out_t, class Pooling>
TBE_DETAIL_KERNEL void __launch_bounds__(Tuning::block_threads, 1024 / Tuning::block_threads)
    pool_bags(const ForwardCall<index_t, emb_t, out_t, Pooling> call) {
  constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  __shared__ RowList<Tuning, weighted, quantized> lists[Tuning::block_threads / warp_size];
  const int number = grid_feature();
  if (number >= call.lookup.bags.features) return;
  // A quantized kernel has no registers to spare for a copy.
  const FeatureInfo copy = load_whole(call.lookup.tables.features + number);
  const FeatureInfo& feature = quantized ? call.lookup.tables.features[number] : copy;

  Findings findings;
  const auto pool = [&](auto form, unsigned dim) {
    using Pooler = BagPooler<decltype(form), Tuning, weighted, index_t, emb_t, out_t, Pooling>;
    Pooler{call, feature, lists[threadIdx.x / warp_size], findings, dim}.pool(number);
  };
  if constexpr (quantized) {
    with_format(call.lookup.tables.tables[feature.table].format,
                [&](auto format) { with_form<decltype(format), Tuning, true>(feature, pool); });
  } else {
    with_form<FloatRows<emb_t>, Tuning, false>(feature, pool);
  }
  report(findings, call.lookup, &call.lookup.tables.faults->skipped.forward);
}

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const ForwardCall<index_t, emb_t, out_t, Pooling>& call, const Queue<Tuning>& queue) {
  if constexpr (pools<Pooling>) {
    if (call.lookup.bags.count == 0) return {};
    const dim3 grid = bag_grid(layout, call.lookup.bags, call.output_elements, usual_chunk<emb_t>, queue);
    if constexpr (!std::is_same_v<emb_t, Quantized>) {
      if (call.lookup.weights == nullptr)
        return queue.launch(pool_bags<Tuning, false, index_t, emb_t, out_t, Pooling>, grid, call);
    }
    return queue.launch(pool_bags<Tuning, true, index_t, emb_t, out_t, Pooling>, grid, call);
  } else {
    const unsigned blocks = queue.blocks_for_threads(max<std::int64_t>(call.lookup.id_count, call.lookup.bags.count));
    return queue.launch(copy_rows<index_t, emb_t, out_t>, blocks,
                        SequenceCall<index_t, emb_t, out_t>{call, layout.max_dim()});
  }
}

TBE_CUDA_NAMESPACE_END
