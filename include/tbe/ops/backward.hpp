// The backward pass: plan the batch, then sum each row's gradient and step the optimizer on it.
#pragma once

#include <cstddef>

#include "../core/config.hpp"
#include "../core/plan.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/arguments.hpp"
#include "../detail/ops/backward.hpp"
#include "../detail/ops/pending_skip.hpp"
#include "../detail/ops/row_history.hpp"
#include "../detail/pooling/plans.hpp"
#include "../detail/update/optimizer_traits.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Checks a batch and groups its ids by row, which is the half of a backward pass that needs no gradient. It reads no
/// table, so it can run early, on another thread or stream with a scratch of its own.
/// @tparam Pooling The pooling that `forward` was given.
/// @param tables A table set that `bind` has filled.
/// @param batch The ids and offsets, in device memory. A variable batch needs its `map`.
/// @param result Receives the plan. Its storage holds at least `plan_bytes`.
/// @param scratch Device memory of at least `scratch_bytes`.
/// @param device The device to run on.
/// @return An error if a size or a pointer is wrong, or a buffer is too small. A bad id or bad offsets are a fault,
///   after which `backward` on this plan changes nothing.
template <class Pooling, class emb_t, class index_t, class Device>
Status plan(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Plan& result, Span<std::byte> scratch,
            const Device& device) {
  detail::Access::contents(result) = {};
  detail::PlanHeader header;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, header.geometry));
  const auto lookup = detail::lookup_of<Pooling>(tables, batch, header.geometry);
  header.capacity = {lookup.id_count, lookup.bags.count, header.geometry.own_elements,
                     detail::max_pooled_dim<Pooling>(tables.layout())};
  header.pooled = detail::pools<Pooling>;
  // A GPU's kernels go by the type alone.
  const bool scales = Device::on_host ? detail::any_scales(tables.layout(), static_cast<const Pooling*>(nullptr))
                                      : detail::scales<Pooling>;
  header.scaled = scales || lookup.weights != nullptr;
  header.layout = tables.layout().fingerprint();
  if (lookup.bags.count > 0) {
    const detail::PlanCall<index_t, Pooling> call{lookup, header, detail::Access::storage(result), scratch};
    if constexpr (detail::has_max<Pooling>) {
      TBE_DETAIL_TRY(detail::plan_and_keep<detail::TableType<emb_t>>(tables.layout(), call, header, device));
    } else {
      TBE_DETAIL_TRY(device.run(tables.layout(), call));
    }
  }
  detail::Access::contents(result) = header;
  return {};
}

/// Sums the gradient of each distinct row of a plan, steps the optimizer once on each at the rate in the step record,
/// and advances the count of updates. A batch with no bags is no step at all.
/// @param tables A bound table set that has a step record, and memory for the optimizer's state.
/// @param plan What `ops::plan` filled for this layout.
/// @param gradient The gradient of the output, laid out like it: a Span, a MatrixView or, on the CPU, a container.
/// @param optimizer The rule and its settings.
/// @param scratch Device memory of at least `scratch_bytes`.
/// @param device The device to run on.
/// @return An error if the tables lack a step record or a state slot, a setting is out of range, the plan was not
///   filled, the gradient has the wrong shape, or the scratch is too small.
template <class emb_t, class Gradient, class Optimizer, class Device>
Status backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient, const Optimizer& optimizer,
                Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  const auto values = detail::values_of<Device>(gradient);
  detail::BackwardCall<detail::Stored<emb_t>, detail::ValueType<decltype(values)>, Optimizer> call{
      {}, optimizer, detail::Access::contents(tables).encodings.marks_changes};
  TBE_DETAIL_TRY(detail::check_update<Device>(tables, optimizer));
  TBE_DETAIL_TRY(detail::reduction_of(tables, plan, values, call.reduction));
  call.reduction.scratch = scratch;
  if (plan.capacity().bags == 0) return {};
  TBE_DETAIL_TRY(detail::find_max_counter(tables, optimizer, device));
  return skip.keep_if_ok(device.run(tables.layout(), call));
}

}  // namespace ops
TBE_NAMESPACE_END
