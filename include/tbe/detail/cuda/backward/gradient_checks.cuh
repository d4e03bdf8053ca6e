// Passes over a whole gradient: whether it is finite, and clipping it by its norm.
#pragma once

#include <cstdint>

#include "../../../core/float16.hpp"
#include "../../calls.hpp"
#include "../runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class grad_t>
TBE_DETAIL_KERNEL void find_not_finite(const FiniteCall<grad_t> call) {
  const MatrixView<const grad_t>& gradient = call.gradient;
  const bool dense = gradient.stride == gradient.cols;
  bool finite = true;
  for_each_thread(gradient.rows * gradient.cols, [&](std::int64_t i) {
    finite &= is_finite(dense ? gradient.data[i] : gradient.row(i / gradient.cols)[i % gradient.cols]);
  });
  if (thread_index() == 0) call.step->guard = 1;
  if (!finite) call.step->skip = 1;
}

template <class grad_t, class Tuning>
Status run(const Layout& /*layout*/, const FiniteCall<grad_t>& call, const Queue<Tuning>& queue) {
  return queue.launch(find_not_finite<grad_t>, queue.blocks_for_threads(call.gradient.rows * call.gradient.cols), call);
}

TBE_DETAIL_DEVICE double warp_sum(double value) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(all_lanes, value, distance);
  return value;
}

/// A warp takes a fixed slice of the entries, so that the sum does not depend on the grid.
template <class Body>
TBE_DETAIL_DEVICE void for_each_in_slice(const ClipCall& call, std::int64_t slice, Body body) {
  const Range entries = Range{0, call.entries()}.share(slice, ClipCall::slices);
  const MatrixView<float>& values = call.gradient.values;
  for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
    for (int column = lane_index(); column < values.cols; column += warp_size) body(values.row(entry)[column]);
  }
}

template <class Call>
TBE_DETAIL_KERNEL void sum_squares(const Call call) {
  for (unsigned slice = warp_index(); slice < Call::slices; slice += warp_count()) {
    double squares = 0;
    for_each_in_slice(call, slice, [&](double value) { squares += value * value; });
    squares = warp_sum(squares);
    if (lane_index() == 0) call.sums[slice] = squares;
  }
}

template <class Call>
TBE_DETAIL_KERNEL void scale_to_norm(const Call call) {
  double squares = 0;
  for (int slice = lane_index(); slice < Call::slices; slice += warp_size) squares += call.sums[slice];
  const float factor = clip_factor(call.clip, warp_sum(squares));
  if (thread_index() == 0 && call.clip.factor != nullptr) *call.clip.factor = factor;
  for (unsigned slice = warp_index(); slice < Call::slices && factor != 1; slice += warp_count()) {
    for_each_in_slice(call, slice, [&](float& value) { value *= factor; });
  }
}

template <class Tuning>
Status run(const Layout& /*layout*/, const ClipCall& call, const Queue<Tuning>& queue) {
  TBE_DETAIL_TRY(queue.launch(sum_squares<ClipCall>, queue.blocks_for_warps(ClipCall::slices), call));
  return queue.launch(scale_to_norm<ClipCall>, queue.blocks_for_warps(ClipCall::slices), call);
}

TBE_CUDA_NAMESPACE_END
