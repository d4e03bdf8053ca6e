// Rows that would not stay finite, in keyed and cached tables. suite/guard.cpp has the plain ones.
#include <cmath>

#include "keyed_tables.hpp"

namespace test::refused_rows {

TEST_CASE("a refused row is named by its key or its row, wherever it is stored") {
  const bool keyed = GENERATE(false, true);
  const int cache_rows = GENERATE(0, 1, 8);
  tbe::Table table = keyed ? keyed_table(50, 1, {tbe::Uniform{0, 0}}) : tbe::Table("keyed", 50, 1);
  if (cache_rows != 0) table.placement = tbe::Placement::cached;
  table.cache_rows = cache_rows;
  KeyedBags bags(tbe::Layout({table}), tbe::RowwiseAdagrad{1, 0}, make_device());
  const std::int64_t bad = keyed ? std::int64_t{7} << 40 : 41;
  const Input input = singles({30, bad, 45});

  const tbe::Fault fault = step_on(bags, input, {1, NAN, NAN}).fault();
  REQUIRE(fault.code == tbe::Code::not_finite);
  REQUIRE(fault.table == 0);
  REQUIRE(fault.row == bad);
  require_same_bits(looked_up(bags, input), {-1, 0, 0});
  require_ok(step_on(bags, singles({bad})));
  require_same_bits(looked_up(bags, input), {-1, -1, 0});
}

TEST_CASE("the gradient of a key that the lookup did not read reaches no row") {
  KeyedBags bags(tbe::Layout({keyed_table(4, 1, {tbe::Uniform{3, 3}})}), {}, make_device());
  require_ok(step_on(bags, singles({5}), {NAN}));
  const KeyedBatch other(singles({6}));
  const Mirror<float> gradient(Floats{NAN});
  tbe::GradientBuffer sparse;
  bags.sparse_backward(other.batch, gradient.span(), sparse);
  require_ok(finished(bags, bags.try_apply(sparse)));
  require_same_bits(looked_up(bags, singles({5, 6})), {3, 3});
}

TEST_CASE("a step that refuses a row marks those that it changes, and its error names the table") {
  tbe::TrainingOptions options;
  options.track_changes = true;
  KeyedBags bags(tbe::Layout({{"items", 4, 1}}), {}, options, make_device());
  bags.mark_published();
  const KeyedBatch input(singles({1, 2}));
  const Mirror<float> gradient(Floats{1, NAN});
  const auto step = [&] {
    bags.backward(input.batch, gradient.span());
    bags.synchronize();
  };
  REQUIRE_THROWS_WITH(step(),
                      "tbe: table 0, row 2 would not stay finite, so it has not stepped; the rows that stay finite "
                      "have (table \"items\")");
  REQUIRE((to_host<std::uint32_t>(bags.memory(0).changed)[0] & 0b1011) == 0b10);
}

}  // namespace test::refused_rows
