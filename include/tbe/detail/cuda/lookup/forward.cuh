// The launches of a lookup, the lookup without pooling, and the gradient of the per-sample weights.
#pragma once

#include <new>

#include "../../kernels/step.hpp"
#include "pool_bags.cuh"
#include "select_rows.cuh"
#include "short_bags.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class index_t, class emb_t, class out_t>
struct SequenceCall : calls::Forward<index_t, emb_t, out_t, Sequence> {
  int dim;
};

/// The row that a position names, and its table. The address is 0 if it names none.
struct FoundRow {
  std::uintptr_t address = 0;
  int table = 0;
};

template <class index_t>
TBE_DETAIL_DEVICE FoundRow row_at(const Lookup<index_t>& lookup, std::int64_t position, Findings& findings) {
  if (!lookup.in_bags(position)) return {};
  const int feature = first_where(0, lookup.bags.features - 1,
                                  [&](int f) { return lookup.offsets[lookup.bags.first_of(f + 1)] > position; });
  const TableInfo& table = lookup.tables.table_of(feature);
  const Resolved id = table.resolver.resolve(lookup.ids[position]);
  const int number = lookup.tables.features[feature].table;
  const std::byte* row = id.present ? table.row(id.row) : nullptr;
  if (TBE_DETAIL_UNLIKELY(id.bad)) row = lookup.backing.row_at(number, position, findings);
  return {address_bits(row), number};
}

/// Each lane of a warp finds the row of one position. The warp then copies the 32 rows as one list of chunks, so that
/// every lane is busy whatever the width.
template <int in_flight, class index_t, class emb_t, class out_t>
TBE_DETAIL_KERNEL void copy_rows(const TBE_DETAIL_IN_PLACE SequenceCall<index_t, emb_t, out_t> call) {
  constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  using Loaded = std::conditional_t<quantized, float, emb_t>;
  constexpr int chunk = widest_chunk<Loaded>;
  const Lookup<index_t>& lookup = call.lookup;
  Findings findings;
  for_each_thread(lookup.bags.count, [&](std::int32_t bag) { findings.positions_of(lookup, bag); });

  const int per_row = divide_up(call.dim, chunk);
  for (std::int64_t first = warp_index() * warp_size; first < lookup.id_count; first += thread_count()) {
    const FoundRow own = row_at(lookup, first + lane_index(), findings);
    const int chunks = static_cast<int>(min<std::int64_t>(warp_size, lookup.id_count - first)) * per_row;
    for (int done = 0; done < chunks; done += in_flight * warp_size) {
      Chunk<Loaded, chunk> values[in_flight]{};
      const auto for_each_chunk = [&](auto body) {
        unrolled<in_flight>([&](int i) {
          const int number = done + i * warp_size + lane_index();
          body(values[i], number < chunks, number / per_row, number % per_row * chunk);
        });
      };
      for_each_chunk([&](auto& value, bool exists, int row, int column) {
        const auto* from = reinterpret_cast<const std::byte*>(__shfl_sync(all_lanes, own.address, row % warp_size));
        if constexpr (quantized) {
          const auto encoding = lookup.tables.tables[__shfl_sync(all_lanes, own.table, row % warp_size)].encoding();
          if (exists && from != nullptr) value = decode_chunk<chunk>(encoding, from, column);
        } else if (exists && from != nullptr) {
          value = Chunk<emb_t, chunk>::load(reinterpret_cast<const emb_t*>(from) + column, call.dim - column);
        }
      });
      for_each_chunk([&](const auto& value, bool exists, int row, int column) {
        if (exists)
          Chunk<out_t, chunk>::nearest(value.floats())
              .store(call.output + (first + row) * lookup.bags.row_stride + column, call.dim - column);
      });
    }
  }
  report(findings, lookup, &lookup.tables.faults->skipped.forward);
}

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
  BagShare share{static_cast<unsigned>(bags.begin), static_cast<unsigned>(bags.end), gridDim.x * block_warps};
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
Status run(const Layout& layout, const calls::Forward<index_t, emb_t, out_t, Pooling>& call,
           const Queue<Tuning>& queue) {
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
    const SequenceCall<index_t, emb_t, out_t> job{call, layout.max_dim()};
    const auto threads = max<std::int64_t>(call.lookup.id_count, call.lookup.bags.count);
    return queue.with(Own{}).launch_threads(copy_rows<in_flight>, threads, job);
  }
}

/// The dot products of a bag's gradient with a few of a feature's rows. A null row gives zero.
template <int in_flight, class Rows, class grad_t>
TBE_DETAIL_DEVICE Floats<in_flight> dots_of(const Rows& on, const std::byte* const (&rows)[in_flight],
                                            const grad_t* gradient, GradientRule rule) {
  constexpr int chunk = Rows::chunk;
  Floats<in_flight> dots{};
  for (int column = on.group.lane * chunk; column < on.table.dim; column += on.group.lanes * chunk) {
    const auto upstream = Chunk<grad_t, chunk>::load(gradient + column, on.table.dim - column).floats();
    typename Rows::Loaded values[in_flight];
    unrolled<in_flight>([&](int i) {
      if (rows[i] != nullptr) values[i] = on.load(rows[i], column);
    });
    unrolled<in_flight>([&](int i) {
      if (rows[i] == nullptr) return;
      const Floats<chunk> row = values[i].floats();
      unrolled<chunk>([&](int k) { dots[i] = fmaf(rule(upstream[k]), row[k], dots[i]); });
    });
  }
  unrolled<in_flight>([&](int i) { dots[i] = on.group.sum(dots[i]); });
  return dots;
}

template <int in_flight, class index_t, class emb_t, class grad_t, class Pooling>
TBE_DETAIL_KERNEL void dot_rows(const TBE_DETAIL_IN_PLACE WeightGradientCall<index_t, emb_t, grad_t, Pooling> call) {
  const Lookup<index_t>& lookup = call.lookup;
  Findings findings;
  const int feature = grid_feature();
  if (feature == 0) {
    const Range used = lookup.used_positions();
    for_each_thread(used.begin, [&](std::int64_t position) { call.output[position] = 0; });
    for_each_thread(lookup.id_count - used.end, [&](std::int64_t spare) { call.output[used.end + spare] = 0; });
  }

  if (feature < lookup.bags.features) {
    const FeatureRows<index_t, emb_t> on{lookup, feature, findings};
    const Group& group = on.group;
    const GradientRule rule = GradientRule::of(lookup.tables.step);
    const FeaturePolicy<Pooling> policy(lookup.tables, feature);
    const bool wanted = !policy.selects() && (call.wanted == nullptr || call.wanted[feature] != 0);
    const Range bags = lookup.bags.of(feature);
    for (std::int64_t bag = bags.begin + warp_index() * group.per_warp + group.index; bag < bags.end;
         bag += warp_count() * group.per_warp) {
      const Range positions = findings.positions_of(lookup, static_cast<std::int32_t>(bag));
      const float scale = bag_scale(policy, on.table.resolver.ids, lookup.ids, positions);
      const grad_t* gradient = call.gradient + on.element_of(static_cast<std::int32_t>(bag));
      for (std::int64_t first = positions.begin; first < positions.end; first += in_flight) {
        const std::byte* rows[in_flight];
        unrolled<in_flight>([&](int i) {
          const std::byte* row = on.row_at(first + i, first + i < positions.end, 0);
          rows[i] = wanted ? row : nullptr;
        });
        const auto dots = dots_of(on, rows, gradient, rule);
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
  return own.launch(dot_rows<Own::rows_in_flight>, grid, call);
}

TBE_CUDA_NAMESPACE_END
