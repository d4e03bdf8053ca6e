// What training asks of the tables, whatever their type and device.
#pragma once

#include <cstdint>
#include <memory>
#include <tbe/core/layout.hpp>
#include <vector>

#include "criteo/click_model.hpp"

namespace example {

/// All arguments are in host memory.
class Embeddings {
 public:
  virtual ~Embeddings() = default;

  /// Resizes `pooled` to one row of the layout's total width for each sample, and fills it.
  virtual void forward(const Bags& bags, std::vector<float>& pooled) = 0;
  /// One optimizer step. `gradient` is laid out like `pooled`.
  virtual void backward(const Bags& bags, const std::vector<float>& gradient) = 0;
};

struct EmbeddingSettings {
  float lr = 0.05F;
  /// Every value starts between minus this and this.
  float initial_range = 0.01F;
  std::uint64_t seed = 1;
};

std::unique_ptr<Embeddings> make_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings);

}  // namespace example
