// The first stage: checks the sizes and pointers of a batch or of a list of rows, once, and drops its types.
#pragma once

#include "../../core/cache.hpp"
#include "../../core/plan.hpp"
#include "../../core/row_update.hpp"
#include "../index/calls.hpp"
#include "variable_batch.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A Batch and its `Pooling`, as data.
struct AnyBatch {
  PoolingList poolings;
  IntegerSpan ids;
  Offsets offsets;
  Span<const float> weights;
  Span<const std::int32_t> weights_require_grad;
  BatchSizes sizes;
  const BagMap* map;
  Bounds bounds;
};

template <class Pooling, class index_t>
AnyBatch any_batch(const Batch<index_t>& batch, Bounds usual = Bounds::fail) {
  return {list_of<Pooling>(),         integers_in(batch.indices), batch.offsets, batch.weights,
          batch.weights_require_grad, batch.batch_sizes,          batch.map,     batch.bounds.value_or(usual)};
}

/// A batch that has been checked. Every later stage takes this, and some fill in more of it.
struct ResolvedBatch {
  Geometry geometry;
  Capacity capacity;
  Offsets offsets;
  const float* weights = nullptr;
  Span<const std::int32_t> weights_require_grad;
  Bounds bounds = Bounds::fail;
  PoolingKind first_kind = default_kind;
  PoolingSummary poolings;
  bool scales = false;  // The pooling of some feature has a factor.

  IntegerSpan ids;                   // As given.
  IntegerSpan rows;                  // What lookups read. They are the ids themselves, in a layout without keys.
  const void* slots = nullptr;       // Null without caches.
  const TableInfo* moved = nullptr;  // Optional, from an overlay: the tables in which the rows are.

  /// For a sparse gradient of keys: numbers that the plan groups by, in place of the rows, and tables that have as
  /// many.
  const void* numbers = nullptr;
  const TableList* numbered = nullptr;
  const struct CopyArrays* copy = nullptr;  // A copy of it that its plan is still to make.

  /// `values` are the ids or the rows.
  KeySource source(const TableList& tables, const IntegerSpan& values) const {
    return {{tables, geometry.bags, nullptr, capacity.indices, offsets, nullptr, bounds, {}},
            values,
            nullptr,
            first_kind,
            poolings.longest != 0};
  }

  template <class index_t>
  Lookup<index_t> lookup(const TableList& tables, const void* values) const {
    return {tables, geometry.bags, static_cast<const index_t*>(values), capacity.indices, offsets, weights, bounds};
  }

  /// The lookup that reads the rows, through the caches if there are any.
  template <class index_t>
  Lookup<index_t> reading(const TableList& tables) const {
    Lookup<index_t> whole = lookup<index_t>(tables, rows.data());
    if (moved != nullptr) {
      whole.tables.tables = moved;
      whole.backing.ids = static_cast<const index_t*>(ids.data());
    }
    return slots == nullptr ? whole : whole.in_slots(static_cast<const index_t*>(slots));
  }
};

/// A RowIds without its type.
struct AnyRowIds {
  Span<const std::int32_t> tables;
  IntegerSpan rows;

  template <class index_t>
  AnyRowIds(const RowIds<index_t>& ids) : tables(ids.tables), rows(integers_in(ids.rows)) {}

  KeySource source(const TableList& list) const { return KeySource::of(list, tables.data(), rows); }
};

TBE_DETAIL_OUT_OF_LINE inline Status check_layout(const Layout& layout, const PoolingList& poolings) {
  TBE_DETAIL_TRY(layout.status());
  for (const LayoutBody::Use& use : body_of(layout).uses)
    if (poolings.find(use.kind) == nullptr)
      return invalid("the layout gives feature {} a pooling that is not among these types", use.feature);
  if (poolings.pools || layout.min_dim() == layout.max_dim()) return {};
  return invalid("Sequence needs one dim for all tables, but they have from {} to {}", layout.min_dim(),
                 layout.max_dim());
}

/// Checks what Max and sequences ask of a batch with this many samples and indices.
inline Status check_selections(const PoolingSummary& summary, const BatchLimits& sizes) {
  if (summary.lacks_length >= 0) return no_length(summary.lacks_length);
  if (summary.longest == 0 && summary.max_pooled_dim == 0) return {};
  // A backward pass numbers the rows of the gradient, and under Max each index has one too.
  const std::int64_t for_max = summary.max_pooled_dim == 0 ? 0 : sizes.indices;
  return check_count("rows of the gradient", sizes.batch_size * summary.outputs + for_max, limits::indices);
}

inline Status check_takes_weights(const PoolingSummary& summary, const PoolingList& poolings) {
  if (summary.refuses_weights < 0) return {};
  return invalid(poolings.is_per_feature ? "feature {} is pooled by Max, which takes no per-sample weights: set "
                                           "Max::ignore_weights if they are for other features"
                                         : "feature {} is pooled by Max, which takes no per-sample weights",
                 summary.refuses_weights);
}

inline Status measure_fixed(const Layout& layout, std::int64_t bags, Geometry& geometry) {
  const int features = layout.feature_count();
  const std::int32_t batch_size = features == 0 ? 0 : static_cast<std::int32_t>(bags) / features;
  if (std::int64_t{batch_size} * features != bags)
    return invalid("{} offsets make {} bags, which {} features cannot share equally", bags + 1, bags, features);
  geometry = {};
  geometry.bags.features = features;
  geometry.bags.batch_size = batch_size;
  geometry.bags.count = static_cast<std::int32_t>(bags);
  geometry.output = {batch_size, layout.total_dim()};
  geometry.own_elements = batch_size * layout.total_dim();
  return {};
}

namespace stages {

/// Checks every size of a batch, and works out its geometry.
TBE_DETAIL_OUT_OF_LINE inline Status measure(const Layout& layout, const AnyBatch& batch, ResolvedBatch& result) {
  const PoolingList& poolings = batch.poolings;
  TBE_DETAIL_TRY(check_layout(layout, poolings));
  if (batch.offsets.size() == 0) return invalid("there are no offsets: an empty batch still has one");
  const std::int64_t indices = size_of(batch.ids);
  const std::int64_t bags = size_of(batch.offsets) - 1;
  TBE_DETAIL_TRY(check_count("indices", indices, limits::indices));
  TBE_DETAIL_TRY(check_count("bags", bags, limits::bags));
  if (!batch.weights.empty() && size_of(batch.weights) != indices)
    return invalid("there are {} per-sample weights, but {} indices", batch.weights.size(), indices);

  Geometry& geometry = result.geometry;
  if (batch.map != nullptr) {
    const auto& map = Access::contents(*batch.map);
    if (map.layout != body_of(layout).shape)
      return invalid("the batch's map was not filled by ops::map_bags for this layout");
    geometry = map.geometry;
  } else {
    TBE_DETAIL_TRY(batch.sizes.given() ? measure_variable(layout, batch.sizes, geometry, {})
                                       : measure_fixed(layout, bags, geometry));
  }
  if (geometry.bags.count != bags)
    return invalid("the batch sizes add up to {} bags, but the offsets make {}", geometry.bags.count, bags);

  result.first_kind = poolings.first_kind();
  result.poolings = summary_of(layout, result.first_kind);
  TBE_DETAIL_TRY(check_selections(result.poolings, {indices, geometry.bags.batch_size}));
  if (!batch.weights.empty()) TBE_DETAIL_TRY(check_takes_weights(result.poolings, poolings));
  if (!poolings.pools) {
    if (geometry.shared) return invalid("Sequence has a row for each index, so it takes no block offsets");
    geometry.output = {indices, layout.max_dim()};
    geometry.own_elements = indices * layout.max_dim();
    geometry.variable = false;
  }

  result.scales = !names_poolings(layout) && poolings.policies[0].scales;
  for (const LayoutBody::Use& use : body_of(layout).uses) result.scales |= poolings.find(use.kind)->scales;
  result.capacity = {indices, bags, geometry.own_elements, result.poolings.max_pooled_dim};
  result.offsets = batch.offsets;
  result.weights = poolings.pools && !batch.weights.empty() ? batch.weights.data() : nullptr;
  result.weights_require_grad = batch.weights_require_grad;
  result.bounds = batch.bounds;
  result.ids = result.rows = batch.ids;
  return {};
}

/// The capacity that serves every batch up to a size.
TBE_DETAIL_OUT_OF_LINE inline Status measure(const Layout& layout, const PoolingList& poolings,
                                             const BatchLimits& largest, Capacity& capacity) {
  TBE_DETAIL_TRY(check_layout(layout, poolings));
  TBE_DETAIL_TRY(check_count("indices", largest.indices, limits::indices));
  TBE_DETAIL_TRY(check_count("samples", largest.batch_size, limits::bags));
  TBE_DETAIL_TRY(check_count("blocks (features times ranks)", std::int64_t{layout.feature_count()} * largest.ranks,
                             limits::blocks));
  const std::int64_t bags = largest.batch_size * layout.feature_count();
  TBE_DETAIL_TRY(check_count("bags", bags, limits::bags));
  const PoolingSummary summary = summary_of(layout, poolings.first_kind());
  TBE_DETAIL_TRY(check_selections(summary, largest));
  const auto elements = poolings.pools ? largest.batch_size * layout.total_dim() : largest.indices * layout.max_dim();
  capacity = {largest.indices, bags, elements, summary.max_pooled_dim};
  return {};
}

/// Checks a batch that a device is about to read.
template <class Device>
Status check(const BoundTables& tables, const AnyBatch& batch, ResolvedBatch& result) {
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(measure(tables.layout, batch, result));
  if (batch.map == nullptr && batch.sizes.given())
    return invalid("ops take a variable batch through Batch::map: fill one with ops::map_bags");
  if (missing<Device>(batch.ids)) return invalid("the indices are a null pointer");
  if (missing<Device>(batch.offsets)) return invalid("the offsets are a null pointer");
  return missing<Device>(batch.weights) ? invalid("the per-sample weights are a null pointer") : Status{};
}

template <class Device>
Status check(const BoundTables& tables, const AnyRowIds& ids) {
  TBE_DETAIL_TRY(tables.check());
  TBE_DETAIL_TRY(check_count("rows in one call", size_of(ids.rows), limits::row_ids));
  if (ids.tables.size() != ids.rows.size())
    return invalid("the row ids have {} tables, but {} rows", ids.tables.size(), ids.rows.size());
  return missing<Device>(ids.tables) || missing<Device>(ids.rows) ? invalid("the row ids are a null pointer")
                                                                  : Status{};
}

}  // namespace stages

/// Checks a batch of which only the ids are wanted.
template <class Device>
Status source_of(const BoundTables& tables, const AnyBatch& batch, KeySource& source) {
  ResolvedBatch checked;
  TBE_DETAIL_TRY(stages::check<Device>(tables, batch, checked));
  source = checked.source(tables.list, checked.ids);
  return {};
}

TBE_DETAIL_NAMESPACE_END
