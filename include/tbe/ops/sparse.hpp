// The gradient as a value: make one, then merge, clip, apply or densify several.
#pragma once

#include "../detail/stages/sparse.hpp"
#include "backward.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// @name The gradient as a value
/// An operation refuses a SparseGradient whose arrays do not fit the layout. `gradients` are a list on the host, of
/// views of device memory. In them, an entry or a count that is out of range is a fault.
/// @{

/// Sums the gradient of each distinct row of a plan, and writes the sums out instead of stepping an optimizer. The step
/// record's gradient scale and limit are applied to them. It needs a scratch of `scratch_bytes`.
///
/// `result` receives the entries, sorted by table and row. It needs room for one for each index, or for each row of all
/// tables if that is less. Its count is -1 if the plan has a fault.
/// @return An error if the gradient has the wrong shape, or the result is too small. A compact result with fewer floats
///   than `count_floats` gives is a fault.
template <class emb_t, class Gradient, class Device>
Status sparse_backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient,
                       const SparseGradient& result, Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  const auto values = detail::values_of<Device>(gradient);
  detail::Reduction<detail::ValueType<decltype(values)>> sum;
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::reduction_of(detail::bound(tables), plan, values, scratch, sum));
  if (sum.plan.max.functions != nullptr && !sum.plan.max.is_located && tables.layout().has_keys())
    return detail::invalid("under Max, a sparse gradient of keyed tables needs ops::locate_keys after its plan");
  return skip.keep_if_ok(detail::stages::store(detail::bound(tables), sum, result, device));
}

/// Counts the floats that the gradient of a plan has in the compact form, or 0 if the plan has a fault. The count goes
/// to `floats`, in device memory, so the host reads nothing.
/// @return An error if the pointer is null.
template <class emb_t, class Device>
Status count_floats(const TableSet<emb_t>& tables, const Plan& plan, std::int64_t* floats, const Device& device) {
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::check_plan(tables.layout(), plan));
  if (Device::has_data && floats == nullptr) return detail::invalid("the count of floats is a null pointer");
  return detail::stages::count_floats(detail::bound(tables), plan, floats, device);
}

/// The bytes of scratch that `apply`, `merge`, `to_dense`, `gradient_norm` and `clip_by_norm` need on this device, for
/// any gradients whose capacities add up to `entries`.
template <class Device>
std::size_t merge_bytes(const Layout& layout, std::int64_t entries, const Device& device) {
  return detail::merge_bytes(layout, entries, entries * layout.max_dim(), device);
}

/// The same for these gradients, of which it reads only the sizes. Compact ones may need far less.
template <class Device>
std::size_t merge_bytes(const Layout& layout, Span<const SparseGradient> gradients, const Device& device) {
  return detail::merge_bytes(layout, detail::entries_in(gradients), detail::floats_in(layout, gradients), device);
}

/// Adds up sparse gradients in their order, steps the optimizer once on each row of the sum, and advances the count of
/// updates. For keyed tables it is the step that admits keys. After a fault in the gradients it changes nothing.
template <class emb_t, class Optimizer, class Device>
Status apply(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const Optimizer& optimizer,
             Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  detail::Reduction<float> sum{};
  sum.scratch = scratch;
  TBE_DETAIL_TRY(detail::check_update<Device>(detail::bound(tables), optimizer));
  TBE_DETAIL_TRY(detail::check_key_starts(tables.layout(), optimizer));
  TBE_DETAIL_TRY(detail::stages::plan_apply(detail::bound(tables), gradients, detail::Admission::of<emb_t, Device>(),
                                            sum, device));
  return skip.keep_if_ok(detail::stages::update<emb_t>(detail::bound(tables), sum, optimizer, device));
}

/// Adds up sparse gradients into `result`, in which each row occurs once, sorted by table and row. It needs room for
/// the capacities of all the gradients, or for each row of all tables if that is less.
/// @return An error if `result` is one of the gradients or is too small.
template <class emb_t, class Device>
Status merge(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, const SparseGradient& result,
             Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  return skip.keep_if_ok(detail::stages::merge(detail::bound(tables), gradients, result, {scratch}, device));
}

/// Adds up sparse gradients into a dense one, with zeros in the rows that have no gradient. A key's gradient goes to
/// its row, and nowhere if it has none. `dense` receives a float for each weight of all tables, laid end to end.
/// @return An error if `dense` has the wrong size.
template <class emb_t, class Device>
Status to_dense(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, Span<float> dense,
                Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  return skip.keep_if_ok(detail::stages::to_dense(detail::bound(tables), gradients, dense, {scratch}, device));
}

/// Writes the Euclidean norm of a sparse gradient, over all tables that are not frozen, to `norm` in device memory. The
/// host reads nothing. It is finite if the gradient is. Each row must occur once, so merge first what may repeat one.
/// @return An error if the pointer is null.
template <class emb_t, class Device>
Status gradient_norm(const TableSet<emb_t>& tables, const SparseGradient& gradient, double* norm,
                     Span<std::byte> scratch, const Device& device) {
  if (Device::has_data && norm == nullptr) return detail::invalid("the norm is a null pointer");
  return detail::stages::norm(detail::bound(tables), {gradient, {}, {}, norm, nullptr}, scratch, device);
}

/// Scales a sparse gradient down in place if its Euclidean norm, over all tables that are not frozen, is past a limit.
/// If the norm is NaN or infinite, it sets the gradient's count to SparseGradient::not_finite instead. Each row must
/// occur once, as for `gradient_norm`. `clip` has the limit, and optionally how to share it with the model's other
/// gradients.
/// @return An error if the limit is negative or not finite.
template <class emb_t, class Device>
Status clip_by_norm(const TableSet<emb_t>& tables, const SparseGradient& gradient, const NormClip& clip,
                    Span<std::byte> scratch, const Device& device) {
  return detail::stages::norm(detail::bound(tables), {gradient, {}, clip, nullptr, nullptr}, scratch, device);
}

/// @}

}  // namespace ops
TBE_NAMESPACE_END
