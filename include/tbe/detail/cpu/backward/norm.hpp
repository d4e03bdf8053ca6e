// The norm of a sparse gradient, and clipping by it.
#pragma once

#include <cstdint>
#include <functional>
#include <numeric>

#include "../../sparse_calls.hpp"
#include "../abi.hpp"
#include "../dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class Tuning>
Status run(const Layout& /*layout*/, const NormCall& call, const Context<Tuning>& context) {
  const Range entries = call.entries();
  const std::int64_t floats = min(floats_in(call.gradient), entries.size() * call.gradient.values.cols);
  const Team team = context.team.for_bytes(floats * std::int64_t{sizeof(float)});
  double squares = 0;
  if (call.sums_squares()) {
    team.run(NormCall::slices, [&](std::int64_t slice, Worker& /*worker*/) {
      const Range own = entries.share(slice, NormCall::slices);
      double sum = 0;
      for (std::int64_t entry = own.begin; entry < own.end; ++entry) {
        const Span<float> row = call.values(entry, true);
        sum += std::transform_reduce(row.begin(), row.end(), 0.0, std::plus<>(), [](double x) { return x * x; });
      }
      call.sums[slice] = sum;
    });
    squares = std::accumulate(call.sums, call.sums + NormCall::slices, 0.0);
  }
  const double norm = call.norm(squares);
  call.report(norm);
  const double factor = call.factor(norm);
  if (!call.scales(factor)) return {};
  team.run(NormCall::slices, [&](std::int64_t slice, Worker& /*worker*/) {
    const Range own = entries.share(slice, NormCall::slices);
    for (std::int64_t entry = own.begin; entry < own.end; ++entry) {
      for (float& value : call.values(entry, false)) value = static_cast<float>(value * factor);
    }
  });
  return {};
}

TBE_CPU_NAMESPACE_END
