// Small cases whose results are worked out by hand.
#include "../support/trial.hpp"

namespace test {
namespace {

/// Two features share a table with W[r, d] = 10r + d.
std::unique_ptr<Model> shared_table(Spec spec) {
  spec.settings.lr = 1;
  auto model = make_model(layout_of({4}, 3, {0, 0}), spec);
  require_ok(model->write_rows(0, 0, {0, 1, 2, 3, 10, 11, 12, 13, 20, 21, 22, 23}));
  return model;
}

const Input two_samples({0, 2, 1, 1, 1, 0}, {0, 2, 2, 5, 6});
/// Every element of bag j's gradient is j + 1.
const Floats bag_numbers{1, 1, 1, 1, 3, 3, 3, 3, 2, 2, 2, 2, 4, 4, 4, 4};

TEST_CASE("the worked example of a sum") {
  const auto model = shared_table({});
  require_close(look_up(*model, two_samples), {20, 22, 24, 26, 30, 33, 36, 39, 0, 0, 0, 0, 0, 1, 2, 3}, 0);
  Floats weight_gradient(6);
  require_ok(model->weight_gradient(two_samples, bag_numbers, weight_gradient));
  require_close(weight_gradient, {6, 86, 138, 138, 138, 24}, 0);
  require_ok(model->backward(two_samples, bag_numbers));
  require_close(rows_of(*model, 0), {-5, -4, -3, -2, 1, 2, 3, 4, 19, 20, 21, 22}, 0);
}

TEST_CASE("the worked example of a mean") {
  const auto model = shared_table(pooled_by("mean"));
  require_close(look_up(*model, two_samples), {10, 11, 12, 13, 10, 11, 12, 13, 0, 0, 0, 0, 0, 1, 2, 3}, 1e-6);
  Floats weight_gradient(6);
  require_ok(model->weight_gradient(two_samples, bag_numbers, weight_gradient));
  require_close(weight_gradient, {3, 43, 46, 46, 46, 24}, 1e-6);
  require_ok(model->backward(two_samples, bag_numbers));
  require_close(rows_of(*model, 0), {-4.5, -3.5, -2.5, -1.5, 7, 8, 9, 10, 19.5, 20.5, 21.5, 22.5}, 1e-6);
}

TEST_CASE("the worked example of a variable batch") {
  const auto model = make_model(layout_of({4, 8}, 7));
  Floats narrow;
  Floats wide;
  for (int row = 0; row < 7; ++row) {
    narrow.insert(narrow.end(), 4, static_cast<float>(row));
    wide.insert(wide.end(), 8, static_cast<float>(row));
  }
  require_ok(model->write_rows(0, 0, narrow));
  require_ok(model->write_rows(1, 0, wide));
  Input input({0, 1, 2, 3, 4, 5, 6}, {0, 1, 2, 3, 4, 5, 6, 7});
  input.sizes = {2, 1, 1, 3};
  input.ranks = 2;

  const Floats output = look_up(*model, input);
  REQUIRE(output.size() == 44);
  const std::size_t starts[] = {0, 4, 16, 8, 20, 28, 36};
  for (std::size_t bag = 0; bag < 7; ++bag) {
    for (std::size_t d = 0; d < (bag < 3 ? 4 : 8); ++d) REQUIRE(output[starts[bag] + d] == static_cast<float>(bag));
  }
}

TEST_CASE("the weights' gradient uses the row before its update") {
  const auto model = make_model(layout_of({2}, 1), Spec{}.with(&Spec::settings, Settings{1}));
  require_ok(model->write_rows(0, 0, {1, 2}));
  const Input input({0}, {0, 1}, {1});
  Floats weight_gradient(1);
  require_ok(model->weight_gradient(input, {1, 1}, weight_gradient));
  require_ok(model->backward(input, {1, 1}));
  require_close(weight_gradient, {3}, 0);
  require_close(rows_of(*model, 0), {0, 1}, 0);
}

TEST_CASE("spare capacity is never read, checked or updated") {
  const Input input({0, 1, 2, -7}, {0, 2});
  for (const auto& [pooling, expected] : {std::pair{"sum", 6.0}, std::pair{"mean", 3.0}}) {
    const auto model = make_model(layout_of({1}, 3), pooled_by(pooling));
    require_ok(model->write_rows(0, 0, {2, 4, 100}));
    require_close(look_up(*model, input), {expected}, 0);
    require_ok(model->backward(input, {1}));
    REQUIRE(rows_of(*model, 0)[2] == 100);
  }
}

TEST_CASE("id -1 is no row, and keeps its weight's place") {
  const Input input({0, -1, 1, 2}, {0, 3, 4}, {1, 10, 100, 1});
  const auto sum = make_model(layout_of({1}, 3));
  require_ok(sum->write_rows(0, 0, {1, 2, 4}));
  require_close(look_up(*sum, input), {201, 4}, 0);

  const auto mean = make_model(layout_of({1}, 3), pooled_by("mean"));
  require_ok(mean->write_rows(0, 0, {1, 2, 4}));
  require_close(look_up(*mean, input), {67, 4}, 1e-6);
}

TEST_CASE("a padding row does not count in a mean, and is never trained") {
  tbe::Table table("padded", 3, 2);
  table.padding_row = 0;
  const Input input({0, 2, 0, 0, 0}, {0, 3, 5});
  for (const Spec& spec : {pooled_by("mean"), trained_by("rowwise_adagrad")}) {
    const auto model = make_model(tbe::Layout({table}), spec);
    require_ok(model->write_rows(0, 0, {9, 9, 1, 2, 3, 4}));
    require_close(look_up(*model, input), {3, 4, 0, 0}, 0);
    require_ok(model->backward(input, {1, 1, 1, 1}));
    require_close(rows_of(*model, 0), {9, 9, 1, 2, 2.9, 3.9}, 1e-6);
    if (spec.optimizer != "sgd") require_close(model->state(0, 0), {0, 0, 1}, 0);
  }
}

TEST_CASE("features that share a table, in any order, make one step on their summed gradient") {
  const auto model =
      make_model(tbe::Layout({{"small", 2, 1}, {"large", 40, 1}}, {1, 0, 1}), trained_by("rowwise_adagrad"));
  require_ok(model->backward(Input({31, 1, 31}, {0, 1, 2, 3}), {1, 5, 2}));
  REQUIRE(model->state(1, 0)[31] == 9);
  require_close({rows_of(*model, 1)[31]}, {-0.1}, 1e-6);
}

}  // namespace
}  // namespace test
