// Changing the step record from the host, in the order of the device's queue and without waiting.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../core/records.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/arguments.hpp"
#include "../policies/optimizer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status check_record(const TableStep& record) { return check_settings({{"rate_factor", record.rate_factor}}); }

inline Status check_record(const StepRecord& record) {
  TBE_DETAIL_TRY(check_count("steps", record.step, std::int64_t{1} << 62));
  return check_settings(
      {{"lr", record.lr}, {"gradient_scale", record.gradient_scale}, {"max_gradient", record.max_gradient}});
}

}  // namespace detail

namespace ops {

/// Sets one member of a record in device memory, in the order of the device's queue and without waiting, as in
/// `set(record, &StepRecord::lr, 0.1F, device)`.
/// @param record A StepRecord or a TableStep.
/// @param member Which of its members.
/// @param value The new value.
/// @param device The device to run on.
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
/// nothing. It also turns the record's `guard` on, so that update stores only finite values. The host reads nothing.
/// @param tables A table set that has a step record.
/// @param gradient Any values of float, Half or BFloat16: a Span, a MatrixView or, on the CPU, a container.
/// @param device The device to run on.
/// @return An error if there is no step record, or the gradient's shape or pointer is wrong.
template <class emb_t, class Gradient, class Device>
Status skip_if_not_finite(const TableSet<emb_t>& tables, const Gradient& gradient, const Device& device) {
  const auto values = detail::values_of<Device>(gradient);
  detail::Geometry itself;
  itself.output = values.shape;
  itself.variable = values.flat;
  TBE_DETAIL_TRY(values.fit(itself, "gradient"));
  if (Device::has_data && tables.step_record() == nullptr)
    return detail::invalid("an update needs a table set with a step record");
  using Call = detail::FiniteCall<detail::ValueType<decltype(values)>>;
  return device.run(tables.layout(),
                    Call{{values.data, values.shape.rows, values.shape.cols, values.stride}, tables.step_record()});
}

}  // namespace ops
TBE_NAMESPACE_END
