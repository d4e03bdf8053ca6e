// How kernels see a batch.
#pragma once

#include "../../policies/detail/pooling_traits.hpp"
#include "findings.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The policy of one feature. It is empty unless the pooling is a PerFeature, so other kernels carry nothing for it.
template <class Pooling>
struct FeaturePolicy {
  FeaturePolicy() = default;
  TBE_HOST_DEVICE FeaturePolicy(const TableList& /*tables*/, int /*feature*/) {}

  TBE_HOST_DEVICE static constexpr bool is_max() { return has_max<Pooling>; }
  TBE_HOST_DEVICE static constexpr bool is_padded() { return false; }
  TBE_HOST_DEVICE static constexpr bool selects() { return is_max(); }
  TBE_HOST_DEVICE static constexpr bool has_factor() { return scales<Pooling>; }

  TBE_HOST_DEVICE static float scale([[maybe_unused]] int length) {
    if constexpr (scales<Pooling>) {
      return length > 0 ? Pooling::scale(length) : 0.0F;
    } else {
      return 1.0F;
    }
  }
};

template <class First, class... Others>
struct FeaturePolicy<PerFeature<First, Others...>> {
  using Pooling = PerFeature<First, Others...>;

  PoolingKind kind = default_kind;

  FeaturePolicy() = default;
  TBE_HOST_DEVICE FeaturePolicy(const TableList& tables, int feature) : kind(tables.poolings[feature]) {
    if (kind == default_kind) kind = kind_of<First, Pooling>;
  }

  TBE_HOST_DEVICE bool is_max() const { return has_max<Pooling> && kind == max_kind; }
  TBE_HOST_DEVICE bool is_padded() const { return pads<Pooling> && kind == sequence_kind; }
  TBE_HOST_DEVICE bool selects() const { return is_max() || is_padded(); }
  TBE_HOST_DEVICE bool has_factor() const { return (scaled_by<First>() || ... || scaled_by<Others>()); }

  TBE_HOST_DEVICE float scale(int length) const {
    float factor = scaled_by<First>() ? FeaturePolicy<First>::scale(length) : 1.0F;
    ((factor = scaled_by<Others>() ? FeaturePolicy<Others>::scale(length) : factor), ...);
    return factor;
  }

 private:
  template <class Policy>
  TBE_HOST_DEVICE bool scaled_by() const {
    return scales<Policy> && kind == kind_of<Policy, Pooling>;
  }
};

/// The factor of the bag that holds these positions of `ids`.
template <class Pooling, class index_t>
TBE_HOST_DEVICE float bag_scale(FeaturePolicy<Pooling> policy, const PlainResolver& resolver, const index_t* ids,
                                Range positions) {
  auto length = static_cast<int>(positions.size());
  if (policy.has_factor() && resolver.has_padding()) {
#ifdef __CUDA_ARCH__
#pragma unroll 1  // A rare case, which must not cost the lookup registers.
#endif
    for (std::int64_t position = positions.begin; position < positions.end; ++position)
      length -= resolver.is_padding(ids[position]);
  }
  return policy.scale(length);
}

/// Where the output of any bag starts.
TBE_HOST_DEVICE std::int64_t element_of(const Bags& bags, const TableList& tables, std::int32_t bag) {
  const int feature = bags.feature_of(bag);
  return bags.element_of(bag, feature, tables.features[feature].columns);
}

/// The whole tables, and the caller's ids. A lookup that has only some of the rows, under other ids, calls the rest
/// bad. So it reaches two kinds of memory, and its usual path knows of one.
template <class index_t>
struct Backing {
  const TableInfo* tables;
  const index_t* ids;

  /// The row of an id that seemed bad, or null. If it is bad indeed it is noted, if `notes` is set.
  TBE_HOST_DEVICE const std::byte* row_at(int table, std::int64_t position, Findings& findings,
                                          bool notes = true) const {
    const Resolved id = tables[table].resolver.resolve(ids[position]);
    if (notes) findings.note(id, position);
    return id.present ? tables[table].row(id.row) : nullptr;
  }
};

/// A batch, and the tables that it names.
template <class index_t>
struct Lookup {
  TableList tables;
  Bags bags;
  const index_t* ids;
  std::int64_t id_count;
  Offsets offsets;
  const float* weights;
  Bounds bounds;
  Backing<index_t> backing{tables.tables, ids};

  /// The same lookup in the caches, which reaches the rows that have no slot through its `backing`.
  Lookup in_slots(const index_t* slots) const {
    Lookup lookup = *this;
    lookup.tables = tables.in_slots();
    lookup.ids = slots;
    return lookup;
  }

  /// Whether `positions`, as read from the offsets, is a possible bag or run of bags.
  TBE_HOST_DEVICE bool holds(Range positions) const {
    // As unsigned numbers, negative ones are too large.
    const auto end = static_cast<std::uint64_t>(positions.end);
    return static_cast<std::uint64_t>(positions.begin) <= end && end <= static_cast<std::uint64_t>(id_count);
  }

  /// The positions from the first bag's start to the last bag's end; none if those two offsets are bad.
  TBE_HOST_DEVICE Range used_positions() const {
    const Range used = bags.count == 0 ? Range{} : positions_of({0, bags.count});
    return holds(used) ? used : Range{};
  }

  TBE_HOST_DEVICE bool in_bags(std::int64_t position) const {
    const Range used = used_positions();
    return position >= used.begin && position < used.end;
  }

  /// The bag that holds a position within the bags. With bad offsets it is still some bag.
  TBE_HOST_DEVICE std::int32_t bag_of(std::int64_t position) const {
    return first_where(0, bags.count - 1, [&](std::int32_t bag) { return offsets[bag + 1] > position; });
  }

  /// The step is left at 0.
  TBE_HOST_DEVICE Fault offsets_fault(std::int64_t bag) const {
    const int feature = bags.feature_of(bag);
    return {Code::bad_offsets, feature,  bag, offsets[bag],
            offsets[bag + 1],  id_count, 0,   tables.features[feature].table};
  }

  TBE_HOST_DEVICE Fault id_fault(std::int64_t position) const {
    const std::int32_t bag = bag_of(position);
    const int feature = bags.feature_of(bag);
    const Resolver& resolver = backing.tables[tables.features[feature].table].resolver;
    const std::int64_t id = backing.ids[position];
    // An id within its table is bad for where a remapping sends it, or was read under another table by bad offsets.
    const bool remapped = !resolver.remapping.empty() && resolver.ids.resolve(id).present;
    return {Code::bad_id,
            feature,
            bag,
            position,
            remapped ? resolver.remapping[id] : id,
            remapped ? resolver.stored_rows : resolver.ids.rows,
            0,
            tables.features[feature].table};
  }

  TBE_HOST_DEVICE Range positions_of(Range bag_range) const { return values_at(offsets, bag_range); }
};

/// The most ids in a bag of a sequence feature.
TBE_HOST_DEVICE std::int32_t max_length_of(const TableList& tables, int feature) {
  return tables.features[feature].columns.count / tables.table_of(feature).dim;
}

/// The fault of a sequence feature's bag that is too long, if it is. Bad offsets are another's to report.
template <class index_t>
TBE_HOST_DEVICE Fault length_fault(const Lookup<index_t>& lookup, int feature, std::int64_t bag,
                                   std::int32_t max_length) {
  const Range positions = lookup.positions_of({bag, bag + 1});
  if (TBE_DETAIL_LIKELY(!lookup.holds(positions) || positions.size() <= max_length)) return {};
  return {Code::bad_length, feature,    bag, positions.begin,
          positions.size(), max_length, 0,   lookup.tables.features[feature].table};
}

TBE_DETAIL_NAMESPACE_END
