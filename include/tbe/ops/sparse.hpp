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

/// Sums the gradient of each distinct row of a plan, and writes the sums out instead of stepping an optimizer. The step
/// record's gradient scale and limit are applied to them.
/// @param tables A table set that `bind` has filled.
/// @param plan What `ops::plan` filled for this layout.
/// @param gradient The gradient of the output, laid out like it.
/// @param result Receives the entries, sorted by table and row. It needs room for one for each index, or for each row
///   of all tables if that is less. Its count is -1 if the plan has a fault.
/// @param scratch Device memory of at least `scratch_bytes`.
/// @param device The device to run on.
/// @return An error if the plan was not filled, the gradient has the wrong shape, or the result or the scratch is too
///   small.
template <class emb_t, class Gradient, class Device>
Status sparse_backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient,
                       const SparseGradient& result, Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  const auto values = detail::values_of<Device>(gradient);
  detail::StoreCall<detail::ValueType<decltype(values)>> call{{}, {result, nullptr}};
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::reduction_of(tables, plan, values, call.reduction));
  TBE_DETAIL_TRY(detail::check_room<Device>(tables.layout(), result, plan.capacity().indices));
  call.reduction.scratch = scratch;
  const std::int32_t none = 0;
  return skip.keep_if_ok(plan.capacity().bags == 0 ? device.upload(result.count, &none, sizeof none)
                                                   : device.run(tables.layout(), call));
}

/// The bytes of scratch that `apply`, `merge`, `to_dense` and `clip_by_norm` need on this device, for gradients whose
/// capacities add up to `entries`.
template <class Device>
std::size_t merge_bytes(const Layout& layout, std::int64_t entries, const Device& device) {
  return detail::bytes_for<detail::MergeScratch>(layout, entries, device) + detail::ClipCall::scratch_bytes;
}

/// Adds up sparse gradients in their order, steps the optimizer once on each row of the sum, and advances the count of
/// updates.
/// @param tables A bound table set that has a step record, and memory for the optimizer's state.
/// @param gradients A list on the host, of views of device memory.
/// @param optimizer The rule and its settings.
/// @param scratch Device memory of at least `merge_bytes`.
/// @param device The device to run on.
/// @return An error if the tables lack a step record or a state slot, a setting is out of range, a gradient's arrays do
///   not fit the layout, or the scratch is too small. An entry or a count that is out of range is a fault, after which
///   the step changes nothing.
template <class emb_t, class Optimizer, class Device>
Status apply(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const Optimizer& optimizer,
             Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  detail::BackwardCall<detail::Stored<emb_t>, float, Optimizer> call{
      {}, optimizer, detail::Access::contents(tables).encodings.marks_changes};
  call.reduction.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_update<Device>(tables, optimizer));
  TBE_DETAIL_TRY(detail::plan_merge(tables, gradients, call.reduction, device));
  TBE_DETAIL_TRY(detail::find_max_counter(tables, optimizer, device));
  return skip.keep_if_ok(device.run(tables.layout(), call));
}

/// Adds up sparse gradients into one, in which each row occurs once.
/// @param tables A table set that `bind` has filled.
/// @param gradients A list on the host, of views of device memory.
/// @param result Receives the sum, sorted by table and row. It needs room for the capacities of all the gradients, or
///   for each row of all tables if that is less.
/// @param scratch Device memory of at least `merge_bytes`.
/// @param device The device to run on.
/// @return An error if `result` is one of the gradients or is too small, a gradient's arrays do not fit the layout, or
///   the scratch is too small. An entry or a count that is out of range is a fault.
template <class emb_t, class Device>
Status merge(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const SparseGradient& result,
             Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  detail::StoreCall<float> call{{}, {result, nullptr}};
  call.reduction.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_room<Device>(tables.layout(), result, detail::entries_in(gradients)));
  TBE_DETAIL_TRY(detail::check_apart(gradients, result));
  TBE_DETAIL_TRY(detail::plan_merge(tables, gradients, call.reduction, device));
  return skip.keep_if_ok(device.run(tables.layout(), call));
}

/// Adds up sparse gradients into a dense one, with zeros in the rows that have no gradient.
/// @param tables A table set that `bind` has filled.
/// @param gradients A list on the host, of views of device memory.
/// @param dense Receives a float for each weight of all tables, laid end to end.
/// @param scratch Device memory of at least `merge_bytes`.
/// @param device The device to run on.
/// @return An error if `dense` has the wrong size, a gradient's arrays do not fit the layout, or the scratch is too
///   small. An entry or a count that is out of range is a fault.
template <class emb_t, class Device>
Status to_dense(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, Span<float> dense,
                Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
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
  return skip.keep_if_ok(dense.empty() ? Status{} : device.run(tables.layout(), call));
}

/// Scales a sparse gradient down in place if its Euclidean norm, over all tables, is past a limit.
/// @param layout The tables and the features that read them.
/// @param gradient A gradient in which each row occurs once. Merge first what may name a row twice.
/// @param clip The limit, and optionally how to share it with the model's other gradients.
/// @param scratch Device memory of at least `merge_bytes`.
/// @param device The device to run on.
/// @return An error if the limit is negative or not finite, the gradient's arrays do not fit the layout, or the scratch
///   is too small.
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
