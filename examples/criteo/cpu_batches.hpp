// The batches of a pass on the CPU, where the library reads and writes the caller's vectors as they are.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <vector>

#include "criteo/embeddings.hpp"

namespace example {

class CpuBatches {
 public:
  CpuBatches(const Pass& pass, const tbe::Cpu& /*device*/) : pass_(pass), ring_(pass.steps.in_flight) {}

  /// One thread, so that the loader does not start a second team beside that of the steps.
  static tbe::Cpu loader_device() { return tbe::Cpu(1); }

  /// The loader's thread puts a batch into its place in the ring.
  void begin_load(std::size_t number) { pass_.model.fill_bags(pass_.batch(number), ring_[number % ring_.size()]); }
  /// Only a device with queues has anything to do here, or in `end_step`.
  void end_load(std::size_t /*number*/) {}

  tbe::Batch<std::int64_t> ids(std::size_t number) const {
    const Bags& bags = ring_[number % ring_.size()];
    return {bags.indices, bags.offsets};
  }

  /// Returns the memory for the batch's lookup.
  tbe::Span<float> begin_step(std::size_t number) {
    pooled_.resize(pass_.batch(number).size() * pass_.model.machine().width());
    return pooled_;
  }
  /// Runs the model on that lookup, and returns its gradient.
  tbe::Span<const float> score(std::size_t number) {
    loss_ += finite_loss(pass_.model.loss_and_gradient(pass_.batch(number), pooled_, gradient_));
    return gradient_;
  }
  void end_step(std::size_t /*number*/) {}

  double total_loss() const { return loss_; }

 private:
  const Pass& pass_;
  std::vector<Bags> ring_;
  std::vector<float> pooled_;
  std::vector<float> gradient_;
  double loss_ = 0;
};

}  // namespace example
