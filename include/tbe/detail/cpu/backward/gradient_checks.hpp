// Passes over a whole gradient: whether it is finite, and clipping it by its norm.
#pragma once

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>

#include "../../../core/float16.hpp"
#include "../../calls.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class grad_t, class Tuning>
Status run(const Layout& /*layout*/, const FiniteCall<grad_t>& call, const Context<Tuning>& context) {
  call.step->guard = 1;
  const MatrixView<const grad_t> gradient = call.gradient;
  const Range all{0, gradient.rows * gradient.cols};
  const std::int64_t tasks = context.team.tasks_for(all.size() * std::int64_t{sizeof(grad_t)});
  context.team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) {
    int found = 0;
    for (Range left = all.share(task, tasks); left.size() > 0;) {
      const std::int64_t column = left.begin % gradient.cols;
      const Span values(gradient.row(left.begin / gradient.cols) + column, min(gradient.cols - column, left.size()));
      for (const grad_t& value : values) found |= is_finite(value) ? 0 : 1;
      left.begin += size_of(values);
    }
    if (found != 0) __atomic_store_n(&call.step->skip, 1, __ATOMIC_RELAXED);
  });
  return {};
}

template <class Tuning>
Status run(const Layout& /*layout*/, const ClipCall& call, const Context<Tuning>& context) {
  const MatrixView<float>& values = call.gradient.values;
  const Range entries{0, call.entries()};
  // The slices are fixed, so that the sum does not depend on the threads.
  const auto each_slice = [&](auto body) {
    context.team.for_bytes(entries.size() * values.cols * std::int64_t{sizeof(float)})
        .run(ClipCall::slices, [&](std::int64_t slice, Worker& /*worker*/) {
          const Range own = entries.share(slice, ClipCall::slices);
          for (std::int64_t entry = own.begin; entry < own.end; ++entry)
            body(slice, Span(values.row(entry), values.cols));
        });
  };
  std::fill_n(call.sums, ClipCall::slices, 0.0);
  each_slice([&](std::int64_t slice, Span<float> row) {
    call.sums[slice] +=
        std::transform_reduce(row.begin(), row.end(), 0.0, std::plus<>(), [](double x) { return x * x; });
  });
  const float factor = clip_factor(call.clip, std::accumulate(call.sums, call.sums + ClipCall::slices, 0.0));
  if (call.clip.factor != nullptr) *call.clip.factor = factor;
  if (factor == 1) return {};
  each_slice([&](std::int64_t /*slice*/, Span<float> row) {
    for (float& value : row) value *= factor;
  });
  return {};
}

TBE_CPU_NAMESPACE_END
