#include "context.hpp"

namespace docs::keys {

TEST_CASE_METHOD(Example64, "keys.md: a keyed table") {
  const tbe::Table items{"item", 5000, 8};
  out.resize(2 * (64 + 8));
  grad.resize(out.size(), 1);
#include "docs/keys/keyed-tables.inc"
  CHECK(bags.key_counts(0).held == 0);
  bags.prefetch(batch, plan);
  CHECK(bags.key_counts(0).held == 2);
}

TEST_CASE_METHOD(Example64, "keys.md: a prefetched step that is clipped") {
  std::vector<tbe::Table> tables = layout.tables();
  tables[0].keys.emplace().initial = tbe::Uniform{0, 0};
  Bags<std::int64_t> bags(tbe::Layout(tables), tbe::Sgd{1});
  tbe::PlanBuffer plan;
  tbe::GradientBuffer sparse;
#include "docs/keys/the-life-of-a-batch.inc"
  CHECK(gives(bags, -1 / std::sqrt(24.0F)));
}

TEST_CASE("keys.md: a score for eviction") {
  tbe::Table table{"user", 2, 1};
  table.keys = tbe::Keys{};
  Bags<std::int64_t> bags{tbe::Layout({table})};
#include "docs/keys/eviction.inc"
  const std::vector<std::int64_t> offsets{0, 1};
  const Floats grad{1};
  for (const std::int64_t key : {1, 1, 1, 1, 1, 1, 2, 3}) {
    const std::vector<std::int64_t> ids{key};
    bags.backward({ids, offsets}, grad);
  }
  // By default key 1, the least recently used, would have gone.
  CHECK_THAT(bags.keys(0), Catch::UnorderedEquals<std::int64_t>({1, 3}));
}

}  // namespace docs::keys
