// The lookups that select among a bag's rows instead of adding them up: Max, and sequences of a fixed length. Each is
// one launch, in which the blocks of other features leave at once.
#pragma once

#include "feature_lookup.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A lane's columns of the maximum of a bag, and the first position that holds each.
template <int size>
struct Maxima {
  Floats<size> values{};
  unsigned positions[size]{};
  bool found = false;

  TBE_DETAIL_DEVICE void raise(const Floats<size>& row, unsigned position) {
    unrolled<size>([&](int i) {
      if (found && !(row[i] > values[i])) return;
      values[i] = row[i];
      positions[i] = position;
    });
    found = true;
  }
};

/// One thread's view of a feature's rows. The lanes of a group share a row, and never wait for each other.
template <class index_t, class emb_t>
struct FeatureRows {
  static constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  using Element = std::conditional_t<quantized, float, emb_t>;
  static constexpr int chunk = widest_chunk<Element>;
  using Loaded = Chunk<Element, chunk>;

  const Lookup<index_t>& lookup;
  int feature;
  Findings& findings;
  TableInfo table = lookup.tables.table_of(feature);
  Group group{static_cast<unsigned>(divide_up(table.dim, chunk))};

  /// Calls `body(item, column)` for this lane's chunks of `count` rows of output, which the grid's groups share.
  template <class Body>
  TBE_DETAIL_DEVICE void for_each_chunk(std::int64_t count, Body body) const {
    for (std::int64_t item = std::int64_t{warp_index()} * group.per_warp + group.index; item < count;
         item += std::int64_t{warp_count()} * group.per_warp)
      for (int column = group.lane * chunk; column < table.dim; column += group.lanes * chunk)
        body(static_cast<std::int32_t>(item), column);
  }

  TBE_DETAIL_DEVICE std::int64_t element_of(std::int32_t bag) const {
    return lookup.bags.element_of(bag, feature, lookup.tables.features[feature].columns);
  }

  /// Null if the id at `position` names no row. A bad id is noted once, by the lane that has the first column.
  TBE_DETAIL_DEVICE const std::byte* row_at(std::int64_t position, bool exists, int column) const {
    const Resolved plain = table.resolver.ids.resolve(exists ? lookup.ids[position] : index_t{no_row});
    const Resolved id = quantized ? table.resolver.remap(plain) : plain;
    if (TBE_DETAIL_LIKELY(!id.bad)) return id.present ? table.row(id.row) : nullptr;
    return lookup.backing.row_at(lookup.tables.features[feature].table, position, findings, column == 0);
  }

  /// Zeros for a null row.
  TBE_DETAIL_DEVICE Loaded load(const std::byte* row, int column) const {
    if (row == nullptr) return {};
    if constexpr (quantized) {
      return decode_chunk<chunk>(table.encoding(), row, column);
    } else {
      return Loaded::load(reinterpret_cast<const emb_t*>(row) + column, table.dim - column);
    }
  }

  template <int in_flight>
  TBE_DETAIL_DEVICE Maxima<chunk> maxima(Range positions, int column) const {
    Maxima<chunk> largest;
#pragma unroll 1
    for (std::int64_t first = positions.begin; first < positions.end; first += in_flight) {
      const std::byte* rows[in_flight];
      Loaded loaded[in_flight];
      unrolled<in_flight>([&](int i) { rows[i] = row_at(first + i, first + i < positions.end, column); });
      unrolled<in_flight>([&](int i) { loaded[i] = load(rows[i], column); });
      unrolled<in_flight>([&](int i) {
        if (rows[i] != nullptr) largest.raise(loaded[i].floats(), static_cast<unsigned>(first + i));
      });
    }
    return largest;
  }

  template <class T>
  TBE_DETAIL_DEVICE void store(const Floats<chunk>& values, T* row, int column) const {
    Chunk<T, chunk>::nearest(values).store(row + column, table.dim - column);
  }
};

template <int in_flight, class index_t, class emb_t, class out_t, class Pooling>
TBE_DETAIL_KERNEL void max_bags(const TBE_DETAIL_IN_PLACE calls::Forward<index_t, emb_t, out_t, Pooling> call) {
  const Lookup<index_t>& lookup = call.lookup;
  const int feature = grid_feature();
  if (feature >= lookup.bags.features || !FeaturePolicy<Pooling>(lookup.tables, feature).is_max()) return;
  Findings findings;
  const FeatureRows<index_t, emb_t> rows{lookup, feature, findings};
  const Range bags = lookup.bags.of(feature);
  rows.for_each_chunk(bags.size(), [&](std::int32_t sample, int column) {
    const auto bag = static_cast<std::int32_t>(bags.begin + sample);
    const auto largest = rows.template maxima<in_flight>(findings.positions_of(lookup, bag), column);
    rows.store(largest.values, call.output + rows.element_of(bag), column);
  });
  report(findings, lookup, &lookup.tables.faults->skipped.forward);
}

/// A group of lanes takes one place of one bag, and writes its row or zeros.
template <class index_t, class emb_t, class out_t, class Pooling>
TBE_DETAIL_KERNEL void pad_bags(const TBE_DETAIL_IN_PLACE calls::Forward<index_t, emb_t, out_t, Pooling> call) {
  const Lookup<index_t>& lookup = call.lookup;
  const int feature = grid_feature();
  if (feature >= lookup.bags.features || !FeaturePolicy<Pooling>(lookup.tables, feature).is_padded()) return;
  Findings findings;
  const FeatureRows<index_t, emb_t> rows{lookup, feature, findings};
  const Range bags = lookup.bags.of(feature);
  const std::int32_t max_length = max_length_of(lookup.tables, feature);
  rows.for_each_chunk(bags.size() * max_length, [&](std::int32_t item, int column) {
    const auto bag = static_cast<std::int32_t>(bags.begin + item / max_length);
    const std::int32_t place = item % max_length;
    const Range positions = findings.positions_of(lookup, bag);
    if (TBE_DETAIL_UNLIKELY(positions.size() > max_length) && place == 0 && column == 0)
      refuse(length_fault(lookup, feature, bag, max_length), lookup.tables);
    const std::byte* row = rows.row_at(positions.begin + place, place < positions.size(), column);
    rows.store(rows.load(row, column).floats(), call.output + rows.element_of(bag) + place * rows.table.dim, column);
  });
  report(findings, lookup, &lookup.tables.faults->skipped.forward);
}

template <class emb_t, class Tuning>
inline constexpr int max_rows_in_flight =
    std::is_same_v<emb_t, Quantized> ? Tuning::MaxLookup::quantized_rows_in_flight : Tuning::MaxLookup::rows_in_flight;

/// Looks up the features of a call that do not add up their rows.
template <class index_t, class emb_t, class out_t, class Pooling, class Tuning>
Status select_rows(const Layout& layout, const calls::Forward<index_t, emb_t, out_t, Pooling>& call,
                   const Queue<Tuning>& queue) {
  const PoolingSummary summary = summary_of(layout, list_of<Pooling>().first_kind());
  const GroupLoad load{FeatureRows<index_t, emb_t>::chunk};
  if constexpr (has_max<Pooling>) {
    const Queue<Tuning> own = queue.with(typename Tuning::MaxLookup{});
    const dim3 grid = bag_grid(layout, call.lookup.bags, call.output_elements, load, own);
    if (summary.max_pooled_dim != 0)
      TBE_DETAIL_TRY(own.launch(max_bags<max_rows_in_flight<emb_t, Tuning>>, grid, call));
  }
  if constexpr (pads<Pooling>) {
    const Queue<Tuning> own = queue.with(typename Tuning::SequenceLookup{});
    Bags places = call.lookup.bags;
    places.batch_size *= summary.longest;
    if (summary.longest != 0)
      TBE_DETAIL_TRY(own.launch(pad_bags, bag_grid(layout, places, call.output_elements, load, own), call));
  }
  return {};
}

TBE_CUDA_NAMESPACE_END
