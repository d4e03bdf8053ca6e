#include <algorithm>
#include <cmath>

#include "../support/trial.hpp"

namespace test {
namespace {

Floats drawn(const std::vector<tbe::Table>& tables, int table, std::uint64_t seed) {
  const auto model = make_model(tbe::Layout(tables), Spec{}.with(&Spec::seed, seed));
  require_ok(model->initialize(-1, 3));
  return rows_of(*model, table);
}

TEST_CASE("tables start at zero") {
  const auto model = make_model(layout_of({3, 64}, 100), trained_by("rowwise_adagrad"));
  require_same_bits(snapshot(*model), Floats(6900));
}

TEST_CASE("initial values are uniform, and independent of their neighbours") {
  constexpr std::size_t dim = 50;
  const Floats values = drawn({{"t", 800, dim}}, 0, 7);
  REQUIRE(*std::min_element(values.begin(), values.end()) >= -1);
  REQUIRE(*std::max_element(values.begin(), values.end()) <= 3);
  const auto mean_product = [&](std::size_t distance) {
    double total = 0;
    for (std::size_t i = distance; i < values.size(); ++i) total += (values[i] - 1.0) * (values[i - distance] - 1.0);
    return total / static_cast<double>(values.size() - distance);
  };
  // Four standard errors.
  REQUIRE(std::abs(mean_product(0) - 4.0 / 3) < 0.024);
  REQUIRE(std::abs(mean_product(1)) < 0.027);
  REQUIRE(std::abs(mean_product(dim)) < 0.027);
}

TEST_CASE("a shard draws the same numbers as the whole table") {
  const std::vector<tbe::Table> whole{{"other", 10, 6}, {"whole", 10, 6}};
  tbe::Table shard("shard", 3, 6);
  shard.id = 1;
  shard.first_row = 7;
  const Floats all = drawn(whole, 1, 5);
  require_same_bits(drawn({shard}, 0, 5), Floats(all.begin() + 42, all.end()));
  REQUIRE(drawn(whole, 0, 5) != all);
  REQUIRE(drawn(whole, 1, 6) != all);

  shard.padding_row = 2;
  Floats padded(all.begin() + 42, all.end() - 6);
  padded.resize(18);
  require_same_bits(drawn({shard}, 0, 5), padded);
}

}  // namespace
}  // namespace test
