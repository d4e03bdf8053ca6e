// The loop that an engine would copy. It is the same on every device.
//
//   loader thread:  prefetch 0 | prefetch 1, prefetch 2     | prefetch 3                 | ...
//   main thread:               | forward, model, backward 0 | forward, model, backward 1 | ...
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <tbe/tbe.hpp>
#include <utility>
#include <vector>

#include "common/loader.hpp"
#include "criteo/checkpoints.hpp"
#include "criteo/embeddings.hpp"

namespace example {

inline tbe::TrainingOptions training_options(const EmbeddingSettings& settings) {
  return {tbe::Bounds::fail, settings.seed, {}};
}

/// `Batches` holds a pass's batches in the device's memory, and runs the model on them: see CpuBatches.
template <class Tables, class Batches>
class TrainingLoop : public Embeddings {
 public:
  TrainingLoop(Tables tables, const EmbeddingSettings& settings) : tables_(std::move(tables)) {
    start_tables(tables_, settings);
    tables_.synchronize();
  }

  double run(const Pass& pass) override {
    const std::size_t ring = pass.steps.in_flight;
    Batches batches(pass, tables_.device());
    std::vector<tbe::PlanBuffer> plans(ring);
    if (pass.trains) reserve(pass.largest_batch(), plans);

    Loader loader(pass.batch_count(), ring, [&](std::size_t number) {
      batches.begin_load(number);
      // It admits new keys, so that the lookup sees their first values.
      if (pass.trains) tables_.prefetch(batches.ids(number), plans[number % ring], batches.loader_device());
      batches.end_load(number);
    });

    const std::size_t steps = std::min(pass.batch_count(), pass.most_steps);
    for (std::size_t number = 0; number < steps; ++number) {
      loader.wait_for(number);
      const tbe::Span<float> pooled = batches.begin_step(number);
      if (pass.trains) {
        tables_.forward(plans[number % ring], pooled);
        update(plans[number % ring], batches.score(number), pass.steps);
      } else {
        tables_.forward(batches.ids(number), pooled);
        batches.score(number);
      }
      batches.end_step(number);
      loader.release();
      tables_.poll();  // On a GPU it throws if an earlier step met a bad id, and never waits.
      pass.on_batch(pass.batch(number).size());
    }

    tables_.synchronize();  // It reports a fault of the last steps, which no poll has seen.
    const double loss = finite_loss(batches.total_loss());
    // A save is safe while the loader works. It waits only so that every run writes the same file.
    if (steps < pass.batch_count()) pass.on_stop(loader.fill_ring());
    return loss;
  }

  void save(const std::string& path, const Notes& notes) const override { save_tables(tables_, path, notes); }
  KeyTotals key_totals() const override { return key_totals_of(tables_); }
  Admissions admissions() const override { return admissions_of(tables_); }

 private:
  void reserve(std::size_t samples, std::vector<tbe::PlanBuffer>& plans) {
    const tbe::BatchLimits largest{samples * ids_per_sample, samples};
    tables_.reserve(largest);
    for (tbe::PlanBuffer& plan : plans) tables_.reserve(largest, plan);
  }

  void update(const tbe::PlanBuffer& plan, tbe::Span<const float> gradient, const StepSettings& settings) {
    if (!settings.clip) return tables_.backward(plan, gradient);
    tables_.sparse_backward(plan, gradient, sparse_);
    tables_.clip_by_norm(sparse_, tbe::NormClip{*settings.clip});
    tables_.apply(sparse_);
  }

  Tables tables_;
  tbe::GradientBuffer sparse_;
};

}  // namespace example
