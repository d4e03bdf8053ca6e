#include "context.cuh"

namespace docs::cache {

TEST_CASE_METHOD(OnCuda32, "cache.md: prefetching") {
  tbe::Table items = layout.tables()[1];
  items.placement = tbe::Placement::cached;
  items.cache_rows = 64;
  CudaBags bags(tbe::Layout({layout.tables()[0], items}), adagrad, stream);
  tbe::PlanBuffer plans[2];
  bags.prefetch(batch, plans[0]);
  bags.synchronize();
  const int n = 0;
  const auto& next_batch = batch;
  const cudaStream_t prefetch_stream = second_stream;
#include "docs/cache/prefetching.inc"
  CHECK(has_stepped_once(bags));
}

}  // namespace docs::cache
