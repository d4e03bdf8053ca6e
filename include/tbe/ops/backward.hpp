// The backward pass: plan the batch, then sum each row's gradient and step the optimizer on it.
#pragma once

#include <cstddef>

#include "../core/config.hpp"
#include "../core/plan.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/arguments.hpp"
#include "../detail/ops/backward.hpp"
#include "../detail/update/optimizer_traits.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Checks the batch and groups its positions by row. It reads no table and no gradient, so it can run early, on
/// another thread or stream with a `scratch` of its own. A plan with a fault makes `backward` change nothing.
template <class Pooling, class emb_t, class index_t, class Device>
Status plan(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Plan& result, Span<std::byte> scratch,
            const Device& device) {
  detail::Access::contents(result) = {};
  detail::PlanHeader header;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, header.geometry));
  const auto lookup = detail::lookup_of<Pooling>(tables, batch, header.geometry);
  header.capacity = {lookup.id_count, lookup.bags.count, header.geometry.own_elements};
  header.pooled = detail::pools<Pooling>;
  header.scaled = detail::scales<Pooling> || lookup.weights != nullptr;
  header.layout = tables.layout().fingerprint();
  if (lookup.bags.count > 0) {
    using Call = detail::PlanCall<index_t, Pooling>;
    TBE_DETAIL_TRY(device.run(tables.layout(), Call{lookup, header, detail::Access::storage(result), scratch}));
  }
  detail::Access::contents(result) = header;
  return {};
}

/// Steps the optimizer once for each distinct row of the plan, at the rate in the step record, and advances the step.
/// `gradient` is laid out like the output. A batch with no bags is no step at all.
template <class emb_t, class Gradient, class Optimizer, class Device>
Status backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient, const Optimizer& optimizer,
                Span<std::byte> scratch, const Device& device) {
  const auto values = detail::values_of<Device>(gradient);
  detail::BackwardCall<detail::Stored<emb_t>, detail::ValueType<decltype(values)>, Optimizer> call{
      {}, optimizer, detail::Access::contents(tables).encodings.marks_changes};
  TBE_DETAIL_TRY(detail::check_update<Device>(tables, optimizer));
  TBE_DETAIL_TRY(detail::reduction_of(tables, plan, values, call.reduction));
  call.reduction.scratch = scratch;
  return plan.capacity().bags == 0 ? Status{} : device.run(tables.layout(), call);
}

}  // namespace ops
TBE_NAMESPACE_END
