// Chooses the tables' device and type. It is the one file that compiles the CPU kernels, so combinations share them.
#include "criteo/embeddings.hpp"

#include <stdexcept>

#include "criteo/combinations.hpp"
#include "criteo/cpu_embeddings.hpp"
#include "criteo/cuda_embeddings.hpp"
#include "criteo/optimizers.hpp"

namespace example {
namespace {

std::unique_ptr<Embeddings> make_cpu_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  std::unique_ptr<Embeddings> embeddings;
  CpuCombinations::dispatch({settings.optimizer, settings.precision}, [&](auto optimizer, auto precision) {
    using Optimizer = typename decltype(optimizer)::type;
    using Tables = CpuEmbeddings<typename decltype(precision)::type, Optimizer>;
    embeddings = std::make_unique<Tables>(layout, make_optimizer<Optimizer>(settings.lr), settings);
  });
  return embeddings;
}

}  // namespace

void require_checkpoints() {
#ifndef EXAMPLE_WITH_CHECKPOINTS
  throw std::runtime_error("this program was built without checkpoints: install nlohmann/json, and build it again");
#endif
}

std::string offered_combinations() {
  return "  cpu   " + CpuCombinations::names() + "\n  cuda  " +
         (built_with_cuda ? CudaCombinations::names() : "none in this build");
}

std::unique_ptr<Embeddings> make_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  if (settings.device == "cpu") return make_cpu_embeddings(layout, settings);
  if (settings.device != "cuda") throw std::runtime_error("--device takes cpu or cuda, not '" + settings.device + "'");
  if constexpr (built_with_cuda) return make_cuda_embeddings(layout, settings);
  throw std::runtime_error("--device cuda needs a build with -DTBE_BUILD_CUDA=ON");
}

}  // namespace example
