// Copying and summing column blocks.
#pragma once

#include "../../core/pooled_permutation.hpp"
#include "chunk.cuh"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// As many sums as fit in a kernel's argument, so that a permutation needs no device memory and a graph captures it.
template <class T>
struct BlockParcel {
  static constexpr int capacity = 232;
  static_assert(capacity > most_block_copies);

  struct Block {
    T* data;
    std::int32_t stride;
    std::int32_t width;
  };

  Block blocks[capacity];             // Each target, followed by its terms.
  std::uint8_t starts[capacity + 1];  // Where each target is, and a closing entry.
  std::int32_t rows;
};

/// The grid's y picks a sum, and its threads along x take the chunks of all rows in turn.
template <class T>
TBE_DETAIL_KERNEL void sum_blocks(const TBE_DETAIL_IN_PLACE BlockParcel<T> parcel) {
  constexpr int size = widest_chunk<T>;
  const int first_term = parcel.starts[blockIdx.y] + 1;
  const int end = parcel.starts[blockIdx.y + 1];
  const auto target = parcel.blocks[first_term - 1];
  for_each_cell(parcel.rows, divide_up<unsigned>(target.width, size), [&](std::int64_t row, unsigned chunk) {
    const int column = static_cast<int>(chunk * size);
    const int count = target.width - column;
    const auto load = [&](int term) {
      return Chunk<T, size>::load(parcel.blocks[term].data + row * parcel.blocks[term].stride + column, count);
    };
    Chunk<T, size> result = first_term < end ? load(first_term) : Chunk<T, size>{};
    if (first_term + 1 < end) {
      Floats<size> total = result.floats();
      for (int term = first_term + 1; term < end; ++term) {
        const Floats<size> values = load(term).floats();
        unrolled<size>([&](int i) { total[i] += values[i]; });
      }
      result = Chunk<T, size>::nearest(total);
    }
    result.store(target.data + row * target.stride + column, count);
  });
}

template <class From, class To, class Tuning>
Status run(const PermuteCall<From, To>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Permute{});
  using T = Stored<To>;
  constexpr std::int64_t elements_per_thread = std::int64_t{Tuning::Permute::chunks_per_thread} * widest_chunk<T>;
  const Span sums(call.blocks.sums);
  for (const BlockSum* sum = sums.begin(); sum != sums.end();) {
    BlockParcel<T> parcel{};
    parcel.rows = static_cast<std::int32_t>(call.rows);
    unsigned targets = 0;
    int used = 0;
    std::int32_t widest = 0;
    for (; sum != sums.end() && used + sum->term_count < parcel.capacity; ++sum) {
      const auto add = [&](const T* data, std::int64_t stride) {
        parcel.blocks[used++] = {const_cast<T*>(data), static_cast<std::int32_t>(stride), sum->width};
      };
      add(call.target(sum->target, 0), call.targets[sum->target.matrix].stride);
      for (const BlockPlace term : Span(call.blocks.terms.data() + sum->first_term, sum->term_count))
        add(call.source(term, 0), call.sources[term.matrix].stride);
      parcel.starts[++targets] = static_cast<std::uint8_t>(used);
      widest = max(widest, sum->width);
    }
    const unsigned blocks = queue.blocks_for_threads(divide_up(call.rows * widest, elements_per_thread));
    TBE_DETAIL_TRY(queue.launch(sum_blocks, dim3(blocks, targets), parcel));
  }
  return {};
}

TBE_CUDA_NAMESPACE_END
