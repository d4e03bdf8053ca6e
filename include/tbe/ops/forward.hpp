// The lookup, and the gradient of its per-sample weights. Neither changes a table.
#pragma once

#include <type_traits>
#include <utility>

#include "../core/config.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/arguments.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Looks up the rows of each bag and pools them. It writes every element of the output that belongs to the batch, and
/// an empty bag gives zeros.
/// @tparam Pooling Sum, Mean, Max, Sequence, a policy of your own, or a PerFeature of them.
/// @param tables A bound set of training or quantized tables.
/// @param batch The ids and offsets, in device memory. A variable batch needs its `map`, and
///   cached tables its `slots`.
/// @param output Receives the result. It is a Span, a MatrixView or, on the CPU, a container, of float, Half or
///   BFloat16, with the shape that `output_shape` gives.
/// @param device The device to run on.
/// @return An error if the set is not bound, or a size or a pointer is wrong. A bad id or bad offsets are a fault: the
///   output is then as if that id were `no_row`, or unspecified after bad offsets.
template <class Pooling, class emb_t, class index_t, class Output, class Device>
Status forward(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Output&& output, const Device& device) {
  const auto values = detail::output_of<Device>(std::forward<Output>(output));
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, geometry));
  TBE_DETAIL_TRY(values.fit(geometry, "output"));
  using Call = detail::ForwardCall<index_t, detail::TableType<emb_t>, detail::ValueType<decltype(values)>, Pooling>;
  Call call{detail::lookup_of<Pooling>(tables, batch, geometry), values.data, geometry.own_elements};
  TBE_DETAIL_TRY(detail::use_slots(batch.slots, call.lookup));
  return device.run(tables.layout(), call);
}

/// Computes the gradient of the per-sample weights. It reads the tables, so run it before the step's `backward`.
/// @tparam Pooling The pooling that `forward` was given, which cannot be Sequence.
/// @param tables A bound set of training tables.
/// @param batch The batch that `forward` was given.
/// @param gradient The gradient of the output, laid out like it.
/// @param output Receives a float for each index. It is zero where the index names no row, is in no bag, or belongs to
///   a feature that `Batch::weights_require_grad` turns off.
/// @param device The device to run on.
/// @return An error if the set is not bound, or a size or a pointer is wrong. A bad id or bad offsets are a fault.
template <class Pooling, class emb_t, class index_t, class Gradient, class Output, class Device>
Status weight_gradient(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Gradient& gradient,
                       Output&& output, const Device& device) {
  static_assert(!std::is_same_v<emb_t, Quantized>, "tbe: quantized tables have no gradients");
  static_assert(detail::pools<Pooling>, "tbe: Sequence has no per-sample weights to differentiate");
  detail::require_device_memory<Device, Output>();
  const Span<float> result(std::forward<Output>(output));
  const auto values = detail::values_of<Device>(gradient);
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, geometry));
  TBE_DETAIL_TRY(values.fit(geometry, "gradient"));
  if constexpr (detail::has_max<Pooling>) TBE_DETAIL_TRY(detail::check_takes_weights<Pooling>(tables.layout()));
  if (result.size() != batch.indices.size()) {
    return detail::invalid("the weights' gradient has {} elements, but there are {} indices", result.size(),
                           batch.indices.size());
  }
  if (detail::missing<Device>(result)) return detail::invalid("the weights' gradient is a null pointer");
  const Span<const std::int32_t> wanted = batch.weights_require_grad;
  if (!wanted.empty() && detail::size_of(wanted) != tables.layout().feature_count()) {
    return detail::invalid("weights_require_grad has {} flags, but there are {} features", wanted.size(),
                           tables.layout().feature_count());
  }
  using Call = detail::WeightGradientCall<index_t, detail::Stored<std::remove_const_t<emb_t>>,
                                          detail::ValueType<decltype(values)>, Pooling>;
  Call call{detail::lookup_of<Pooling>(tables, batch, geometry), values.data, wanted.empty() ? nullptr : wanted.data(),
            geometry.own_elements, result.data()};
  TBE_DETAIL_TRY(detail::use_slots(batch.slots, call.lookup));
  return device.run(tables.layout(), call);
}

}  // namespace ops
TBE_NAMESPACE_END
