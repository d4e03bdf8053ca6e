#include "context.hpp"

namespace docs::training {

TEST_CASE("training.md: an optimizer for each table") {
  const tbe::Layout layout({{"wide", 10, 1}, {"user", 10, 4}, {"item", 10, 4}});
  const tbe::Ftrl ftrl;
  const tbe::RowwiseAdagrad adagrad;
#include "docs/training/an-optimizer-for-each-table.inc"
  // FTRL has two slots of state, and row-wise Adagrad one.
  CHECK_FALSE(bags.memory(0).state[1].empty());
  CHECK(bags.memory(1).state[1].empty());
}

TEST_CASE_METHOD(Example32, "training.md: loss scaling") {
  Bags<std::int32_t> bags(layout, tbe::Sgd{1});
  const float loss_scale = 4;
  const Floats& gradient = grad;
#include "docs/training/the-step-record.inc"
  CHECK(gives(bags, -0.25F));
}

TEST_CASE_METHOD(Example32, "training.md: sparse gradients") {
  Bags<std::int32_t> bags(layout, tbe::Sgd{1});
  const auto &batch1 = batch, &batch2 = batch;
  const Floats &gradient1 = grad, &gradient2 = grad;
#include "docs/training/sparse-gradients.inc"
  CHECK(gives(bags, -1 / std::sqrt(24.0F)));
}

TEST_CASE_METHOD(Example32, "training.md: clipping a whole model") {
  Bags<std::int32_t> users(layout);
  Bags<std::int32_t> items(layout);
  tbe::GradientBuffer user_gradient;
  tbe::GradientBuffer item_gradient;
  users.sparse_backward(batch, grad, user_gradient);
  items.sparse_backward(batch, grad, item_gradient);
  std::vector<double> parts{0, 0, 4};
  const tbe::Span<double> norms = parts;
  float applied = 0;
  float* const factor = &applied;
#include "docs/training/clipping-by-the-norm.inc"
  CHECK(applied == Approx(1 / std::sqrt(24.0 + 24 + 4 * 4)));
}

TEST_CASE_METHOD(Example32, "training.md: compact gradients") {
  Bags<std::int32_t> bags(layout, tbe::Sgd{1});
#include "docs/training/compact-gradients.inc"
  bags.sparse_backward(batch, grad, fitted);
  bags.sparse_backward(batch, grad, fixed);
  bags.apply({fitted, fixed});
  CHECK(gives(bags, -2));
}

}  // namespace docs::training
