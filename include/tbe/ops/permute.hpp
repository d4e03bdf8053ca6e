// Reordering and regrouping column blocks.
#pragma once

#include "../core/pooled_permutation.hpp"
#include "../detail/stages/values.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A list of MatrixViews, from such a list, from one view, or from flat values that are whole rows.
template <class Device, class Argument>
auto matrices_of(Argument& argument, const std::vector<std::int64_t>& widths) {
  if constexpr (is_matrix_view<std::remove_const_t<Argument>>) {
    return std::array<std::remove_const_t<Argument>, 1>{argument};
  } else if constexpr (is_matrix_view<std::remove_const_t<ElementOf<Argument>>>) {
    return Span(argument);
  } else {
    require_device_memory<Device, Argument>();
    const std::int64_t size = size_of(argument);
    // Anything else is one row, which is then refused for its width.
    const bool whole = !widths.empty() && widths[0] > 0 && size % widths[0] == 0;
    const Shape shape = whole ? Shape{size / widths[0], widths[0]} : Shape{1, size};
    return std::array<MatrixView<ElementOf<Argument>>, 1>{{{argument.data(), shape.rows, shape.cols}}};
  }
}

template <class Device, class T>
Status check_matrix(const MatrixView<T>& matrix, std::int64_t number, Shape wanted) {
  if (matrix.rows < 0 || (matrix.stride < matrix.cols && matrix.rows > 1))
    return invalid("{name} {} is {} by {} with row stride {}", number, matrix.rows, matrix.cols, matrix.stride);
  if (matrix.shape() != wanted)
    return invalid("{name} {} is {} by {}, but the permutation needs {} by {}", number, matrix.rows, matrix.cols,
                   wanted.rows, wanted.cols);
  if (matrix.rows > limits::bags || (matrix.rows > 1 && matrix.stride > limits::total_dim)) {
    const char* const pattern = "{name} {} has {} rows at stride {}, past the limit of {} for either";
    return {Code::limit_exceeded, pattern, number, matrix.rows, matrix.stride, limits::total_dim};
  }
  if (Device::has_data && matrix.data == nullptr && wanted.size() != 0)
    return invalid("{name} {} is a null pointer", number);
  return {};
}

/// The sources or the targets of a call.
struct PermutedSide {
  const BlockSums& blocks;
  const char* name;

  template <class Device, class Matrices>
  Status check(const Matrices& matrices, std::int64_t rows) const {
    if (matrices.size() != blocks.widths.size() || lacks_memory(matrices))
      return invalid("{} {name}s were given, but the permutation has {}", matrices.data() ? matrices.size() : 0,
                     blocks.widths.size())
          .about(name);
    for (std::int64_t i = 0; i < size_of(matrices); ++i)
      TBE_DETAIL_TRY(check_matrix<Device>(matrices.data()[i], i, {rows, Span(blocks.widths)[i]}).about(name));
    return {};
  }
};

template <class Sources, class Targets, class Device>
Status permute(PermutedSide read, const Sources& given_sources, PermutedSide written, Targets&& given_targets,
               const Device& device) {
  const auto sources = matrices_of<Device>(given_sources, read.blocks.widths);
  const auto targets = matrices_of<Device>(given_targets, written.blocks.widths);
  using From = std::remove_pointer_t<decltype(sources.data()->data)>;
  using To = std::remove_pointer_t<decltype(targets.data()->data)>;
  static_assert(!std::is_const_v<To>, "tbe: the output must not be const");
  static_assert(std::is_same_v<Stored<const From>, Stored<const To>>,
                "tbe: a permutation's inputs and outputs must have one element type");
  if constexpr (!is_matrix_view<std::decay_t<Targets>>) {
    static_assert(can_be_viewed<Targets> || is_matrix_view<std::remove_const_t<ElementOf<Targets>>>,
                  "tbe: the output cannot be a temporary container");
  }

  const std::int64_t rows = sources.empty() || lacks_memory(sources) ? 0 : sources[0].rows;
  TBE_DETAIL_TRY(read.check<Device>(sources, rows));
  TBE_DETAIL_TRY(written.check<Device>(targets, rows));
  if (rows == 0 || written.blocks.total_width == 0) return {};
  TBE_DETAIL_TRY(check_outputs_apart<Device>(targets, sources));
  return device.run(PermuteCall<From, To>{written.blocks, sources, targets, rows});
}

}  // namespace detail

namespace ops {

/// Works out the shape of a permutation's output number `output`, and so of its gradient, for inputs of `rows` rows.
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
/// `inputs` are a MatrixView, a host list of them, or one flat Span (on the CPU also a container) of whole rows.
/// `outputs` take the same forms, and have the same rows and element type. An output must share no element with an
/// input or with another output.
/// @return An error if the permutation is wrong, a matrix is missing or has the wrong shape or pointer, or an output
///   overlaps an input or another output.
template <class Inputs, class Outputs, class Device>
Status permute_pooled(const PooledPermutation& permutation, const Inputs& inputs, Outputs&& outputs,
                      const Device& device) {
  TBE_DETAIL_TRY(permutation.status());
  const auto& plan = *detail::Access::contents(permutation);
  return detail::permute({plan.backward, "input"}, inputs, {plan.forward, "output"}, std::forward<Outputs>(outputs),
                         device);
}

/// Computes the gradients of a permutation's inputs. A block gets the sum over its copies, in the outputs' order and in
/// fp32, rounded once; or zeros if it has none. The gradients are shaped like the outputs and the inputs of
/// `permute_pooled`, and take the same forms. All elements of `input_gradients` are written.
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
