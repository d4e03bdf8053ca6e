// Spreads the gradient of Max over the ids that hold the maxima; see MaxBatch.
//
// Each id of such a feature gets a row of gradient of its own: its bag's in the columns where it is the first to hold
// the maximum, and zero in the others. From there on the step is like any other.
//
// The spread rows lie in scratch, and the other features' in the caller's gradient. So the same launch gives each entry
// of the plan a new place, counted from whichever of the two comes first in memory.
#pragma once

#include <functional>

#include "../../index/cuda/slots.cuh"
#include "../lookup/select_rows.cuh"
#include "sum_runs.cuh"

TBE_CUDA_NAMESPACE_BEGIN

struct Spreading {
  const void* gradient;
  RowFormat format;  // Of the gradient's elements, and of the spread ones.
  SpreadScratch scratch;
  std::int64_t row_elements;    // From one position's spread row to the next.
  GradientTerms<char> planned;  // The places that the plan gave. Only their arithmetic is used.
  std::int64_t first_spread;    // See PlaceFormat.
  std::int64_t gradient_start;  // Both in elements, from the lower of the two.
  std::int64_t rows_start;

  TBE_DETAIL_DEVICE void move_place(std::int32_t entry) const {
    const std::uint64_t high = planned.high_places == nullptr ? 0 : planned.high_places[entry];
    const std::uint64_t place = high << 32 | planned.places[entry];
    const auto first = static_cast<std::uint64_t>(first_spread);
    const std::uint64_t column = place & ((std::uint64_t{1} << planned.column_bits) - 1);
    const std::uint64_t moved = place >= first
                                    ? rows_start + (place - first) * row_elements
                                    : gradient_start + (place >> planned.column_bits) * planned.stride + column;
    scratch.places[entry] = static_cast<std::uint32_t>(moved);
    scratch.high_places[entry] = static_cast<std::uint32_t>(moved >> 32);
  }

  /// Calls `body(gradient, rows)` with pointers of the gradient's type.
  template <class Body>
  TBE_DETAIL_DEVICE void with_elements(Body body) const {
    const auto as = [&](auto* rows) { body(static_cast<const std::decay_t<decltype(*rows)>*>(gradient), rows); };
    if (format == RowFormat::fp32) return as(scratch.rows);
    if (format == RowFormat::fp16) return as(reinterpret_cast<Half*>(scratch.rows));
    as(reinterpret_cast<BFloat16*>(scratch.rows));
  }
};

/// What `MaxBatch::functions` points to on CUDA.
struct MaxFunctions {
  Status (*spread)(const Layout&, const Reduction<void>&, const Spreading&, cudaStream_t);
};

template <class index_t>
struct SpreadingBatch : Spreading {
  Lookup<index_t> lookup;
};

template <int in_flight, class index_t, class emb_t, class Pooling>
TBE_DETAIL_KERNEL void spread_maxima(const TBE_DETAIL_IN_PLACE SpreadingBatch<index_t> job) {
  using Rows = FeatureRows<index_t, emb_t>;
  const Lookup<index_t>& lookup = job.lookup;
  const int feature = grid_feature();
  if (feature >= lookup.bags.features) return;
  const Range entries = Range{0, lookup.id_count}.share(feature, lookup.bags.features);
  for_each_thread(entries.size(),
                  [&](std::int64_t i) { job.move_place(static_cast<std::int32_t>(entries.begin + i)); });
  if (!FeaturePolicy<Pooling>(lookup.tables, feature).is_max()) return;

  Findings unreported;
  const Rows rows{lookup, feature, unreported};
  const Range bags = lookup.bags.of(feature);
  rows.for_each_chunk(bags.size(), [&](std::int32_t sample, int column) {
    const auto bag = static_cast<std::int32_t>(bags.begin + sample);
    const Range positions = unreported.positions_of(lookup, bag);
    const auto largest = rows.template maxima<in_flight>(positions, column);
    job.with_elements([&](const auto* gradient, auto* spread) {
      using Upstream = Chunk<std::decay_t<decltype(*spread)>, Rows::chunk>;
      const auto upstream = Upstream::load(gradient + rows.element_of(bag) + column, rows.table.dim - column).floats();
#pragma unroll 1
      for (std::int64_t position = positions.begin; position < positions.end; ++position) {
        Floats<Rows::chunk> own;
        unrolled<Rows::chunk>([&](int i) { own[i] = largest.positions[i] == position ? upstream[i] : 0.0F; });
        rows.store(own, spread + position * job.row_elements, column);
      }
    });
  });
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status launch_spread(const Layout& layout, const Reduction<void>& call, const Spreading& given, cudaStream_t stream) {
  Queue<Tuning> device;
  TBE_DETAIL_TRY(device.open(stream));
  const Queue<Tuning> queue = device.with(typename Tuning::MaxLookup{});
  SpreadingBatch<index_t> job{given, max_lookup<index_t>(call.tables, call.plan)};
  if constexpr (Tuning::caches) {
    if (job.lookup.tables.has_caches()) {
      // Rows may have moved since they were planned.
      TBE_DETAIL_TRY(run(FindSlotsCall{{nullptr, KeySource::of(job.lookup), job.scratch.slots}, false}, device));
      job.lookup = job.lookup.in_slots(reinterpret_cast<const index_t*>(job.scratch.slots));
    }
  }
  const Bags& bags = job.lookup.bags;
  const dim3 grid = bag_grid(layout, bags, bags.count * job.row_elements, {widest_chunk<emb_t>}, queue);
  return queue.launch(spread_maxima<max_rows_in_flight<emb_t, Tuning>, index_t, emb_t, Pooling>, grid, job);
}

template <class index_t, class emb_t, class Pooling, class Tuning>
Status run(const MaxFunctionsCall<index_t, emb_t, Pooling>& call, const Queue<Tuning>& /*queue*/) {
  static constexpr MaxFunctions functions{launch_spread<index_t, emb_t, Pooling, Tuning>};
  *call.functions = &functions;
  return {};
}

/// Queues the spreading for a plan that has Max, and points `terms` at its result.
template <class grad_t>
Status spread_gradient(const Layout& layout, const Reduction<grad_t>& call, const SpreadScratch& scratch,
                       GradientTerms<grad_t>& terms, cudaStream_t stream) {
  const auto* rows = reinterpret_cast<const grad_t*>(scratch.rows);
  const grad_t* lower = std::less<>()(rows, call.gradient) ? rows : call.gradient;
  const auto start_of = [&](const grad_t* first) {
    return static_cast<std::int64_t>(
        (reinterpret_cast<std::uintptr_t>(first) - reinterpret_cast<std::uintptr_t>(lower)) / sizeof(grad_t));
  };
  const Spreading job{call.gradient,
                      format_of<grad_t>,
                      scratch,
                      call.plan.capacity.max_pooled_dim,
                      {nullptr, terms.stride, terms.column_bits, terms.places, terms.high_places, nullptr, {}},
                      PlaceFormat(layout, call.plan).first_spread,
                      start_of(call.gradient),
                      start_of(rows)};
  constexpr int flat = PlaceFormat::flat_bits;
  terms = {lower, 1U << flat, flat, scratch.places, scratch.high_places, terms.scales, {}};
  const Reduction<void> planned{call.tables, call.plan, {}, nullptr, {}};
  return static_cast<const MaxFunctions*>(call.plan.max.functions)->spread(layout, planned, job, stream);
}

TBE_CUDA_NAMESPACE_END
