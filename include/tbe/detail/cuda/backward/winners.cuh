// Finds where the gradient of Max goes; see MaxBatch.
//
// Each id of such a feature takes its bag's gradient in the columns where it is the first to hold the maximum, and zero
// in the others. This marks those columns, and from there on the step is like any other.
#pragma once

#include "../../index/cuda/slots.cuh"
#include "../lookup/select_rows.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What `MaxBatch::functions` points to on CUDA.
using MarkWinners = Status (*)(const Layout&, const Reduction<void>&, const MaxScratch&, cudaStream_t);

template <class index_t>
struct Marking {
  Lookup<index_t> lookup;
  Winners winners;
};

template <int in_flight, class index_t, class emb_t, class Pooling>
TBE_DETAIL_KERNEL void mark_winners(const TBE_DETAIL_IN_PLACE Marking<index_t> job) {
  using Rows = FeatureRows<index_t, emb_t>;
  const Lookup<index_t>& lookup = job.lookup;
  const int feature = grid_feature();
  if (feature >= lookup.bags.features || !FeaturePolicy<Pooling>(lookup.tables, feature).is_max()) return;

  Findings unreported;
  const Rows rows{lookup, feature, unreported};
  const Range bags = lookup.bags.of(feature);
  rows.for_each_chunk(bags.size(), [&](std::int32_t sample, int column) {
    const Range positions = unreported.positions_of(lookup, static_cast<std::int32_t>(bags.begin + sample));
    const auto largest = rows.template maxima<in_flight>(positions, column);
#pragma unroll 1
    for (auto position = static_cast<unsigned>(positions.begin); position < positions.end; ++position) {
      unrolled<Rows::chunk / Winners::columns>([&](int part) {
        const int first = part * Winners::columns;
        unsigned won = 0;
        unrolled<Winners::columns>([&](int i) { won |= largest.positions[first + i] == position ? 1U << i : 0; });
        if (column + first < rows.table.dim) job.winners.at(position, column + first) = static_cast<std::uint8_t>(won);
      });
    }
  });
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status launch_marking(const Layout& layout, const Reduction<void>& call, const MaxScratch& scratch,
                      cudaStream_t stream) {
  Queue<Tuning> device;
  TBE_DETAIL_TRY(device.open(stream));
  const Queue<Tuning> queue = device.with(typename Tuning::MaxLookup{});
  Marking<index_t> job{max_lookup<index_t>(call.tables, call.plan), scratch.winners};
  if constexpr (Tuning::caches) {
    if (job.lookup.tables.has_caches()) {
      // Rows may have moved since they were planned.
      TBE_DETAIL_TRY(run(FindSlotsCall{{nullptr, KeySource::of(job.lookup), scratch.slots}, false}, device));
      job.lookup = job.lookup.in_slots(reinterpret_cast<const index_t*>(scratch.slots));
    }
  }
  const Bags& bags = job.lookup.bags;
  const std::int64_t elements = std::int64_t{bags.count} * call.plan.capacity.max_pooled_dim;
  return queue.launch(mark_winners<max_rows_in_flight<emb_t, Tuning>, index_t, emb_t, Pooling>,
                      bag_grid(layout, bags, elements, {widest_chunk<emb_t>}, queue), job);
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status run(const MaxFunctionsCall<index_t, emb_t, Pooling>& call, const Queue<Tuning>& /*queue*/) {
  static constexpr MarkWinners mark = launch_marking<index_t, emb_t, Pooling, Tuning>;
  *call.functions = &mark;
  return {};
}

TBE_CUDA_NAMESPACE_END
