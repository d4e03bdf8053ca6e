// The click model's two kernels, which stand for the rest of an engine: its input, and its dense layers.
#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

#include "criteo/cuda_resources.cuh"
#include "criteo/sample_loss.hpp"

namespace example {

/// What the model reads and writes for a batch, all on the GPU.
struct Scoring {
  FactorisationMachine machine;
  Impressions batch;
  const float* pooled;
  float* gradient;
  /// Each sample adds its loss to the entry for its place in the batch. Without atomics, every run has the same sum.
  double* losses;
};

namespace kernels {

inline constexpr unsigned block_threads = 128;

/// Eight neighbours in a warp, which read a factor of the default width in one request.
struct WarpLanes {
  static constexpr std::size_t count = 8;
  std::size_t index;

  __device__ float total(float value) const {
    const unsigned group = 0xffU << (threadIdx.x % warpSize - index);
    for (int distance = count / 2; distance > 0; distance /= 2) value += __shfl_xor_sync(group, value, distance);
    return value;
  }
};

/// The ids of `ClickModel::fill_bags`. The grid has a row of blocks for each feature.
static __global__ void write_ids(Impressions batch, bool keyed, std::int64_t* indices) {
  const std::size_t sample = blockIdx.x * block_threads + threadIdx.x;
  if (sample < batch.size())
    indices[blockIdx.y * batch.size() + sample] = batch[sample].id(blockIdx.y % click_columns, keyed);
}

static __global__ void score(Scoring scoring) {
  extern __shared__ float sums[];
  const std::size_t sample = (blockIdx.x * block_threads + threadIdx.x) / WarpLanes::count;
  if (sample >= scoring.batch.size()) return;
  const WarpLanes lanes{threadIdx.x % WarpLanes::count};
  const std::size_t start = sample * scoring.machine.width();
  const SampleMemory memory{scoring.pooled + start, scoring.gradient + start,
                            sums + threadIdx.x / WarpLanes::count * scoring.machine.dim};
  const double loss = scoring.machine.loss_and_gradient(scoring.batch[sample].clicked, memory, lanes);
  if (lanes.index == 0) scoring.losses[sample] += loss;
}

inline unsigned blocks_for(std::size_t threads) {
  return static_cast<unsigned>((threads + block_threads - 1) / block_threads);
}

}  // namespace kernels

inline void queue_ids(Impressions batch, bool keyed, std::int64_t* indices, cudaStream_t stream) {
  using namespace kernels;
  write_ids<<<dim3(blocks_for(batch.size()), ids_per_sample), block_threads, 0, stream>>>(batch, keyed, indices);
  check(cudaGetLastError());
}

inline void queue_scoring(const Scoring& scoring, cudaStream_t stream) {
  using namespace kernels;
  const std::size_t shared_bytes = block_threads / WarpLanes::count * scoring.machine.dim * sizeof(float);
  score<<<blocks_for(scoring.batch.size() * WarpLanes::count), block_threads, shared_bytes, stream>>>(scoring);
  check(cudaGetLastError());
}

}  // namespace example
