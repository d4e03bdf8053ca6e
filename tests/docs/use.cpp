#include "context.hpp"

namespace docs::use {

TEST_CASE_METHOD(Example32, "use.md: the template arguments") {
  using index_t = std::int32_t;
  using emb_t = float;
  using Optimizer = tbe::Sgd;
  using Pooling = tbe::Sum;
  using Device = tbe::Cpu;
  const Optimizer optimizer;
#include "docs/use/tables-batches-and-lookups.inc"
  CHECK(gives(bags, 0));
}

TEST_CASE("use.md: a pooling for each feature") {
  const tbe::Layout layout({{"item", 100, 4}}, {0, 0, 0});
#include "docs/use/a-pooling-for-each-feature.inc"
  CHECK(bags.layout().total_dim() == 4 + 4 + 50 * 4);
}

TEST_CASE_METHOD(Example32, "use.md: variable batches") {
  offsets = {0, 1, 2, 3, 4, 4, 4, 4};
  batch = {ids_of_bags, offsets};
#include "docs/use/variable-batches.inc"
  CHECK(lookup(Bags<std::int32_t>(layout)).size() == 44);
}

TEST_CASE_METHOD(Example32, "use.md: planning ahead") {
  Bags<std::int32_t> bags(layout, tbe::Sgd{1});
  const auto& next_batch = batch;
  const Floats& gradient = grad;
#include "docs/use/planning-ahead.inc"
  CHECK(gives(bags, -1));
}

}  // namespace docs::use
