// A PerTable list by itself and on Meta, and compact gradients on Meta. backend/ has the tests that run kernels.
#include <tbe/tbe.hpp>

#include "../support/trial.hpp"

namespace test::per_table_on_meta {
namespace {

using Optimizers = tbe::PerTable<tbe::Sgd, tbe::Adagrad, tbe::Sgd>;

TEST_CASE("a list's rates are relative to the first that is not 0") {
  const Optimizers list{tbe::Sgd{0}, tbe::Adagrad{0.5F}, tbe::Sgd{2}};
  REQUIRE(list.lr() == 0.5F);
  REQUIRE(Floats{list.rate_factor(0), list.rate_factor(1), list.rate_factor(2)} == Floats{0, 1, 4});
  REQUIRE(std::get<tbe::Adagrad>(list[1]).lr == 0.5F);
  const Optimizers idle(std::vector(2, tbe::Sgd{0}));
  REQUIRE(idle.size() == 2);
  REQUIRE(idle.rate_factor(1) == 1);
}

TEST_CASE("Meta sizes each table's own state, and steps through a compact gradient") {
  constexpr std::size_t rows = 100'000'000;
  const tbe::Layout layout({{"narrow", rows, 1}, {"wide", 1000, 256}});
  using Bags = tbe::EmbeddingBags<std::int32_t, float, Optimizers, tbe::Sum, tbe::Meta>;
  Bags bags(layout, {tbe::Sgd{}, tbe::Adagrad{}});
  REQUIRE(bags.table_bytes() - (rows + 2 * std::size_t{256'000}) * sizeof(float) < 5000);

  const tbe::Batch<std::int32_t> batch{tbe::Span<const std::int32_t>(nullptr, 400'000),
                                       tbe::Span<const std::int32_t>(nullptr, 9)};
  const tbe::Span<const float> gradient(nullptr, 4 * 257);
  bags.backward(batch, gradient);
  tbe::GradientBuffer sparse(tbe::Compact{});
  bags.sparse_backward(batch, gradient, sparse);
  REQUIRE(sparse.view().values.shape() == tbe::Shape{1, 256'000 + 399'000});
  bags.gradient_norm(sparse, nullptr);
  bags.clip_by_norm(sparse, {});
  bags.apply(sparse);
  REQUIRE(bags.workspace_bytes() < 30'000'000);

  std::optional<Bags> other;
  require_error(Bags::try_create(other, layout, {tbe::Sgd{}}), tbe::Code::invalid_argument, {"table 1", "only 1"});
  require_error(Bags::try_create(other, layout, {tbe::Sgd{1e30F}, tbe::Sgd{1e-30F}}), tbe::Code::invalid_argument,
                {"table 1", "lr"});
}

}  // namespace
}  // namespace test::per_table_on_meta
