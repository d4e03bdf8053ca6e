// What training asks of the tables, whatever their type and device.
#pragma once

#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tbe/core/layout.hpp>

#include "criteo/click_model.hpp"
#include "criteo/keys.hpp"

namespace example {

/// One pass over some samples, a batch at a time.
struct Pass {
  const ClickModel& model;
  /// At least one, in host memory.
  Impressions samples;
  std::size_t batch_size;
  /// Whether each batch also takes an optimizer step.
  bool trains = false;
  /// Is told the size of each batch once it has been run or, on a GPU, queued.
  std::function<void(std::size_t)> on_batch = [](std::size_t /*samples*/) {};
};

inline double finite_loss(double loss) {
  if (!std::isfinite(loss)) throw std::runtime_error("training diverged; try a lower --lr");
  return loss;
}

/// The tables, with the loop that suits their device.
class Embeddings {
 public:
  virtual ~Embeddings() = default;

  /// Returns the sum of the samples' log losses, each from before its step. Throws if that is not finite.
  virtual double run(const Pass& pass) = 0;
  /// Replaces the file with a checkpoint.
  virtual void save(const std::string& path) const = 0;
  virtual KeyTotals key_totals() const = 0;
};

struct EmbeddingSettings {
  std::string device = "cpu";
  std::string optimizer = "rowwise_adagrad";
  std::string precision = "fp32";
  /// By default the one that suits the optimizer.
  std::optional<float> lr;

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
