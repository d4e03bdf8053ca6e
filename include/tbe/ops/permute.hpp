// Reordering and regrouping column blocks.
#pragma once

#include <cstdint>
#include <utility>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../core/matrix_view.hpp"
#include "../core/pooled_permutation.hpp"
#include "../core/span.hpp"
#include "../detail/ops/arguments.hpp"
#include "../detail/ops/permute.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The shape of one of the outputs, for inputs of this many rows. Its gradient has the same.
inline Status output_shape(const PooledPermutation& permutation, std::int64_t rows, Shape& shape, int output = 0) {
  TBE_DETAIL_TRY(permutation.status());
  TBE_DETAIL_TRY(detail::check_count("rows", rows, limits::bags));
  const Span widths(permutation.output_widths());
  if (output < 0 || output >= detail::size_of(widths))
    return detail::invalid("there is no output {}: the permutation has {}", output, widths.size());
  shape = {rows, widths[output]};
  return {};
}

/// Copies column blocks of the inputs to the outputs, bit for bit and in one pass.
///
/// Each side is a MatrixView, a list of them on the host, or one flat Span (on the CPU also a container) of whole rows.
/// All have the same rows and element type. An output must share no element with an input or another output.
template <class Inputs, class Outputs, class Device>
Status permute_pooled(const PooledPermutation& permutation, const Inputs& inputs, Outputs&& outputs,
                      const Device& device) {
  TBE_DETAIL_TRY(permutation.status());
  const auto& plan = *detail::Access::contents(permutation);
  return detail::permute({plan.backward, "input"}, inputs, {plan.forward, "output"}, std::forward<Outputs>(outputs),
                         device);
}

/// Writes all of `input_gradients`. A block gets the sum over its copies, in the outputs' order and in fp32, rounded
/// once; or zeros if it has none.
template <class OutputGradients, class InputGradients, class Device>
Status permute_pooled_backward(const PooledPermutation& permutation, const OutputGradients& output_gradients,
                               InputGradients&& input_gradients, const Device& device) {
  TBE_DETAIL_TRY(permutation.status());
  const auto& plan = *detail::Access::contents(permutation);
  TBE_DETAIL_TRY(detail::check_count("copies of one block", plan.backward.most_terms, detail::most_block_copies));
  return detail::permute({plan.forward, "output gradient"}, output_gradients, {plan.backward, "input gradient"},
                         std::forward<InputGradients>(input_gradients), device);
}

}  // namespace ops
TBE_NAMESPACE_END
