// Whether a whole gradient is finite.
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

TBE_CUDA_NAMESPACE_END
