// Whether a whole gradient is finite.
#pragma once

#include <cstdint>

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

TBE_CPU_NAMESPACE_END
