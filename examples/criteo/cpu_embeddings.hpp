// Embeddings on the CPU, where the library reads and writes the caller's vectors as they are.
#pragma once

#include <cstdint>
#include <string>
#include <tbe/tbe.hpp>
#include <vector>

#include "common/batches.hpp"
#include "criteo/checkpoints.hpp"
#include "criteo/embeddings.hpp"

namespace example {

template <class emb_t, class Optimizer>
class CpuEmbeddings final : public Embeddings {
 public:
  CpuEmbeddings(const tbe::Layout& layout, const Optimizer& optimizer, const EmbeddingSettings& settings)
      : tables_(layout, optimizer, tbe::TrainingOptions{tbe::Bounds::fail, settings.seed, {}}) {
    start_tables(tables_, settings);
  }

  double run(const Pass& pass) override {
    Bags bags;
    tbe::PlanBuffer plan;
    std::vector<float> pooled;
    std::vector<float> gradient;
    double loss = 0;
    for_each_batch(pass.samples, pass.batch_size, [&](Impressions samples) {
      pass.model.fill_bags(samples, bags);
      const tbe::Batch<std::int64_t> batch{bags.indices, bags.offsets};
      pooled.resize(tables_.output_shape(batch).size());
      if (pass.trains) {
        tables_.prefetch(batch, plan);  // It admits new keys, so that the lookup sees their first values.
        tables_.forward(plan, pooled);
      } else {
        tables_.forward(batch, pooled);
      }
      loss += finite_loss(pass.model.loss_and_gradient(samples, pooled, gradient));
      if (pass.trains) tables_.backward(plan, gradient);
      pass.on_batch(samples.size());
    });
    return loss;
  }

  void save(const std::string& path) const override { save_tables(tables_, path); }
  KeyTotals key_totals() const override { return key_totals_of(tables_); }

 private:
  tbe::EmbeddingBags<std::int64_t, emb_t, Optimizer> tables_;
};

}  // namespace example
