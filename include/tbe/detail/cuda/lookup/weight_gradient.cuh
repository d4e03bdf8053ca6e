// The gradient of the per-sample weights: the dot product of each row with its bag's gradient.
#pragma once

#include "../../kernels/step.hpp"
#include "../faults.cuh"
#include "feature_lookup.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The dot products of one feature, a few positions of a bag at a time.
template <int in_flight, class emb_t, class grad_t>
struct RowDots {
  static constexpr int chunk = widest_chunk<emb_t>;

  const TableInfo& table;
  GradientRule rule;
  Group group;

  /// A null row gives zero.
  TBE_DETAIL_DEVICE Floats<in_flight> operator()(const emb_t* const (&rows)[in_flight], const grad_t* gradient) const {
    Floats<in_flight> dots{};
    for (int column = group.lane * chunk; column < table.dim; column += group.lanes * chunk) {
      const auto upstream = Chunk<grad_t, chunk>::load(gradient + column, table.dim - column).floats();
      Chunk<emb_t, chunk> values[in_flight];
      unrolled<in_flight>([&](int i) {
        if (rows[i] != nullptr) values[i] = Chunk<emb_t, chunk>::load(rows[i] + column, table.dim - column);
      });
      unrolled<in_flight>([&](int i) {
        if (rows[i] == nullptr) return;
        const Floats<chunk> row = values[i].floats();
        unrolled<chunk>([&](int k) { dots[i] = fmaf(rule(upstream[k]), row[k], dots[i]); });
      });
    }
    unrolled<in_flight>([&](int i) { dots[i] = group.sum(dots[i]); });
    return dots;
  }
};

template <int in_flight, class index_t, class emb_t, class grad_t, class Pooling>
TBE_DETAIL_KERNEL void dot_rows(const TBE_DETAIL_IN_PLACE WeightGradientCall<index_t, emb_t, grad_t, Pooling> call) {
  using Dots = RowDots<in_flight, emb_t, grad_t>;
  const Lookup<index_t>& lookup = call.lookup;
  Findings findings;
  const int feature = grid_feature();
  if (feature == 0) {
    const Range used = lookup.used_positions();
    for_each_thread(used.begin, [&](std::int64_t position) { call.output[position] = 0; });
    for_each_thread(lookup.id_count - used.end, [&](std::int64_t spare) { call.output[used.end + spare] = 0; });
  }

  if (feature < lookup.bags.features) {
    const TableInfo table = lookup.tables.table_of(feature);
    const Group group(divide_up(table.dim, Dots::chunk));
    const Dots dots_of{table, GradientRule::of(lookup.tables.step), group};
    const FeaturePolicy<Pooling> policy(lookup.tables, feature);
    const bool wanted = !policy.selects() && (call.wanted == nullptr || call.wanted[feature] != 0);
    const Range bags = lookup.bags.of(feature);
    for (std::int64_t bag = bags.begin + warp_index() * group.per_warp + group.index; bag < bags.end;
         bag += warp_count() * group.per_warp) {
      const Range positions = findings.positions_of(lookup, static_cast<std::int32_t>(bag));
      const float scale = bag_scale(policy, table.resolver.ids, lookup.ids, positions);
      const grad_t* gradient = call.gradient + lookup.bags.element_of(static_cast<std::int32_t>(bag), feature,
                                                                      lookup.tables.features[feature].columns);
      for (std::int64_t first = positions.begin; first < positions.end; first += in_flight) {
        const emb_t* rows[in_flight];
        unrolled<in_flight>([&](int i) {
          const Resolved id =
              table.resolver.ids.resolve(first + i < positions.end ? lookup.ids[first + i] : index_t{no_row});
          const std::byte* row = id.present ? table.row(id.row) : nullptr;
          if (TBE_DETAIL_UNLIKELY(id.bad))
            row = lookup.backing.row_at(lookup.tables.features[feature].table, first + i, findings);
          rows[i] = wanted ? reinterpret_cast<const emb_t*>(row) : nullptr;
        });
        const auto dots = dots_of(rows, gradient);
        unrolled<in_flight>([&](int i) {
          if (group.lane == 0 && first + i < positions.end) call.output[first + i] = scale * dots[i];
        });
      }
    }
  }
  report(findings, lookup, nullptr);
}

template <class index_t, class emb_t, class grad_t, class Pooling, class Tuning>
Status run(const Layout& layout, const WeightGradientCall<index_t, emb_t, grad_t, Pooling>& call,
           const Queue<Tuning>& queue) {
  using Own = typename Tuning::WeightGradient;
  const Queue<Tuning> own = queue.with(Own{});
  const dim3 grid = bag_grid(layout, call.lookup.bags, call.gradient_elements, {widest_chunk<emb_t>}, own);
  return own.launch(dot_rows<Own::rows_in_flight, index_t, emb_t, grad_t, Pooling>, grid, call);
}

TBE_CUDA_NAMESPACE_END
