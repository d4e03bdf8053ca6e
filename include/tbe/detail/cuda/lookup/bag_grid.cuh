// The grid of the kernels that give each bag a group of lanes: features along y and z, and a feature's bags along x.
#pragma once

#include <cstdint>

#include "../../../core/layout.hpp"
#include "../../kernels/calls.hpp"
#include "../runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// A grid is less than 2^16 blocks high.
inline constexpr int features_per_layer = 1 << 15;

/// What a group of lanes usually takes at once.
struct GroupLoad {
  int columns;  // Of a row, for each lane.
  int bags = 1;
};

/// `elements` is the size of the batch's output.
template <class Tuning>
dim3 bag_grid(const Layout& layout, const Bags& bags, std::int64_t elements, GroupLoad load,
              const Queue<Tuning>& queue) {
  const int features = max(bags.features, 1);
  const int lanes = min(divide_up(max(layout.max_dim(), 1), load.columns), warp_size);
  const std::int64_t for_largest = divide_up<std::int64_t>(bags.batch_size, warp_size / lanes * load.bags);
  // Blocks that a small or narrow feature has no use for leave at once, but not for free. So with many features the
  // largest gets enough to fill the device and strides over the rest.
  const std::int64_t for_mean =
      divide_up<std::int64_t>(elements, std::int64_t{features} * load.columns * load.bags * warp_size);
  const std::int64_t warps =
      min(for_largest, max(Tuning::BagGrid::mean_feature_multiple * for_mean, queue.resident_warps()));
  return {queue.blocks_for_warps(warps), static_cast<unsigned>(min(features, features_per_layer)),
          static_cast<unsigned>(divide_up(features, features_per_layer))};
}

/// It may be past the last feature.
TBE_DETAIL_DEVICE int grid_feature() { return static_cast<int>(blockIdx.z * features_per_layer + blockIdx.y); }

TBE_CUDA_NAMESPACE_END
