#include "context.cuh"

namespace docs::cuda_kernels {

// A tuning cannot be defined in a function.
const tbe::Layout layout = two_tables();
#include "docs/cuda-kernels/tuning.inc"

TEST_CASE_METHOD(OnCuda<std::int64_t>, "cuda-kernels.md: a tuning") {
  auto owner = std::move(bags);  // So that its memory is freed before CUDA shuts down.
  owner.backward(batch, grad);
  CHECK(has_stepped_once(owner));
}

}  // namespace docs::cuda_kernels
