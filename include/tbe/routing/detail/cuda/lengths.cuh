// Between lengths and offsets.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../../detail/cuda/runtime.cuh"
#include "../../../detail/cuda/scan.cuh"
#include "../calls.hpp"
#include "faults.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Turns the sizes from `starts[1]` on into ends. Unsigned, so that bad ones wrap around.
template <class T, class Tuning>
Status sizes_to_ends(T* starts, std::int64_t count, const ScanScratch& scratch, const Queue<Tuning>& queue) {
  if (count == 0) return {};
  return running_sum(Span(reinterpret_cast<std::make_unsigned_t<T>*>(starts + 1), count), scratch.bytes, queue);
}

template <class length_t, class offset_t>
TBE_DETAIL_KERNEL void stage_lengths(const LengthSum<length_t, offset_t> sum) {
  if (thread_index() == 0) sum.offsets[0] = 0;
  for_each_thread(sum.places(),
                  [&](std::int64_t bag) { sum.offsets[bag + 1] = static_cast<offset_t>(sum.lengths[bag]); });
}

template <class length_t, class offset_t, class Tuning>
Status run(const LengthsToOffsetsCall<length_t, offset_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  TBE_DETAIL_TRY(
      queue.launch(stage_lengths<length_t, offset_t>, queue.blocks_for_threads(call.sum.places()), call.sum));
  TBE_DETAIL_TRY(sizes_to_ends(call.sum.offsets, call.sum.places(), call.scratch, queue));
  return inspect(call.sum, call.record, queue);
}

/// Puts the offsets of a call's input in its scratch, and checks them.
template <class Call, class Tuning>
Status sum_input_lengths(const Call& call, const Queue<Tuning>& queue) {
  using length_t = typename decltype(call.input.lengths)::element_type;
  return run(
      LengthsToOffsetsCall<std::remove_const_t<length_t>, std::int64_t>{length_sum_of(call.input, call.scratch.offsets),
                                                                        call.scratch.scan, call.record},
      queue);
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
  TBE_DETAIL_TRY(queue.launch(subtract_offsets<OffsetsToLengthsCall<offset_t, length_t>>,
                              queue.blocks_for_threads(call.places()), call));
  return describe(call, call.record, queue);
}

TBE_CUDA_NAMESPACE_END
