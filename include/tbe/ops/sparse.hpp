// The gradient as a value: make one, then merge, clip, apply or densify several.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/config.hpp"
#include "../core/sparse_gradient.hpp"
#include "../detail/arena.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/sparse.hpp"
#include "backward.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// `backward` without the update: writes each distinct row's gradient, with the step record's scale and limit applied.
/// `result` needs an entry for each index, or for each row of all tables if that is less.
template <class emb_t, class Gradient, class Device>
Status sparse_backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient,
                       const SparseGradient& result, Span<std::byte> scratch, const Device& device) {
  const auto values = detail::values_of<Device>(gradient);
  detail::StoreCall<detail::ValueType<decltype(values)>> call{{}, {result, nullptr}};
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::reduction_of(tables, plan, values, call.reduction));
  TBE_DETAIL_TRY(detail::check_room<Device>(tables.layout(), result, plan.capacity().indices));
  call.reduction.scratch = scratch;
  const std::int32_t none = 0;
  return plan.capacity().bags == 0 ? device.upload(result.count, &none, sizeof none)
                                   : device.run(tables.layout(), call);
}

/// The scratch of the operations below, for gradients whose capacities add up to `entries`.
template <class Device>
std::size_t merge_bytes(const Layout& layout, std::int64_t entries, const Device& device) {
  return detail::bytes_for<detail::MergeScratch>(layout, entries, device) + detail::ClipCall::scratch_bytes;
}

/// Adds the gradients, in order, and steps the optimizer once on the sum.
template <class emb_t, class Optimizer, class Device>
Status apply(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const Optimizer& optimizer,
             Span<std::byte> scratch, const Device& device) {
  detail::BackwardCall<detail::Stored<emb_t>, float, Optimizer> call{
      {}, optimizer, detail::Access::contents(tables).encodings.marks_changes};
  call.reduction.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_update<Device>(tables, optimizer));
  TBE_DETAIL_TRY(detail::plan_merge(tables, gradients, call.reduction, device));
  return device.run(tables.layout(), call);
}

/// Writes the sum of the gradients to `result`, which must not be one of them.
template <class emb_t, class Device>
Status merge(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const SparseGradient& result,
             Span<std::byte> scratch, const Device& device) {
  detail::StoreCall<float> call{{}, {result, nullptr}};
  call.reduction.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_room<Device>(tables.layout(), result, detail::entries_in(gradients)));
  TBE_DETAIL_TRY(detail::check_apart(gradients, result));
  TBE_DETAIL_TRY(detail::plan_merge(tables, gradients, call.reduction, device));
  return device.run(tables.layout(), call);
}

/// Writes the sum of the gradients as all tables end to end, with zeros in the rows that have none.
template <class emb_t, class Device>
Status to_dense(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, Span<float> dense,
                Span<std::byte> scratch, const Device& device) {
  detail::StoreCall<float> call{{}, {{}, dense.data()}};
  call.reduction.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_bound(tables));
  const std::int64_t weights = tables.layout().weights_before(tables.layout().table_count());
  if (detail::size_of(dense) != weights || detail::missing<Device>(dense)) {
    return detail::invalid("the dense gradient has {} elements, but the tables have {}",
                           detail::missing<Device>(dense) ? 0 : dense.size(), weights);
  }
  TBE_DETAIL_TRY(detail::plan_merge(tables, gradients, call.reduction, device));
  TBE_DETAIL_TRY(device.fill(dense, 0));
  return dense.empty() ? Status{} : device.run(tables.layout(), call);
}

/// Clips by the norm over all tables. Merge first what may name a row twice.
template <class Device>
Status clip_by_norm(const Layout& layout, const SparseGradient& gradient, const NormClip& clip, Span<std::byte> scratch,
                    const Device& device) {
  TBE_DETAIL_TRY(layout.status());
  TBE_DETAIL_TRY(detail::check_sparse<Device>(layout, gradient));
  TBE_DETAIL_TRY(check_settings({{"max_norm", clip.max_norm}}));
  detail::Arena arena = detail::arena_on<Device>(scratch);
  const detail::ClipCall call{gradient, clip, arena.take<double>(detail::ClipCall::slices)};
  TBE_DETAIL_TRY(arena.check("scratch"));
  return device.run(layout, call);
}

}  // namespace ops
TBE_NAMESPACE_END
