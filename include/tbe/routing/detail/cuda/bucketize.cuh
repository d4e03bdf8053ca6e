// Bucketizing: a stable sort of the positions by rank, over the whole capacity of the indices.
#pragma once

#include "lengths.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class Tuning>
Status sort_positions(const PositionSort& sort, std::int64_t count, int largest_key, const Queue<Tuning>& queue) {
  const SortArrays arrays{sort.keys, sort.positions, sort.sorted_keys, sort.sorted_positions, sort.bytes};
  return sort_pairs(arrays, count, max(bit_width(static_cast<std::uint32_t>(largest_key)), 1), queue);
}

template <class index_t, class length_t>
TBE_DETAIL_KERNEL void route_ids(const BucketizeCall<index_t, length_t> call) {
  using Counter = std::conditional_t<sizeof(length_t) == 4, unsigned, unsigned long long>;
  const BucketScratch& scratch = call.scratch;
  const std::int64_t used = call.places();
  for_each_thread(count_of(call.input.indices), [&](std::int64_t position) {
    Route route{static_cast<std::uint32_t>(call.ranks), 0};  // Spare positions sort last.
    if (position < used) {
      const std::int64_t bag = call.bag_of(position);
      const FeatureBlocks blocks = scratch.features[call.feature_of(bag)];
      const index_t id = call.input.indices[position];
      if (blocks.is_bad(id)) flag_place(call.record, position);
      route = blocks.route(id, call.ranks);
      atomicAdd(reinterpret_cast<Counter*>(&call.output.bags.lengths[route.rank * call.bags() + bag]), Counter{1});
    }
    scratch.sort.keys[position] = route.rank;
    scratch.sort.positions[position] = static_cast<std::uint32_t>(position);
    scratch.rows[position] = route.row;
  });
}

template <class index_t, class length_t>
TBE_DETAIL_KERNEL void fill_buckets(const BucketizeCall<index_t, length_t> call) {
  for_each_thread(call.places(), [&](std::int64_t place) {
    const std::uint32_t position = call.scratch.sort.sorted_positions[place];
    call.output.bags.indices[place] = static_cast<index_t>(call.scratch.rows[position]);
    if (!call.input.weights.empty()) call.output.bags.weights[place] = call.input.weights[position];
    if (!call.output.positions.empty()) call.output.positions[position] = static_cast<index_t>(place);
  });
}

template <class index_t, class length_t, class Tuning>
Status run(const BucketizeCall<index_t, length_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  if (call.bags() == 0) return {};
  const Span<length_t> lengths = call.output.bags.lengths;
  const std::int64_t capacity = size_of(call.input.indices);
  TBE_DETAIL_TRY(sum_lengths(length_sum_of(call.input, call.scratch.offsets), call.scratch.scan, call.record, queue));
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(lengths.data(), 0, lengths.size() * sizeof(length_t), queue.stream)));
  TBE_DETAIL_TRY(queue.launch_threads(route_ids, capacity, call));
  TBE_DETAIL_TRY(describe(call, call.record, queue));
  TBE_DETAIL_TRY(sort_positions(call.scratch.sort, capacity, call.ranks, queue));
  return queue.launch_threads(fill_buckets, capacity, call);
}

TBE_CUDA_NAMESPACE_END
