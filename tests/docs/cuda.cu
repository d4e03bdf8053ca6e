#include "context.cuh"

namespace docs::cuda {

TEST_CASE_METHOD(OnCuda32, "cuda.md: a step") {
  const std::size_t size = out.size();
  {
    float* const out = this->out.data();
    const float* const grad = this->grad.data();
#include "docs/cuda/cuda.inc"
    CHECK(has_stepped_once(bags));
  }
}

TEST_CASE_METHOD(OnCuda32, "cuda.md: planning on a side stream") {
  CudaBags bags(layout, adagrad, stream);
  tbe::PlanBuffer plan;
  const cudaStream_t side_stream = second_stream;
#include "docs/cuda/planning-on-a-second-stream.inc"
  CHECK(has_stepped_once(bags));
}

TEST_CASE_METHOD(OnCuda32, "cuda.md: planning the next batch") {
  CudaBags bags(layout, adagrad, stream);
  tbe::PlanBuffer plans[2];
  bags.plan(batch, plans[0]);
  const int n = 0;
  const auto& next_batch = batch;
  const cudaStream_t planning_stream = second_stream;
#include "docs/cuda/planning-on-a-second-stream-2.inc"
  CHECK(has_stepped_once(bags));
}

}  // namespace docs::cuda
