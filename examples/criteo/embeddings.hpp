// What training asks of the tables, whatever their type and device.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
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
  /// Replaces the file with a checkpoint.
  virtual void save(const std::string& path) const = 0;
};

struct EmbeddingSettings {
  std::string device = "cpu";
  std::string optimizer = "rowwise_adagrad";
  std::string precision = "fp32";
  /// By default the one that suits the optimizer.
  std::optional<float> lr;
  /// Every value starts between minus this and this.
  float initial_range = 0.01F;
  std::uint64_t seed = 1;
  /// A checkpoint to start from. Its rate holds unless `lr` is given.
  std::optional<std::string> resume;
};

/// Throws if this build cannot save or resume.
void require_checkpoints();

/// A line for each device, with its combinations of optimizer and precision.
std::string offered_combinations();

/// Throws if the settings name something that is not on offer.
std::unique_ptr<Embeddings> make_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings);

}  // namespace example
