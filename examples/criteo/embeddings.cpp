// Chooses the tables' device and type. It is the one file that compiles the CPU kernels, so combinations share them.
#include "criteo/embeddings.hpp"

#include <algorithm>
#include <stdexcept>

#include "criteo/combinations.hpp"
#include "criteo/cpu_batches.hpp"
#include "criteo/cuda_embeddings.hpp"
#include "criteo/optimizers.hpp"
#include "criteo/training_loop.hpp"

namespace example {
namespace {

std::unique_ptr<Embeddings> make_cpu_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  const tbe::Cpu device(std::max(tbe::Cpu().threads() - 1, 1));  // The loader needs a core too.
  std::unique_ptr<Embeddings> embeddings;
  CpuCombinations::dispatch({settings.optimizer, settings.precision}, [&](auto optimizer, auto precision) {
    using Optimizer = typename decltype(optimizer)::type;
    using Tables = tbe::EmbeddingBags<std::int64_t, typename decltype(precision)::type, Optimizer>;
    embeddings = std::make_unique<TrainingLoop<Tables, CpuBatches>>(
        Tables(layout, make_optimizer<Optimizer>(settings.lr), training_options(settings), device), settings);
  });
  return embeddings;
}

}  // namespace

void require_checkpoints() {
#ifndef EXAMPLE_WITH_CHECKPOINTS
  throw std::runtime_error("this program was built without checkpoints: install nlohmann/json, and build it again");
#endif
}

Notes read_notes([[maybe_unused]] const std::string& path) {
#ifdef EXAMPLE_WITH_CHECKPOINTS
  return tbe::inspect(path).strings;
#else
  return {};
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
