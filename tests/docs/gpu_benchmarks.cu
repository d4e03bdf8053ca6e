#include "context.cuh"

namespace docs::gpu_benchmarks {

#include "docs/gpu-benchmarks/tuning.inc"

TEST_CASE_METHOD(OnCuda32, "gpu-benchmarks.md: a tuning") {
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, MyCuda> bags(layout);
  bags.backward(batch, grad);
  CHECK(has_stepped_once(bags));
}

}  // namespace docs::gpu_benchmarks
