// The norm of a sparse gradient, and clipping by it.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../kernels/sparse_calls.hpp"
#include "../runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

TBE_DETAIL_DEVICE double warp_sum(double value) {
  for (int distance = warp_size / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(all_lanes, value, distance);
  return value;
}

/// A warp takes a slice of the entries: a lane each of the narrow ones, and all lanes together each of the others.
template <class Body>
TBE_DETAIL_DEVICE void for_each_in_slice(const NormCall& call, std::int64_t slice, bool for_norm, Body body) {
  constexpr std::size_t narrow = 8;
  const Range entries = call.entries().share(slice, NormCall::slices);
  for (std::int64_t first = entries.begin; first < entries.end; first += warp_size) {
    const std::int64_t entry = first + lane_index();
    const Span<float> own = entry < entries.end ? call.values(entry, for_norm) : Span<float>();
    if (own.size() <= narrow) {
      for (float& value : own) body(value);
    }
    for (unsigned wide = __ballot_sync(all_lanes, own.size() > narrow); wide != 0; wide &= wide - 1) {
      const Span<float> row = call.values(first + __ffs(static_cast<int>(wide)) - 1, for_norm);
      for (int column = lane_index(); column < static_cast<int>(row.size()); column += warp_size) body(row[column]);
    }
  }
}

template <class Call>
TBE_DETAIL_KERNEL void sum_squares(const Call call) {
  for (unsigned slice = warp_index(); slice < Call::slices; slice += warp_count()) {
    double squares = 0;
    for_each_in_slice(call, slice, true, [&](double value) { squares += value * value; });
    squares = warp_sum(squares);
    if (lane_index() == 0) call.sums[slice] = squares;
  }
}

/// One warp adds up the slices, reports, and leaves the factor in place of the first sum.
template <class Call>
TBE_DETAIL_KERNEL void find_norm(const Call call) {
  double squares = 0;
  if (call.sums_squares()) {
    for (int slice = lane_index(); slice < Call::slices; slice += warp_size) squares += call.sums[slice];
  }
  squares = warp_sum(squares);
  if (lane_index() != 0) return;
  const double norm = call.norm(squares);
  call.report(norm);
  call.sums[0] = call.factor(norm);
}

template <class Call>
TBE_DETAIL_KERNEL void scale_to_norm(const Call call) {
  const double factor = call.sums[0];
  for (unsigned slice = warp_index(); slice < Call::slices && call.scales(factor); slice += warp_count())
    for_each_in_slice(call, slice, false, [&](float& value) { value = static_cast<float>(value * factor); });
}

template <class Tuning>
Status run(const Layout& /*layout*/, const NormCall& call, const Queue<Tuning>& queue) {
  using Call = Dependent<NormCall, Tuning>;
  const unsigned blocks = queue.blocks_for_warps(NormCall::slices);
  if (call.sums_squares()) TBE_DETAIL_TRY(queue.launch(sum_squares<Call>, blocks, call));
  TBE_DETAIL_TRY(queue.launch(find_norm<Call>, 1, call, warp_size));
  return call.result != nullptr ? Status{} : queue.launch(scale_to_norm<Call>, blocks, call);
}

TBE_CUDA_NAMESPACE_END
