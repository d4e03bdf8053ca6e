// Reordering features: a thread for each element of the output, so that uneven features cost nothing.
#pragma once

#include <cstdint>

#include "../../../detail/cuda/runtime.cuh"
#include "../calls.hpp"
#include "faults.cuh"
#include "lengths.cuh"

TBE_CUDA_NAMESPACE_BEGIN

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
  using Call = PermuteFeaturesCall<index_t, length_t>;
  TBE_DETAIL_TRY(sum_input_lengths(call, queue));
  TBE_DETAIL_TRY(queue.launch(measure_features<Call>,
                              queue.blocks_for_threads(max(call.input_features, call.output_features)), call));
  TBE_DETAIL_TRY(sizes_to_ends(call.scratch.output_starts, call.output_features, call.scratch.scan, queue));
  const std::int64_t elements = max(size_of(call.output.lengths), size_of(call.output.indices));
  TBE_DETAIL_TRY(queue.launch(copy_features<Call>, queue.blocks_for_threads(elements), call));
  return describe(call, call.record, queue);
}

TBE_CUDA_NAMESPACE_END
