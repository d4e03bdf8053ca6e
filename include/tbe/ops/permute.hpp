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

/// Works out the shape of one of a permutation's outputs, and so of its gradient.
/// @param permutation The permutation.
/// @param rows The rows of the inputs.
/// @param shape Receives the result.
/// @param output Which output.
/// @return An error if the permutation is wrong, it has no such output, or `rows` is negative or past the limit.
inline Status output_shape(const PooledPermutation& permutation, std::int64_t rows, Shape& shape, int output = 0) {
  TBE_DETAIL_TRY(permutation.status());
  TBE_DETAIL_TRY(detail::check_count("rows", rows, limits::bags));
  const Span widths(permutation.output_widths());
  if (output < 0 || output >= detail::size_of(widths))
    return detail::invalid("there is no output {}: the permutation has {}", output, widths.size());
  shape = {rows, widths[output]};
  return {};
}

/// Copies blocks of columns from the inputs to the outputs, bit for bit and in one pass. It needs no workspace.
/// @param permutation Which blocks go where.
/// @param inputs A MatrixView, a host list of them, or one flat Span (on the CPU also a container) of whole rows.
/// @param outputs Receives the blocks. It takes the same forms, and has the same rows and element type. An output must
///   share no element with an input or with another output.
/// @param device The device to run on.
/// @return An error if the permutation is wrong, a matrix is missing or has the wrong shape or pointer, or an output
///   starts where an input does.
template <class Inputs, class Outputs, class Device>
Status permute_pooled(const PooledPermutation& permutation, const Inputs& inputs, Outputs&& outputs,
                      const Device& device) {
  TBE_DETAIL_TRY(permutation.status());
  const auto& plan = *detail::Access::contents(permutation);
  return detail::permute({plan.backward, "input"}, inputs, {plan.forward, "output"}, std::forward<Outputs>(outputs),
                         device);
}

/// Computes the gradients of a permutation's inputs. A block gets the sum over its copies, in the outputs' order and in
/// fp32, rounded once; or zeros if it has none.
/// @param permutation The permutation that `permute_pooled` was given.
/// @param output_gradients Shaped like the outputs: a MatrixView, a host list of them, or one flat Span of whole rows.
/// @param input_gradients Shaped like the inputs. All of their elements are written.
/// @param device The device to run on.
/// @return An error if the permutation is wrong or has more than 200 copies of one block, or a matrix is missing or has
///   the wrong shape or pointer.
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
