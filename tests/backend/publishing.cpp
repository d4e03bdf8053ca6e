// Training tables: in-place updates, and the rows changed since the last publication.
#include <limits>
#include <set>
#include <utility>

#include "row_lists.hpp"

namespace test {
namespace {

/// State of both kinds, which starts away from zero.
struct Counting {
  float lr = 0.125F;

  auto state() const { return tbe::State{tbe::PerWeight{"sums", 0.5F}, tbe::PerRow{"steps", 2}}; }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient, Row& sums, float& steps) const {
    tbe::for_each([&](auto& w, auto g, auto& sum) { w -= step.lr * g, sum += g; }, weights, gradient, sums);
    steps += 1;
  }
};

using Trained = tbe::EmbeddingBags<std::int32_t, tbe::Half, Counting, tbe::Sum, Device>;
using RowSet = std::set<std::pair<std::int64_t, std::int64_t>>;

Trained tracking(const tbe::Layout& layout) { return {layout, {}, {tbe::Bounds::fail, 1, {}, true}, make_device()}; }

tbe::Status step(Trained& bags, const Input& input) {
  const MirroredBatch<std::int32_t> mirrored(input);
  return finished(bags, bags.try_backward(mirrored.batch,
                                          Mirror<float>(Floats(bags.output_shape(mirrored.batch).size(), 1)).span()));
}

RowSet changed(const Trained& bags) {
  tbe::ChangedRows list;
  bags.changed_rows(list);
  const auto tables = to_host(list.ids().tables);
  const auto rows = to_host(list.ids().rows);
  RowSet set;
  for (std::size_t entry = 0; entry < list.size(); ++entry) {
    REQUIRE((set.empty() || *set.rbegin() < RowSet::value_type(tables[entry], rows[entry])));
    set.emplace(tables[entry], rows[entry]);
  }
  return set;
}

TEST_CASE("an update of training tables can reset their state") {
  Trained bags(layout_of({2, 1}, 3), {}, make_device());
  require_ok(step(bags, {{0, 1, 2, 0, 1, 2}, {0, 3, 6}}));
  require_ok(update(bags, RowList({0}, {0}).ids(), Floats{1, 2}));
  require_ok(update(bags, RowList({0, 1, 0}, {2, 1, -1}).ids(), Floats{3, 4, 2049, 8, 9}, {true}));
  REQUIRE(gathered<float>(bags, RowList({0, 0, 0, 1}, {0, 1, 2, 1}).ids(), 7) ==
          Floats{1, 2, -0.125F, -0.125F, 3, 4, 2048});
  REQUIRE(to_host<float>(bags.memory(0).state[0]) == Floats{1.5F, 1.5F, 1.5F, 1.5F, 0.5F, 0.5F});
  REQUIRE(to_host<float>(bags.memory(0).state[1]) == Floats{3, 3, 2});
  REQUIRE(to_host<float>(bags.memory(1).state[0]) == Floats{1.5F, 0.5F, 1.5F});
  REQUIRE(to_host<float>(bags.memory(1).state[1]) == Floats{3, 2, 3});

  require_ok(update(bags, RowList({1}, {2}).ids(), from_hex("00c4")));
  REQUIRE(gathered<float>(bags, RowList({1}, {2}).ids(), 1) == Floats{-4});
  require_error(update(bags, RowList({0, 1}, {0, 0}).ids(), Floats{1, 1, 1e5F}, {true}), tbe::Code::bad_value,
                {"table 1, row 0"});
  REQUIRE(to_host<float>(bags.memory(0).state[1]) == Floats{3, 3, 2});
  tbe::ChangedRows list;
  require_error(bags.try_changed_rows(list), tbe::Code::invalid_argument, {"track_changes"});
}

TEST_CASE("every call that writes a row reports it, and no other does") {
  std::vector<tbe::Table> tables{{"a", 100, 4}, {"b", 3, 2}};
  tables[0].padding_row = 5;
  Trained bags = tracking({tables, {0, 1, 0}});
  const auto publishes = [&](const RowSet& expected) {
    REQUIRE(changed(bags) == expected);
    REQUIRE(changed(bags) == expected);
    bags.mark_published();
  };
  publishes({});
  const Input input({99, 5, -1, 31, 2, 32, 31}, {0, 4, 5, 7});
  require_ok(step(bags, input));
  require_ok(step(bags, {{0}, {0, 0, 1, 1}}));
  publishes({{0, 31}, {0, 32}, {0, 99}, {1, 0}, {1, 2}});

  REQUIRE(!step(bags, {{1, 3}, {0, 1, 2, 2}}).ok());
  bags.skip_if_not_finite(Mirror<float>(Floats{std::numeric_limits<float>::infinity()}).span());
  require_ok(step(bags, input));
  REQUIRE(!update(bags, RowList({0, 0}, {1, 100}).ids(), Floats(8)).ok());
  publishes({});
  bags.set_frozen(0, true);
  require_ok(step(bags, input));
  publishes({{1, 2}});

  tbe::GradientBuffer gradient;
  bags.sparse_backward(MirroredBatch<std::int32_t>({{1}, {0, 0, 1, 1}}).batch, Mirror<float>(Floats(10, 1)).span(),
                       gradient);
  publishes({});
  bags.apply(gradient);
  publishes({{1, 1}});
  require_ok(update(bags, RowList({0, 0}, {64, -1}).ids(), Floats(8)));
  bags.write_rows(0, 30, Floats(12));
  bags.initialize(1, {0, 1});
  publishes({{0, 30}, {0, 31}, {0, 32}, {0, 64}, {1, 0}, {1, 1}, {1, 2}});
}

TEST_CASE("publishing the changed rows equals quantizing everything again") {
  const tbe::Layout layout = layout_of({3, 8, 17, 5, 64, 9, 2}, 70);
  Trained bags = tracking(layout);
  Served served(layout, all_formats, make_device());
  Served afresh(layout, all_formats, make_device());
  bags.initialize({-1, 1});
  Random random;
  tbe::ChangedRows list;
  for (int publication = 0; publication < 3; ++publication) {
    require_ok(step(bags, random.batch(layout)));
    bags.changed_rows(list);
    REQUIRE((list.size() == 490) == (publication == 0));
    const Mirror<float> values(list.value_count());
    bags.gather_rows(list.ids(), values.span());
    served.update_rows(list.ids(), values.span());
    bags.mark_published();
    for (int table = 0; table < 7; ++table) afresh.quantize(table, 0, bags.memory(table).weights);
    REQUIRE(stored(served) == stored(afresh));
  }
}

}  // namespace
}  // namespace test
