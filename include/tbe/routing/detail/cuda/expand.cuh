// Expanding a deduplicated batch's rows, and summing their gradients. Features go along y, and their elements along x.
#pragma once

#include "bucketize.cuh"

TBE_CUDA_NAMESPACE_BEGIN

template <class Tuning>
dim3 feature_grid(int features, std::int64_t threads, const Queue<Tuning>& queue) {
  constexpr int most_along_y = 65535;
  const auto rows = static_cast<unsigned>(min(max(features, 1), most_along_y));
  return {divide_up(queue.blocks_for_threads(threads), rows), rows};
}

template <class Unit, class index_t, class value_t>
TBE_DETAIL_DEVICE void expand_feature(const ExpandCall<index_t, value_t>& call, unsigned feature, DistinctBlock block) {
  const auto units = static_cast<unsigned>(block.dim * sizeof(value_t) / sizeof(Unit));
  const auto* from = reinterpret_cast<const Unit*>(call.distinct + block.first_element);
  for_each_cell(call.inverse.samples, units, [&](std::int64_t sample, unsigned unit) {
    const std::int64_t bag = call.inverse.of(feature)[sample];
    if (unit == 0 && block.is_bad(bag)) flag_place(call.record, std::int64_t{feature} * call.inverse.samples + sample);
    reinterpret_cast<Unit*>(call.full.row(sample) + block.column)[unit] =
        block.has_bag(bag) ? from[bag * units + unit] : Unit{};
  });
}

template <class index_t, class value_t>
TBE_DETAIL_KERNEL void expand_rows(const ExpandCall<index_t, value_t> call) {
  for (unsigned feature = blockIdx.y; feature < call.inverse.features; feature += gridDim.y) {
    const DistinctBlock block = call.inverse.blocks[feature];
    const std::uintptr_t bits = address_bits(call.distinct + block.first_element) |
                                address_bits(call.full.data + block.column) |
                                (block.dim | call.full.stride) * sizeof(value_t);
    if (bits % sizeof(uint4) == 0) {
      expand_feature<uint4>(call, feature, block);
    } else {
      expand_feature<value_t>(call, feature, block);
    }
  }
}

template <class index_t, class value_t, class Tuning>
Status run(const ExpandCall<index_t, value_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  const std::int64_t units = call.full.rows * call.full.cols / std::int64_t{sizeof(uint4) / sizeof(value_t)};
  TBE_DETAIL_TRY(queue.launch(expand_rows, feature_grid(call.inverse.features, units + 1, queue), call));
  return describe(call.inverse, call.record, queue);
}

/// Keys each sample by its distinct bag, counted over all features. Those without one sort last.
template <class Call>
TBE_DETAIL_KERNEL void key_samples(const Call call) {
  for_each_thread(static_cast<std::int32_t>(call.inverse.places()), [&](std::int32_t position) {
    const DistinctBlock block = call.inverse.blocks[position / call.inverse.samples];
    const std::int64_t bag = call.inverse.indices[position];
    if (block.is_bad(bag)) flag_place(call.record, position);
    call.scratch.sort.keys[position] =
        static_cast<std::uint32_t>(block.has_bag(bag) ? block.first_bag + bag : call.distinct_bags);
    call.scratch.sort.positions[position] = static_cast<std::uint32_t>(position % call.inverse.samples);
  });
}

template <class Call>
TBE_DETAIL_KERNEL void find_run_ends(const Call call) {
  const auto entries = static_cast<std::uint32_t>(call.inverse.places());
  for_each_thread(static_cast<std::uint32_t>(call.distinct_bags), [&](std::uint32_t bag) {
    call.scratch.run_ends[bag] =
        first_where(0U, entries, [&](std::uint32_t entry) { return call.scratch.sort.sorted_keys[entry] > bag; });
  });
}

template <int terms_in_flight, class index_t, class grad_t, class out_t>
TBE_DETAIL_KERNEL void sum_samples(const ExpandBackwardCall<index_t, grad_t, out_t> call) {
  const std::uint32_t* ends = call.scratch.run_ends;
  for (unsigned feature = blockIdx.y; feature < call.inverse.features; feature += gridDim.y) {
    const DistinctBlock block = call.inverse.blocks[feature];
    for_each_cell(block.bags, static_cast<unsigned>(block.dim), [&](std::int64_t row, unsigned column) {
      const std::int64_t bag = block.first_bag + row;
      const std::uint32_t end = ends[bag];
      float sum = 0;
#pragma unroll terms_in_flight
      for (std::uint32_t entry = bag == 0 ? 0 : ends[bag - 1]; entry < end; ++entry)
        sum += call.full.row(call.scratch.sort.sorted_positions[entry])[block.column + column];
      call.distinct[block.first_element + row * block.dim + column] = out_t(sum);
    });
  }
}

template <class index_t, class grad_t, class out_t, class Tuning>
Status run(const ExpandBackwardCall<index_t, grad_t, out_t>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Routing{});
  const std::int64_t entries = call.inverse.places();
  TBE_DETAIL_TRY(queue.launch_threads(key_samples, entries, call));
  TBE_DETAIL_TRY(describe(call.inverse, call.record, queue));
  TBE_DETAIL_TRY(sort_positions(call.scratch.sort, entries, call.distinct_bags, queue));
  TBE_DETAIL_TRY(queue.launch_threads(find_run_ends, call.distinct_bags, call));
  return queue.launch(sum_samples<Tuning::Routing::terms_in_flight>,
                      feature_grid(call.inverse.features, size_of(call.distinct), queue), call);
}

TBE_CUDA_NAMESPACE_END
