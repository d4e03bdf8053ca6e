// The passes before an update: those that find values which are not finite, and those of an optimizer's hooks.
#pragma once

#include "../../kernels/hooks.hpp"
#include "../faults.cuh"
#include "../group.cuh"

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
  return queue.launch_threads(find_not_finite, call.gradient.rows * call.gradient.cols, call);
}

/// A warp reads the entries of each run. `Job` is a Summing.
template <class Job>
TBE_DETAIL_KERNEL void skip_if_terms_not_finite(const TBE_DETAIL_IN_PLACE Job job) {
  if (!guard_is_on(job.tables.step) || has_fault(job.plan.summary->faults)) return;
  bool finite = true;
  for (unsigned first = warp_index(); first < static_cast<unsigned>(job.entries); first += warp_count()) {
    const auto begin = static_cast<std::int32_t>(first);
    for (std::int32_t entry = begin; entry < begin + job.plan.lengths[begin]; ++entry) {
      const float* values = job.terms.row(entry, job.terms.place(entry));
      for (int column = lane_index(); column < job.tables.tables[job.plan.tables[begin]].dim; column += warp_size)
        finite &= is_finite(values[column]);
    }
  }
  if (!finite) job.tables.step->skip = 1;
}

struct CounterPass : MaxCounterCall {
  const PlanSummary* summary;

  TBE_DETAIL_DEVICE bool is_due() const {
    return MaxCounterCall::is_due() && !has_fault(summary->faults) && tables.faults->stops_update.code == Code::ok;
  }
};

template <class Call>
TBE_DETAIL_KERNEL void drop_max_counter(const Call call) {
  if (thread_index() == 0 && call.is_due()) call.tables.step->max_counter = 1;
}

template <class Call>
TBE_DETAIL_KERNEL void raise_max_counter(const Call call) {
  if (!call.is_due()) return;
  std::int32_t largest = 0;
  for (std::int64_t table = call.among.begin; table < call.among.end; ++table) {
    const Span<const float> counters = call.counters(table);
    for_each_thread<std::int64_t>(counters.size(),
                                  [&](std::int64_t row) { largest = max(largest, Call::order_of(counters[row])); });
  }
  // A replayed prefetch may be evicting meanwhile. It notes a counter before it resets it, so the notes are read last.
  __threadfence();
  for (std::int64_t table = call.among.begin; table < call.among.end; ++table)
    largest = max(largest, call.evicted(table));
  largest = largest_of_lanes(largest, all_lanes, warp_size);
  if (lane_index() == 0)
    atomicMax(reinterpret_cast<std::int32_t*>(&call.tables.step->max_counter), Call::order_of(Call::above(largest)));
}

/// Only the device knows the step, so these are launched every time, on a small grid.
template <class Tuning>
Status run(const Layout& layout, const MaxCounterCall& given, const Queue<Tuning>& queue) {
  Arena storage(given.plan);
  const CounterPass call{given, PlanArrays(storage, layout, {}).summary};
  if (call.restarts) TBE_DETAIL_TRY(queue.launch(drop_max_counter, 1, call));
  const std::int64_t rows =
      layout.rows_before(static_cast<int>(call.among.end)) - layout.rows_before(static_cast<int>(call.among.begin));
  return queue.launch_threads(raise_max_counter, min(rows, queue.resident_warps() * warp_size), call);
}

template <class Call>
TBE_DETAIL_KERNEL void weigh_by_missed_decay(const TBE_DETAIL_IN_PLACE Call call) {
  const auto& lookup = call.lookup;
  for_each_thread(lookup.id_count, [&](std::int64_t position) {
    if (!lookup.in_bags(position)) return;
    const auto ends_later = [&](int feature) { return lookup.offsets[lookup.bags.first_of(feature + 1)] > position; };
    call.weigh_anywhere(position, first_where(0, lookup.bags.features - 1, ends_later));
  });
}

template <class index_t, class Tuning>
Status run(const Layout& /*layout*/, const ShareCall<index_t>& call, const Queue<Tuning>& queue) {
  return queue.launch_threads(weigh_by_missed_decay, call.lookup.id_count, call);
}

TBE_CUDA_NAMESPACE_END
