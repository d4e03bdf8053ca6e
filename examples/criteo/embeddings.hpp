// What training asks of the tables, whatever their type and device.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <stdexcept>
#include <string>
#include <tbe/core/layout.hpp>

#include "criteo/click_model.hpp"
#include "criteo/keys.hpp"

namespace example {

struct StepSettings {
  std::size_t batch_size = 128;
  /// The most batches that have been loaded and not yet trained on, and so the size of the ring of buffers.
  std::size_t in_flight = 3;
  /// The largest norm of a step's gradient, over all tables.
  std::optional<float> clip;
};

/// One pass over some samples, a batch at a time.
struct Pass {
  const ClickModel& model;
  /// At least one, in host memory.
  Impressions samples;
  StepSettings steps;
  /// Whether each batch also takes an optimizer step.
  bool trains = false;
  /// Is told the size of each batch once it has been run or, on a GPU, queued.
  std::function<void(std::size_t)> on_batch = [](std::size_t /*samples*/) {};
  /// The pass stops after this many batches.
  std::size_t most_steps = SIZE_MAX;
  /// If that is before its end, this is told how many batches are in flight, and may save the tables with them.
  std::function<void(std::size_t)> on_stop = [](std::size_t /*batches*/) {};

  std::size_t batch_count() const { return (samples.size() + steps.batch_size - 1) / steps.batch_size; }
  std::size_t largest_batch() const { return batch(0).size(); }
  /// The last may be short.
  Impressions batch(std::size_t number) const {
    const std::size_t first = number * steps.batch_size;
    return {samples.data() + first, std::min(steps.batch_size, samples.size() - first)};
  }
};

inline double finite_loss(double loss) {
  if (!std::isfinite(loss)) throw std::runtime_error("training diverged; try a lower --lr");
  return loss;
}

/// The program's own strings in a checkpoint.
using Notes = std::map<std::string, std::string>;

/// The tables, with the loop that trains them.
class Embeddings {
 public:
  virtual ~Embeddings() = default;

  /// Returns the sum of the samples' log losses, each from before its step. Throws if that is not finite.
  virtual double run(const Pass& pass) = 0;
  /// Replaces the file with a checkpoint.
  virtual void save(const std::string& path, const Notes& notes) const = 0;
  virtual KeyTotals key_totals() const = 0;
  virtual Admissions admissions() const = 0;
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

Notes read_notes(const std::string& path);

/// A line for each device, with its combinations of optimizer and precision.
std::string offered_combinations();

/// Throws if the settings name something that is not on offer.
std::unique_ptr<Embeddings> make_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings);

}  // namespace example
