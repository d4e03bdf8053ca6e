// The shape of a batch's output, its map and the size of its workspace. Nothing here reads ids or offsets.
#pragma once

#include "../detail/stages/plan.hpp"
#include "../policies/detail/optimizer_traits.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Works out the shape of a batch's output, and so of its gradient: `[samples, total dim]` for a fixed batch, one flat
/// row for a variable one, and `[indices, dim]` under Sequence. With block offsets it is the least that the shared
/// buffer must hold. It reads only the batch's sizes, so a variable one may have either its `batch_sizes` or its `map`.
/// @return An error if the batch's sizes do not fit each other or the layout, or are past a limit.
template <class Pooling, class index_t>
Status output_shape(const Layout& layout, const Batch<index_t>& batch, Shape& shape) {
  detail::ResolvedBatch measured;
  TBE_DETAIL_TRY(detail::stages::measure(layout, detail::any_batch<Pooling>(batch), measured));
  shape = measured.geometry.output;
  return {};
}

/// Works out the least capacity that serves one batch, for `plan_bytes` and `scratch_bytes`. It reads only its sizes.
/// @return An error if the batch's sizes do not fit each other or the layout, or are past a limit.
template <class Pooling, class index_t>
Status capacity_of(const Layout& layout, const Batch<index_t>& batch, Capacity& capacity) {
  detail::ResolvedBatch measured;
  TBE_DETAIL_TRY(detail::stages::measure(layout, detail::any_batch<Pooling>(batch), measured));
  capacity = measured.capacity;
  return {};
}

/// Works out a capacity that serves every batch with at most the indices, samples and ranks of `largest`.
/// @return An error if the layout is wrong, or a size is negative or past a limit.
template <class Pooling>
Status capacity_of(const Layout& layout, const BatchLimits& largest, Capacity& capacity) {
  return detail::stages::measure(layout, detail::list_of<Pooling>(), largest, capacity);
}

/// The bytes that a layout's tables of `emb_t` and the state of `optimizer` take, with no padding between rows or
/// arrays. A table for which a PerTable list has no entry counts no state.
template <class emb_t, class Optimizer>
std::size_t table_bytes(const Layout& layout, const Optimizer& optimizer) {
  std::size_t bytes = static_cast<std::size_t>(layout.weights_before(layout.table_count())) * sizeof(emb_t);
  int with_state = layout.table_count();
  if constexpr (detail::is_per_table<Optimizer>) with_state = detail::min(with_state, optimizer.size());
  for (int index = 0; index < with_state; ++index) {
    const Table& table = layout.table(index);
    for (const StateSlot& slot : detail::slots_of(optimizer, index))
      bytes += static_cast<std::size_t>(slot.per_weight ? table.rows * table.dim : table.rows) * sizeof(float);
  }
  return bytes;
}

/// The bytes of storage that one Plan needs on this device, for any batch within `capacity`.
template <class Device>
std::size_t plan_bytes(const Layout& layout, const Capacity& capacity, const Device& device) {
  return device.plan_bytes(layout, capacity) + detail::max_batch_bytes(capacity);
}

/// The bytes of scratch that `plan`, `backward` and `sparse_backward` need on this device, for any batch within
/// `capacity`. Nothing in a scratch outlives a call, so calls that run in order can share one.
template <class Device>
std::size_t scratch_bytes(const Layout& layout, const Capacity& capacity, const Device& device) {
  return device.scratch_bytes(layout, capacity);
}

/// The bytes of device memory that a BagMap needs, for variable batches from up to this many ranks.
inline std::size_t map_bytes(const Layout& layout, int ranks) { return detail::map_bytes(layout, ranks); }

/// Checks the sizes of a variable batch, and writes them to the device in the form that `Batch::map` takes.
/// @param sizes The sizes, in host memory. They are read before the call returns.
/// @param map Receives them. Its storage holds at least `map_bytes`.
/// @return An error if the sizes or the block offsets are negative, too many or too few, if blocks overlap, or if the
///   storage is too small.
template <class Device>
Status map_bags(const Layout& layout, const BatchSizes& sizes, BagMap& map, const Device& device) {
  return detail::fill_map(layout, sizes, map, device);
}

}  // namespace ops
TBE_NAMESPACE_END
