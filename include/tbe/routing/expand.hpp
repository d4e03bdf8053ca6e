// Between the output of a deduplicated variable batch and that of the full batch.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/ops/arguments.hpp"
#include "../detail/ops/upload.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "detail/describe.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// `[samples of the full batch, total dim]`. Only the widths of `layout`'s features matter, here and below.
template <class index_t>
Status expanded_shape(const Layout& layout, const DistinctBags<index_t>& bags, Shape& shape) {
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  shape = expansion.full;
  return {};
}

/// Gives each sample the row of its distinct bag. `input` is flat, with one block for each feature, as a variable
/// batch's output is for one rank. `no_row` gives zeros, and so does a bad inverse index, which is a fault.
template <class index_t, class Input, class Output, class Device>
Status expand(const Layout& layout, const DistinctBags<index_t>& bags, const Input& input, Output&& output,
              const RoutingWorkspace& workspace, const Device& device) {
  const auto distinct = detail::values_of<Device>(input);
  const auto full = detail::output_of<Device>(std::forward<Output>(output));
  using value_t = detail::ValueType<decltype(full)>;
  static_assert(std::is_same_v<detail::ValueType<decltype(distinct)>, value_t>,
                "tbe: expand copies rows, so its input and output must have one element type");
  detail::ExpandCall<index_t, value_t> call{{}, distinct.data, {}, workspace.record};
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  TBE_DETAIL_TRY(expansion.fit_distinct(distinct, "input"));
  TBE_DETAIL_TRY(expansion.fit_full(full, "output", call.full));
  TBE_DETAIL_TRY(detail::check_pointer<Device>(bags.inverse, "inverse indices"));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ExpandScratch, Device>(workspace, expansion.sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::ExpandScratch>(workspace, expansion.sizes);
  TBE_DETAIL_TRY(detail::upload_inverse(layout, bags, scratch, call.inverse, device));
  return device.run(call);
}

/// Gives each distinct bag the sum of its samples' gradients, or zeros. Sums are fp32, in the order of the samples, so
/// all devices give the same bits. A bad inverse index is a fault, and adds nothing.
template <class index_t, class Gradient, class Output, class Device>
Status expand_backward(const Layout& layout, const DistinctBags<index_t>& bags, const Gradient& gradient,
                       Output&& output, const RoutingWorkspace& workspace, const Device& device) {
  const auto full = detail::values_of<Device>(gradient);
  const auto distinct = detail::output_of<Device>(std::forward<Output>(output));
  MatrixView<std::remove_pointer_t<decltype(full.data)>> matrix;
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  TBE_DETAIL_TRY(expansion.fit_full(full, "gradient", matrix));
  TBE_DETAIL_TRY(expansion.fit_distinct(distinct, "output"));
  TBE_DETAIL_TRY(detail::check_pointer<Device>(bags.inverse, "inverse indices"));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ExpandBackwardScratch, Device>(workspace, expansion.sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::ExpandBackwardScratch>(workspace, expansion.sizes);
  detail::Inverse<index_t> inverse{};
  TBE_DETAIL_TRY(detail::upload_inverse(layout, bags, scratch, inverse, device));
  using Call =
      detail::ExpandBackwardCall<index_t, detail::ValueType<decltype(full)>, detail::ValueType<decltype(distinct)>>;
  return device.run(Call{inverse, matrix, Span(distinct.data, expansion.distinct.cols),
                         static_cast<std::int32_t>(expansion.sizes.bags), scratch, workspace.record});
}

}  // namespace ops
TBE_NAMESPACE_END
