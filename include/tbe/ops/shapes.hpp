// The shape of a batch's output and the size of its workspace. Nothing here reads ids or offsets.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/bag_map.hpp"
#include "../core/batch.hpp"
#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../core/limits.hpp"
#include "../core/plan.hpp"
#include "../detail/ops/measure.hpp"
#include "../detail/update/optimizer_traits.hpp"
#include "../policies/pooling.hpp"
#include "map_bags.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// `[batch size, total dim]` for a fixed batch, one flat row for a variable one, `[indices, dim]` under Sequence.
/// With block offsets it is the least that the shared buffer must hold. The gradient has the same shape.
template <class Pooling, class index_t>
Status output_shape(const Layout& layout, const Batch<index_t>& batch, Shape& shape) {
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::measure<Pooling>(layout, batch, geometry));
  shape = geometry.output;
  return {};
}

/// The least capacity that serves `batch`.
template <class Pooling, class index_t>
Status capacity_of(const Layout& layout, const Batch<index_t>& batch, Capacity& capacity) {
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::measure<Pooling>(layout, batch, geometry));
  capacity = {detail::size_of(batch.indices), geometry.bags.count, geometry.own_elements};
  return {};
}

/// A capacity that serves every batch within `largest`.
template <class Pooling>
Status capacity_of(const Layout& layout, const BatchLimits& largest, Capacity& capacity) {
  TBE_DETAIL_TRY(detail::check_layout<Pooling>(layout));
  TBE_DETAIL_TRY(detail::check_count("indices", largest.indices, limits::indices));
  TBE_DETAIL_TRY(detail::check_count("samples", largest.batch_size, limits::bags));
  TBE_DETAIL_TRY(detail::check_count("blocks (features times ranks)",
                                     std::int64_t{layout.feature_count()} * largest.ranks, limits::blocks));
  const std::int64_t bags = largest.batch_size * layout.feature_count();
  TBE_DETAIL_TRY(detail::check_count("bags", bags, limits::bags));
  capacity = {largest.indices, bags,
              detail::pools<Pooling> ? largest.batch_size * layout.total_dim() : largest.indices * layout.max_dim()};
  return {};
}

/// The tables and the state of `optimizer`, with dense rows and nothing between them.
template <class emb_t, class Optimizer>
std::size_t table_bytes(const Layout& layout, const Optimizer& optimizer) {
  const auto rows = static_cast<std::size_t>(layout.rows_before(layout.table_count()));
  const auto weights = static_cast<std::size_t>(layout.weights_before(layout.table_count()));
  std::size_t bytes = weights * sizeof(emb_t);
  for (const StateSlot& slot : detail::state_of(optimizer).slots)
    bytes += (slot.per_weight ? weights : rows) * sizeof(float);
  return bytes;
}

/// The storage of one Plan.
template <class Device>
std::size_t plan_bytes(const Layout& layout, const Capacity& capacity, const Device& device) {
  return device.plan_bytes(layout, capacity);
}

/// The scratch of `plan` or of `backward`. Nothing in it outlives a call, so calls that run in order can share it.
template <class Device>
std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity, const Device& device) {
  return device.scratch_bytes(layout, capacity);
}

}  // namespace ops
TBE_NAMESPACE_END
