// Between the output of a deduplicated variable batch and that of the full batch.
#pragma once

#include <cstdint>
#include <type_traits>
#include <utility>

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/base/arena.hpp"
#include "../detail/stages/values.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "detail/describe.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Works out the shape of `expand`'s output. It reads only sizes.
/// @param layout The features, of which only the widths matter.
/// @param bags The distinct bags, and which of them each sample has.
/// @param shape Receives `[samples of the full batch, total dim]`.
/// @return An error if the sizes do not fit the layout's features, or are past a limit.
template <class index_t>
Status expanded_shape(const Layout& layout, const DistinctBags<index_t>& bags, Shape& shape) {
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  shape = expansion.full;
  return {};
}

/// Undoes a deduplication: it gives each sample the output of its distinct bag. An inverse index of `no_row` gives
/// zeros.
/// @param layout The features, of which only the widths matter.
/// @param bags The distinct bags, and which of them each sample has.
/// @param input The flat output of the distinct bags, with one block for each feature, as a variable batch of one rank
///   gives it.
/// @param output Receives the full batch's matrix, with the shape that `expanded_shape` gives and the input's element
///   type.
/// @param workspace Scratch of at least `routing_bytes`, and on CUDA the record that keeps a fault.
/// @param device The device to run on.
/// @return An error if a size or a pointer is wrong, or the workspace is too small. An inverse index outside its
///   feature's bags is a fault, and gives zeros.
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

/// Computes the gradient of `expand`'s input: each distinct bag gets the sum of its samples' gradients, or zeros. Sums
/// are in fp32 and in the order of the samples, so all devices give the same bits.
/// @param layout The features, of which only the widths matter.
/// @param bags What `expand` was given.
/// @param gradient The gradient of the full batch's matrix.
/// @param output Receives the flat gradient of the distinct bags.
/// @param workspace Scratch of at least `routing_bytes`, and on CUDA the record that keeps a fault.
/// @param device The device to run on.
/// @return An error if a size or a pointer is wrong, or the workspace is too small. An inverse index outside its
///   feature's bags is a fault, and adds nothing.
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
