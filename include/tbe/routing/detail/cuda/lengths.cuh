// Between lengths and offsets, and reordering the features that they describe. That has a thread for each element of
// the output, so that uneven features cost nothing.
#pragma once

#include "../../../detail/cuda/cub.cuh"
#include "../../../detail/cuda/faults.cuh"
#include "../calls.hpp"

TBE_CUDA_NAMESPACE_BEGIN

/// Routing kernels only flag their lowest bad place. One thread then describes it, and records it as any fault.
TBE_DETAIL_DEVICE void flag_place(FaultRecord* record, std::int64_t place) {
  atomicMax(reinterpret_cast<unsigned long long*>(&record->pending), ~static_cast<unsigned long long>(place));
}

template <class Checks>
struct Inspection {
  Checks checks;
  FaultRecord* record;
};

template <class Checks>
TBE_DETAIL_KERNEL void flag_faults(const Inspection<Checks> inspection) {
  for_each_thread(inspection.checks.places(), [&](std::int64_t place) {
    if (inspection.checks.fault_at(place).code != Code::ok) flag_place(inspection.record, place);
  });
}

template <class Checks>
TBE_DETAIL_KERNEL void describe_flagged(const Inspection<Checks> inspection) {
  FaultRecord& record = *inspection.record;
  if (record.pending == 0) return;
  record_routing_fault(&record, inspection.checks.fault_at(static_cast<std::int64_t>(~record.pending)));
  record.pending = 0;
}

/// Follows a kernel that flags places itself.
template <class Checks, class Tuning>
Status describe(const Checks& checks, FaultRecord* record, const Queue<Tuning>& queue) {
  return queue.with_threads(1).launch(describe_flagged, 1, Inspection<Checks>{checks, record});
}

template <class length_t, class offset_t>
TBE_DETAIL_KERNEL void stage_lengths(const LengthSum<length_t, offset_t> sum) {
  if (thread_index() == 0) sum.offsets[0] = 0;
  for_each_thread(sum.places(), [&](auto bag) { sum.offsets[bag + 1] = static_cast<offset_t>(sum.lengths[bag]); });
}

/// Fills the offsets of a LengthSum, and checks them.
template <class Lengths, class Tuning>
Status sum_lengths(const Lengths& sum, const ScanScratch& scratch, FaultRecord* record, const Queue<Tuning>& queue) {
  TBE_DETAIL_TRY(queue.launch_threads(stage_lengths, sum.places(), sum));
  TBE_DETAIL_TRY(running_sum(Span(sum.offsets + 1, sum.places()), scratch.bytes, queue));
  TBE_DETAIL_TRY(queue.launch_threads(flag_faults, sum.places(), Inspection<Lengths>{sum, record}));
  return describe(sum, record, queue);
}

template <class length_t, class offset_t, class Tuning>
Status run(const LengthsToOffsetsCall<length_t, offset_t>& call, const Queue<Tuning>& queue) {
  return sum_lengths(call.sum, call.scratch, call.record, queue.with(typename Tuning::Routing{}));
}

template <class Call>
TBE_DETAIL_KERNEL void subtract_offsets(const Call call) {
  for_each_thread(call.places(), [&](std::int64_t bag) {
    call.lengths[bag] = call.length_of(bag);
    if (call.fault_at(bag).code != Code::ok) flag_place(call.record, bag);
  });
}

template <class offset_t, class length_t, class Tuning>
Status run(const OffsetsToLengthsCall<offset_t, length_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  TBE_DETAIL_TRY(queue.launch_threads(subtract_offsets, call.places(), call));
  return describe(call, call.record, queue);
}

/// Fills `input_starts`, and stages each output feature's number of indices. Bad lengths give some that are in range.
template <class Call>
TBE_DETAIL_KERNEL void measure_features(const Call call) {
  const ReorderScratch& scratch = call.scratch;
  const auto start_of = [&](int feature) {
    return max<std::int64_t>(0, min(scratch.offsets[scratch.input_bag_starts[feature]], count_of(call.input.indices)));
  };
  if (thread_index() == 0) scratch.output_starts[0] = 0;
  for_each_thread(call.input_features, [&](int feature) { scratch.input_starts[feature] = start_of(feature); });
  for_each_thread(call.output_features, [&](int feature) {
    const int source = scratch.sources[feature];
    scratch.output_starts[feature + 1] = max<std::int64_t>(0, start_of(source + 1) - start_of(source));
  });
}

template <class Call>
TBE_DETAIL_KERNEL void copy_features(const Call call) {
  const ReorderScratch& scratch = call.scratch;
  const auto source_of = [&](std::int64_t place, const std::int64_t* input_starts, const std::int64_t* output_starts) {
    const int feature = first_where(0, call.output_features - 1, [&](int f) { return output_starts[f + 1] > place; });
    return input_starts[scratch.sources[feature]] + place - output_starts[feature];
  };
  if (thread_index() == 0 && call.fault_at(0).code != Code::ok) flag_place(call.record, 0);
  for_each_thread(count_of(call.output.lengths), [&](std::int64_t bag) {
    call.output.lengths[bag] = call.input.lengths[source_of(bag, scratch.input_bag_starts, scratch.output_bag_starts)];
  });
  const std::int64_t indices = min(scratch.output_starts[call.output_features], count_of(call.output.indices));
  for_each_thread(indices, [&](std::int64_t position) {
    const std::int64_t source = source_of(position, scratch.input_starts, scratch.output_starts);
    call.output.indices[position] = call.input.indices[source];
    if (!call.input.weights.empty()) call.output.weights[position] = call.input.weights[source];
  });
}

template <class index_t, class length_t, class Tuning>
Status run(const PermuteFeaturesCall<index_t, length_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  TBE_DETAIL_TRY(sum_lengths(length_sum_of(call.input, call.scratch.offsets), call.scratch.scan, call.record, queue));
  TBE_DETAIL_TRY(queue.launch_threads(measure_features, max(call.input_features, call.output_features), call));
  const Span ends(call.scratch.output_starts + 1, call.output_features);
  TBE_DETAIL_TRY(running_sum(ends, call.scratch.scan.bytes, queue));
  const std::int64_t elements = max(size_of(call.output.lengths), size_of(call.output.indices));
  TBE_DETAIL_TRY(queue.launch_threads(copy_features, elements, call));
  return describe(call, call.record, queue);
}

TBE_CUDA_NAMESPACE_END
