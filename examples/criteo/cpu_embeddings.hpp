// Embeddings on the CPU, where the library reads and writes the caller's vectors as they are.
#pragma once

#include <cstdint>
#include <string>
#include <tbe/tbe.hpp>
#include <vector>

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

  void forward(const Bags& bags, std::vector<float>& pooled) override {
    const tbe::Batch<std::int32_t> batch{bags.indices, bags.offsets};
    pooled.resize(tables_.output_shape(batch).size());
    tables_.forward(batch, pooled);
  }

  void backward(const Bags& bags, const std::vector<float>& gradient) override {
    tables_.backward(tbe::Batch<std::int32_t>{bags.indices, bags.offsets}, gradient);
  }

  void save(const std::string& path) const override { save_tables(tables_, path); }

 private:
  tbe::EmbeddingBags<std::int32_t, emb_t, Optimizer> tables_;
};

}  // namespace example
