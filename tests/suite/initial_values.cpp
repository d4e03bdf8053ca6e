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

/// A normal value is the quantile of the uniform one with the same seed, counted from either end.
TEST_CASE("normal and truncated normal values are those of their distribution") {
  const auto model = make_model(layout_of({50}, 400));
  require_ok(model->initialize(0, 1));
  const Floats units = rows_of(*model, 0);
  for (const tbe::TruncatedNormal wanted : {tbe::TruncatedNormal{0, 1, -INFINITY, INFINITY},
                                            {3, 0.5F, -INFINITY, INFINITY},
                                            {},
                                            {0, 0.02F, -2, 2},
                                            {1, 2, 0, INFINITY},
                                            {0, 1, 8, 9},
                                            {0, 1, -INFINITY, -4},
                                            {0, 1, -1e-6F, 1e-6F},
                                            {0, 1e4F, 1e-4F, 2e-4F}}) {
    INFO(wanted.mean << " +- " << wanted.stddev << " from " << wanted.low << " to " << wanted.high);
    const bool whole = std::isinf(wanted.low) && std::isinf(wanted.high);
    require_ok(model->initialize_each({whole ? tbe::Normal{wanted.mean, wanted.stddev} : tbe::Distribution(wanted)}));
    const Floats values = rows_of(*model, 0);
    REQUIRE(*std::min_element(values.begin(), values.end()) >= wanted.low);
    REQUIRE(*std::max_element(values.begin(), values.end()) <= wanted.high);
    const double side = wanted.low > wanted.mean ? 1 : -1;
    const auto tail = [&](double x) { return std::erfc(side * (x - wanted.mean) / wanted.stddev / std::sqrt(2.0)); };
    double from_low = 0;
    double from_high = 0;
    for (std::size_t i = 0; i < values.size(); ++i) {
      const double share = (tail(values[i]) - tail(wanted.low)) / (tail(wanted.high) - tail(wanted.low));
      from_low = std::max(from_low, std::abs(share - units[i]));
      from_high = std::max(from_high, std::abs(1 - share - units[i]));
    }
    // A relative error of 1e-6 in a value 8 deviations out is 64 times that in its probability.
    REQUIRE(std::min(from_low, from_high) < (std::abs(values[0]) > 3.9 ? 1e-4 : 2e-6));
  }
}

TEST_CASE("each table takes a range of its own, and a wrong list changes none") {
  const auto model = make_model(layout_of({4, 4, 4}, 50));
  require_ok(model->initialize_each({tbe::Uniform{1, 2}, tbe::Normal{7, 0}, tbe::TruncatedNormal{0, 9, -4, -3}}));
  for (const float value : rows_of(*model, 0)) REQUIRE((value >= 1 && value <= 2));
  require_same_bits(rows_of(*model, 1), Floats(200, 7));
  for (const float value : rows_of(*model, 2)) REQUIRE((value >= -4 && value <= -3));

  const Floats before = snapshot(*model);
  const tbe::Code invalid = tbe::Code::invalid_argument;
  require_error(model->initialize_each({{}, {}}), invalid, {"table 2", "3 tables", "2 distributions"});
  require_error(model->initialize_each({{}, {}, {}, {}}), invalid, {"4 distributions"});
  for (const tbe::Distribution& wrong : std::vector<tbe::Distribution>{
           tbe::Uniform{1, 0}, tbe::Uniform{0, NAN}, tbe::Uniform{-3e38F, 3e38F}, tbe::Normal{0, -1},
           tbe::Normal{NAN, 1}, tbe::Normal{INFINITY, 1}, tbe::Normal{0, INFINITY}, tbe::Normal{0, 1e38F},
           tbe::TruncatedNormal{0, 1, 2, 1}, tbe::TruncatedNormal{0, 1, 20, 21}, tbe::TruncatedNormal{0, INFINITY}})
    require_error(model->initialize_each({{}, wrong, {}}), invalid, {"table 1", "distribution"});
  require_same_bits(snapshot(*model), before);
}

TEST_CASE("rows that start afresh are as in a new model, and no other row changes", "[every model]") {
  std::vector<tbe::Table> tables{{"narrow", 4, 3}, {"wide", 4, 1100}};
  tables[0].padding_row = 1;
  tables[1].first_row = 100;
  Spec adagrad = trained_by("adagrad");
  adagrad.settings.initial_accumulator = 0.5F;
  for (const Spec& spec : {adagrad, stored_as("fp16").with(&Spec::optimizer, "adam")}) {
    const tbe::Normal values{0, 0.1F};
    const auto fresh = make_model(tbe::Layout(tables), spec.with(&Spec::seed, 9U));
    require_ok(fresh->initialize_each({values, values}));
    Trial trial(tbe::Layout(tables), spec.with(&Spec::seed, 9U));
    trial.check_backward(Input({0, 2, 3, 0, 1, 2, 3}, {0, 3, 7}));

    require_error(trial->initialize_rows({0, 1}, {0, 4}, values), tbe::Code::bad_row, {"table 1", "row 4"});
    require_error(trial->initialize_rows({0, 2}, {0, 0}, values), tbe::Code::bad_table, {"table 2"});
    require_error(trial->initialize_rows({0}, {0, 0}, values), tbe::Code::invalid_argument, {"1 tables, but 2 rows"});
    require_ok(trial->initialize_rows({}, {}, values));
    trial.check_tables();

    require_ok(trial->initialize_rows({1, 0, 1, 0, 1}, {2, 1, -1, 3, 2}, values));
    for (const auto& [table, row] : {std::pair{1, 2U}, {0, 1U}, {0, 3U}}) {
      ReferenceTable& expected = trial.reference.tables[static_cast<std::size_t>(table)];
      const auto adopt = [row = row](const Floats& from, Doubles& to) {
        for (std::size_t i = row * to.size() / 4; i < (row + 1) * to.size() / 4; ++i) to[i] = from[i];
      };
      adopt(rows_of(*fresh, table), expected.weights);
      for (std::size_t slot = 0; slot < 3; ++slot)
        adopt(fresh->state(table, static_cast<int>(slot)), expected.state.at(slot));
    }
    trial.check_tables();
  }
}

}  // namespace
}  // namespace test
