// The lookup, and the gradient of its per-sample weights. Neither changes a table.
#pragma once

#include "../detail/stages/cache.hpp"
#include "../detail/stages/lookup.hpp"
#include "../detail/stages/update.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Checks a batch and the shape of its values, and takes its slots.
template <class Pooling, class Device, class index_t>
Status open_lookup(const BoundTables& tables, const Batch<index_t>& batch, const ValueShape& values,
                   ResolvedBatch& checked) {
  TBE_DETAIL_TRY(stages::check<Device>(tables, any_batch<Pooling>(batch), checked));
  TBE_DETAIL_TRY(values.fit(checked.geometry));
  return stages::take_slots(tables, batch.slots, checked);
}

}  // namespace detail

namespace ops {

/// Looks up the rows of each bag and pools them. It writes every element of the output that belongs to the batch, and
/// an empty bag gives zeros. It takes training or quantized tables, and cached ones need the batch's `slots`. `output`
/// is a Span, a MatrixView or, on the CPU, a container, of float, Half or BFloat16, with the shape that `output_shape`
/// gives.
/// @return An error if a size or a pointer is wrong. A bad id or bad offsets are a fault: the output is then as if that
///   id were `no_row`, or unspecified after bad offsets.
template <class Pooling, class emb_t, class index_t, class Output, class Device>
Status forward(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Output&& output, const Device& device) {
  const auto values = detail::output_of<Device>(std::forward<Output>(output));
  detail::ResolvedBatch checked;
  TBE_DETAIL_TRY(detail::open_lookup<Pooling, Device>(detail::bound(tables), batch, values, checked));
  return detail::stages::look_up<index_t, emb_t, Pooling>(detail::bound(tables), checked, values, device);
}

/// Computes the gradient of the per-sample weights. It reads the tables, so run it before the step's `backward`. It
/// takes training tables, and any pooling but Sequence. `output` receives a float for each index. It is zero where the
/// index names no row, is in no bag, or belongs to a feature that `Batch::weights_require_grad` turns off.
/// @return An error if a size or a pointer is wrong. A bad id or bad offsets are a fault.
template <class Pooling, class emb_t, class index_t, class Gradient, class Output, class Device>
Status weight_gradient(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Gradient& gradient,
                       Output&& output, const Device& device) {
  detail::require_device_memory<Device, Output>();
  const Span<float> result(std::forward<Output>(output));
  const auto values = detail::values_of<Device>(gradient);
  detail::ResolvedBatch checked;
  TBE_DETAIL_TRY(detail::open_lookup<Pooling, Device>(detail::bound(tables), batch, values, checked));
  return detail::stages::weight_gradient<index_t, emb_t, Pooling>(detail::bound(tables), checked, values, result,
                                                                  device);
}

/// As `forward`, but a table whose optimizer has a `decay_slot`, such as GlobalDecayAdagrad, gives its rows as the next
/// update will find them: shrunk by the decay that they have missed. It changes no table. The optimizer is the one that
/// `backward` is given, and the scratch has a float for each index.
/// @return An error of `forward`, or if Max or Sequence reads a table that decays.
template <class Pooling, class emb_t, class index_t, class Output, class Optimizer, class Device>
Status decayed_forward(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Output&& output,
                       const Optimizer& optimizer, Span<float> scratch, const Device& device) {
  const auto values = detail::output_of<Device>(std::forward<Output>(output));
  detail::ResolvedBatch checked;
  TBE_DETAIL_TRY(detail::open_lookup<Pooling, Device>(detail::bound(tables), batch, values, checked));
  TBE_DETAIL_TRY(detail::check_update<Device>(detail::bound(tables), optimizer));
  TBE_DETAIL_TRY(detail::check_bytes("scratch", detail::missing<Device>(scratch) ? 0 : scratch.size() * sizeof(float),
                                     batch.indices.size() * sizeof(float)));
  TBE_DETAIL_TRY(detail::stages::weigh<index_t>(detail::bound(tables), checked, optimizer, scratch.data(), device));
  return detail::stages::look_up<index_t, emb_t, Pooling>(detail::bound(tables), checked, values, device);
}

/// As `weight_gradient`, for the lookup of `decayed_forward` and with its optimizer.
/// @return An error of `weight_gradient`, or if Max or Sequence reads a table that decays.
template <class Pooling, class emb_t, class index_t, class Gradient, class Output, class Optimizer, class Device>
Status decayed_weight_gradient(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Gradient& gradient,
                               Output&& output, const Optimizer& optimizer, const Device& device) {
  detail::require_device_memory<Device, Output>();
  const Span<float> result(std::forward<Output>(output));
  const auto values = detail::values_of<Device>(gradient);
  const detail::BoundTables& bound = detail::bound(tables);
  detail::ResolvedBatch checked;
  TBE_DETAIL_TRY(detail::open_lookup<Pooling, Device>(bound, batch, values, checked));
  TBE_DETAIL_TRY(detail::check_update<Device>(bound, optimizer));
  TBE_DETAIL_TRY(detail::stages::weight_gradient<index_t, emb_t, Pooling>(bound, checked, values, result, device));
  checked.weights = result.data();
  return detail::stages::weigh<index_t>(bound, checked, optimizer, result.data(), device);
}

}  // namespace ops
TBE_NAMESPACE_END
