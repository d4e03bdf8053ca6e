// One pass under one tuning. tune.py compiles each in a file of its own, which gets only that pass's kernels.
#pragma once

#include <cstddef>
#include <cstdint>
#include <string>
#include <tbe/cuda.cuh>
#include <vector>

#include "../../device_array.hpp"
#include "../card.hpp"

namespace bench {

/// What all the trials of a case share.
struct Inputs {
  const Workload& workload;
  const std::string& variant;
  int rounds;
  /// The ids have the types that they have in the comparison with FBGEMM.
  const DeviceBatches<std::int64_t, tbe::Cuda>& batches;
  const DeviceBatches<std::int32_t, tbe::Cuda>& served_batches;
  /// Both have room for the largest batch.
  tbe::Span<float> output;
  tbe::Span<const float> gradient;
};

struct Trial {
  double device_us;
  /// Of all that the pass wrote. No tuning may change a bit of that.
  std::uint64_t checksum;
};

/// Makes a trial known to `main`, and returns true.
bool add_trial(const std::string& name, Trial (*run)(const Inputs&));
/// Of an even number of bytes on the GPU.
std::uint64_t checksum(const void* data, std::size_t bytes);
/// Writes bytes that are small enough to be finite as any part of a half.
void fill_with_codes(tbe::Span<std::byte> bytes);

template <class Bags, class Batches>
Trial try_lookups(const Bags& bags, const Batches& batches, const Inputs& inputs) {
  const auto look_up = [&](int batch) {
    bags.forward(batches[batch], tbe::Span{inputs.output.data(), bags.output_shape(batches[batch]).size()});
  };
  // Otherwise a lookup that skipped a bag would pass on what the trial before it left there.
  tbe::check(bags.device().fill(inputs.output, 0));
  look_up(0);
  const std::uint64_t written = checksum(inputs.output.data(), inputs.output.size() * sizeof(float));
  const Timing timing = time_calls(look_up, inputs.rounds);
  bags.synchronize();
  return {timing.device_us, written};
}

template <class Tuning, class emb_t, class Optimizer, class Pooling>
struct TrainingTrials {
  using Bags = tbe::EmbeddingBags<std::int64_t, emb_t, Optimizer, Pooling, tbe::BasicCuda<Tuning>>;

  static Trial forward(const Inputs& inputs) {
    Bags bags(inputs.workload.layout());
    bags.initialize({-0.5F, 0.5F});
    return try_lookups(bags, inputs.batches, inputs);
  }

  static Trial backward(const Inputs& inputs) {
    Bags bags(inputs.workload.layout());
    bags.initialize({-0.5F, 0.5F});
    const auto step = [&](int number) {
      const tbe::Batch<std::int64_t>& batch = inputs.batches[number];
      bags.backward(batch, tbe::Span{inputs.gradient.data(), bags.output_shape(batch).size()});
    };
    const Timing timing = time_calls(step, inputs.rounds);
    bags.synchronize();
    // Each batch was stepped on several times, so a wrong optimizer state has reached the weights too.
    std::uint64_t written = 0;
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      const tbe::MatrixView<emb_t> weights = bags.memory(table).weights;
      written = 31 * written + checksum(weights.data, weights.shape().size() * sizeof(emb_t));
    }
    return {timing.device_us, written};
  }
};

template <class Tuning>
struct ServingTrials {
  static Trial lookup(const Inputs& inputs) {
    tbe::QuantizedOptions options;
    options.row_alignment = gpu_row_alignment;
    const std::vector formats(inputs.workload.features.size(), tbe::row_format_named(inputs.variant).value());
    tbe::QuantizedBags<std::int32_t, tbe::Sum, tbe::BasicCuda<Tuning>> bags(inputs.workload.layout(), formats, options);
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      const tbe::MatrixView<std::byte> rows = bags.memory(table).rows;
      fill_with_codes({rows.data, rows.rows * rows.stride});
    }
    return try_lookups(bags, inputs.served_batches, inputs);
  }
};

}  // namespace bench
