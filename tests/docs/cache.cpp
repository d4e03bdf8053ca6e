#include "context.hpp"

namespace docs::cache {

TEST_CASE("cache.md: a cached table") {
#include "docs/cache/tables-larger-than-the-gpu.inc"
  using Sizes = tbe::EmbeddingBags<std::int64_t, float, tbe::Sgd, tbe::Sum, tbe::Meta>;
  const Sizes bags(tbe::Layout({items}), {}, tbe::Meta::like_cuda());
  CHECK(bags.table_bytes() < bags.host_bytes() / 50);
}

}  // namespace docs::cache
