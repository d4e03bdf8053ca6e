// The backward pass: plan the batch, then step the optimizer on each row, as the step record says.
#pragma once

#include "../detail/stages/plan.hpp"
#include "../detail/stages/update.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Checks a batch and groups its ids by row, which is the half of a backward pass that needs no gradient. It reads no
/// table, so it can run early, on another thread or stream with a scratch of its own. The storage of `result` holds at
/// least `plan_bytes`, and the scratch `scratch_bytes`.
/// @return An error if a size or a pointer is wrong, or a buffer is too small. A bad id or bad offsets are a fault,
///   after which `backward` on this plan changes nothing.
template <class Pooling, class emb_t, class index_t, class Device>
Status plan(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Plan& result, Span<std::byte> scratch,
            const Device& device) {
  detail::Access::contents(result) = {};
  detail::ResolvedBatch checked;
  TBE_DETAIL_TRY(detail::stages::check<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), checked));
  if (checked.capacity.max_pooled_dim != 0)
    TBE_DETAIL_TRY(detail::keep_max_batch(tables.layout(), checked, detail::Access::storage(result), device));
  return detail::stages::plan<index_t, emb_t, Pooling>(detail::bound(tables), checked, result, scratch, device);
}

/// Sums the gradient of each distinct row of a plan, steps the optimizer once on each at the rate in the step record,
/// and advances the count of updates. A batch with no bags is no step at all. It needs a scratch of `scratch_bytes`.
/// @return An error if the gradient has the wrong shape. A row that would not stay finite is a fault, and only it is
///   left as it was.
template <class emb_t, class Gradient, class Optimizer, class Device>
Status backward(const TableSet<emb_t>& tables, const Plan& plan, const Gradient& gradient, const Optimizer& optimizer,
                Span<std::byte> scratch, const Device& device) {
  detail::PendingSkip skip(tables.step_record(), device);
  const auto values = detail::values_of<Device>(gradient);
  detail::Reduction<detail::ValueType<decltype(values)>> sum;
  TBE_DETAIL_TRY(detail::check_update<Device>(detail::bound(tables), optimizer));
  TBE_DETAIL_TRY(detail::check_key_starts(tables.layout(), optimizer));
  TBE_DETAIL_TRY(detail::reduction_of(detail::bound(tables), plan, values, scratch, sum));
  return skip.keep_if_ok(detail::stages::update<emb_t>(detail::bound(tables), sum, optimizer, device));
}

/// Sets one member of a StepRecord or a TableStep in device memory, in the order of the device's queue and without
/// waiting, as in `set(record, &StepRecord::lr, 0.1F, device)`.
/// @return An error if the record is null, if a rate, scale or limit is negative or not finite, or if a step is
///   negative or past 2^62.
template <class Record, class T, class Device>
Status set(Record* record, T Record::*member, std::decay_t<T> value, const Device& device) {
  if (record == nullptr) return detail::invalid("the record is a null pointer");
  Record sample;
  sample.*member = value;
  TBE_DETAIL_TRY(detail::check_record(sample));
  return device.upload(&(record->*member), &value, sizeof(T));
}

/// Raises the step record's `skip` flag if a gradient holds an infinity or a NaN, so that the next update changes
/// nothing. It also turns the record's `guard` on, so such values are no fault in that update. The host reads nothing.
/// @param gradient Any values of float, Half or BFloat16: a Span, a MatrixView or, on the CPU, a container.
/// @return An error if the set has no step record, or the gradient's shape or pointer is wrong.
template <class emb_t, class Gradient, class Device>
Status skip_if_not_finite(const TableSet<emb_t>& tables, const Gradient& gradient, const Device& device) {
  const auto values = detail::values_of<Device>(gradient);
  detail::Geometry itself;
  itself.output = values.shape;
  itself.variable = values.flat;
  TBE_DETAIL_TRY(values.fit(itself));
  if (Device::has_data && tables.step_record() == nullptr)
    return detail::invalid("an update needs a table set with a step record");
  using Call = detail::FiniteCall<detail::ValueType<decltype(values)>>;
  return device.run(tables.layout(),
                    Call{{values.data, values.shape.rows, values.shape.cols, values.stride}, tables.step_record()});
}

}  // namespace ops
TBE_NAMESPACE_END
