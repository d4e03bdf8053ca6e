// Embeddings on a GPU, for files that a host compiler builds.
#pragma once

#include <memory>

#include "criteo/embeddings.hpp"

namespace example {

#ifdef EXAMPLE_WITH_CUDA
inline constexpr bool built_with_cuda = true;
#else
inline constexpr bool built_with_cuda = false;
#endif

/// Defined only if `built_with_cuda`. Throws if there is no GPU.
std::unique_ptr<Embeddings> make_cuda_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings);

}  // namespace example
