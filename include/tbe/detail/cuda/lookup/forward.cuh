// The pooled lookup: one launch for all tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <new>
#include <type_traits>

#include "../../../policies/pooling.hpp"
#include "../../kernels/calls.hpp"
#include "../faults.cuh"
#include "../runtime.cuh"
#include "bag_grid.cuh"
#include "feature_lookup.cuh"
#include "pool_bags.cuh"
#include "row_cuts.cuh"
#include "select_rows.cuh"
#include "sequence.cuh"
#include "short_bags.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Pools bags one at a time for each group of lanes, and reports what is wrong with them.
template <class Config>
TBE_DETAIL_DEVICE void pool_share(const FeatureLookup<Config>& on, const BagShare& share) {
  using emb_t = typename Config::emb_t;
  __shared__ RowList<Config> lists[Config::block_threads / warp_size];
  // A good batch never touches the findings, so they wait in shared memory. But not beside a quantized kernel's lists,
  // of which a GPU with 100 KiB of it could then hold fewer.
  __shared__ alignas(std::uint64_t) std::byte parked[Config::block_threads][sizeof(Findings)];
  Findings own;
  Findings& findings = Config::quantized ? own : *new (parked[threadIdx.x]) Findings;
  const auto pool = [&](const auto& cut) {
    BagPooler<Config, std::decay_t<decltype(cut)>>{on, lists[threadIdx.x / warp_size], findings, cut}.pool(share);
  };
  if constexpr (Config::quantized) {
    pool(AnyCut<emb_t, Config::codes_per_lane>(on.feature, on.format()));
  } else {
    using Usual = OneTile<emb_t>;
    const int dim = on.feature.columns.count;
    if (TBE_DETAIL_LIKELY(Usual::Form::fits(on.feature) && dim <= Config::lanes_per_bag * Usual::largest)) {
      with_dim(dim, typename Config::widths{}, [&](auto width) { pool(Usual{width.value() / Usual::size()}); });
    } else {
      pool(AnyCut<emb_t>(on.feature, on.format()));
    }
  }
  report(findings, on.call.lookup, &on.call.lookup.tables.faults->skipped.forward);
}

template <class Config>
TBE_DETAIL_KERNEL void __launch_bounds__(Config::block_threads, Config::Own::resident_threads / Config::block_threads)
    pool_bags(const typename Config::Call call) {
  const int number = grid_feature();
  if (number >= call.lookup.bags.features) return;
  if (FeaturePolicy<typename Config::Pooling>(call.lookup.tables, number).selects()) return;
  const FeatureLookup<Config> on{call, number};
  const Range bags = call.lookup.bags.of(number);
  constexpr unsigned block_warps = Config::block_threads / warp_size;
  BagShare share{static_cast<unsigned>(bags.begin), static_cast<unsigned>(bags.end),
                 blockIdx.x * block_warps + threadIdx.x / warp_size, gridDim.x * block_warps};
  if constexpr (Config::Short::max_mean_length != 0) {
    if (ShortBagPooler<Config>::suits(on, share)) {
      share = ShortBagPooler<Config>{on}.pool(share);
      if (TBE_DETAIL_LIKELY(share.begin >= share.end)) return;
    }
  }
  pool_share(on, share);
}

template <class Config, class Tuning>
Status launch_pool_bags(const Layout& layout, const typename Config::Call& call, const Queue<Tuning>& queue) {
  GroupLoad load{Config::codes_per_lane};
  if constexpr (!Config::quantized) load.columns = widest_chunk<typename Config::emb_t>;
  // Only the device knows each feature's lengths. With at most one id for each bag, few of them can be long.
  if (Config::Short::max_mean_length != 0 && call.lookup.id_count <= call.lookup.bags.count)
    load = {short_bag_chunk, Config::bags_in_flight};
  const Queue<Tuning> own = queue.with(typename Config::Own{});
  return own.launch(pool_bags<Config>, bag_grid(layout, call.lookup.bags, call.output_elements, load, own), call);
}

template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status run(const Layout& layout, const ForwardCall<index_t, emb_t, out_t, Pooling>& call, const Queue<Tuning>& queue) {
  if (pools<Pooling> && call.lookup.bags.count == 0) return {};
  if constexpr (selects<Pooling>) TBE_DETAIL_TRY(select_rows(layout, call, queue));
  if constexpr (sums<Pooling>) {
    if constexpr (!std::is_same_v<emb_t, Quantized>) {
      if (call.lookup.weights == nullptr)
        return launch_pool_bags<PoolConfig<Tuning, false, index_t, emb_t, out_t, Pooling>>(layout, call, queue);
    }
    return launch_pool_bags<PoolConfig<Tuning, true, index_t, emb_t, out_t, Pooling>>(layout, call, queue);
  } else if constexpr (pools<Pooling>) {
    return {};
  } else {
    using Own = typename Tuning::SequenceLookup;
    constexpr int in_flight =
        std::is_same_v<emb_t, Quantized> ? Own::quantized_chunks_in_flight : Own::chunks_in_flight;
    const Queue<Tuning> own = queue.with(Own{});
    const unsigned blocks = own.blocks_for_threads(max<std::int64_t>(call.lookup.id_count, call.lookup.bags.count));
    return own.launch(copy_rows<in_flight, index_t, emb_t, out_t>, blocks,
                      SequenceCall<index_t, emb_t, out_t>{call, layout.max_dim()});
  }
}

TBE_CUDA_NAMESPACE_END
