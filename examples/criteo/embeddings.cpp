// The one file of this program that compiles the library's kernels.
#include "criteo/embeddings.hpp"

#include "criteo/cpu_embeddings.hpp"

namespace example {

std::unique_ptr<Embeddings> make_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  tbe::RowwiseAdagrad adagrad;
  adagrad.lr = settings.lr;
  // With the usual tiny eps, a value seen once would take a full step, however little it had to do with the click.
  adagrad.eps = 1.0F;
  return std::make_unique<CpuEmbeddings<float, tbe::RowwiseAdagrad>>(layout, adagrad, settings);
}

}  // namespace example
