// Checks the sizes of a batch, and works out the shape of its output.
#pragma once

#include <cstdint>

#include "../../core/bag_map.hpp"
#include "../../core/batch.hpp"
#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../core/limits.hpp"
#include "../pooling/layouts.hpp"
#include "variable_batch.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Pooling>
Status check_layout(const Layout& layout) {
  require_pooling<Pooling>();
  TBE_DETAIL_TRY(layout.status());
  TBE_DETAIL_TRY(check_kinds(layout, Listed<Pooling>{}, pools<Pooling>));
  if (pools<Pooling> || layout.min_dim() == layout.max_dim()) return {};
  return invalid("Sequence needs one dim for all tables, but they have from {} to {}", layout.min_dim(),
                 layout.max_dim());
}

inline Status measure_fixed(const Layout& layout, std::int64_t bags, Geometry& geometry) {
  const int features = layout.feature_count();
  const std::int32_t batch_size = features == 0 ? 0 : static_cast<std::int32_t>(bags) / features;
  if (std::int64_t{batch_size} * features != bags) {
    return invalid("{} offsets make {} bags, which {} features cannot share equally", bags + 1, bags, features);
  }
  geometry = {};
  geometry.bags.features = features;
  geometry.bags.batch_size = batch_size;
  geometry.bags.count = static_cast<std::int32_t>(bags);
  geometry.output = {batch_size, layout.total_dim()};
  geometry.own_elements = batch_size * layout.total_dim();
  return {};
}

/// Checks every size of a batch, and works out its geometry. `order` is optional scratch, for sorting its blocks.
template <class Pooling, class index_t>
Status measure(const Layout& layout, const Batch<index_t>& batch, Geometry& geometry, Span<std::int32_t> order = {}) {
  TBE_DETAIL_TRY(check_layout<Pooling>(layout));
  if (batch.offsets.size() == 0) return invalid("there are no offsets: an empty batch still has one");
  const std::int64_t indices = size_of(batch.indices);
  const std::int64_t bags = size_of(batch.offsets) - 1;
  TBE_DETAIL_TRY(check_count("indices", indices, limits::indices));
  TBE_DETAIL_TRY(check_count("bags", bags, limits::bags));
  if (!batch.weights.empty() && size_of(batch.weights) != indices) {
    return invalid("there are {} per-sample weights, but {} indices", batch.weights.size(), indices);
  }

  if (batch.map != nullptr) {
    const auto& map = Access::contents(*batch.map);
    if (map.layout != layout.fingerprint())
      return invalid("the batch's map was not filled by ops::map_bags for this layout");
    geometry = map.geometry;
  } else if (batch.batch_sizes.given()) {
    TBE_DETAIL_TRY(measure_variable(layout, batch.batch_sizes, geometry, order));
  } else {
    TBE_DETAIL_TRY(measure_fixed(layout, bags, geometry));
  }
  if (geometry.bags.count != bags)
    return invalid("the batch sizes add up to {} bags, but the offsets make {}", geometry.bags.count, bags);

  if constexpr (selects<Pooling>) {
    TBE_DETAIL_TRY(check_selections<Pooling>(layout, {indices, geometry.bags.batch_size}));
    if (!batch.weights.empty()) TBE_DETAIL_TRY(check_takes_weights<Pooling>(layout));
  } else if constexpr (!pools<Pooling>) {
    if (geometry.shared) return invalid("Sequence has a row for each index, so it takes no block offsets");
    geometry.output = {indices, layout.max_dim()};
    geometry.own_elements = indices * layout.max_dim();
    geometry.variable = false;
  }
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
