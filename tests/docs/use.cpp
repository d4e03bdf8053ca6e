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

TEST_CASE("use.md: building a batch from samples") {
  struct Sample {
    std::int32_t user;
    std::vector<std::int32_t> history;
  };
  const std::vector<Sample> samples{{7, {1, 2}}, {8, {3}}};
  const std::vector<tbe::Table> tables = two_tables().tables();
#include "docs/use/building-a-batch-from-samples.inc"
  CHECK(std::vector(batch.indices.begin(), batch.indices.end()) == std::vector{7, 8, 1, 2, 3});
  CHECK(Bags<std::int32_t>(layout).output_shape(batch).rows == 2);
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

TEST_CASE_METHOD(Example32, "use.md: expanding distinct bags") {
  Floats flat_output(4, 1);
  flat_output.resize(4 + 8, 2);
  flat_output.resize(4 + 2 * 8, 3);
#include "docs/use/variable-batches-2.inc"
  CHECK(Floats{full[0], full[4], full[12], full[16], full[24], full[28]} == Floats{1, 3, 1, 2, 1, 3});
}

TEST_CASE_METHOD(Example32, "use.md: a loader thread") {
  Bags<std::int32_t> bags(layout, tbe::Sgd{1});
  const std::vector batches(3, batch);
#include "docs/use/a-loader-thread.inc"
  CHECK(gives(bags, -3));
}

TEST_CASE_METHOD(Example32, "use.md: borrowed memory") {
  layout = tbe::Layout({{"user", 1000, 4}});
  Floats weights(4000, 2);
  Floats accumulator(1000);
#include "docs/use/your-own-memory.inc"
  bags.backward(batch, Floats(16, 1));
  CHECK(weights[4 * 7] == Approx(2 - adagrad.lr));
  CHECK(accumulator[7] == 1);
}

}  // namespace docs::use
