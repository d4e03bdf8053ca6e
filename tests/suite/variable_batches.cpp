#include <cmath>
#include <limits>

#include "../support/trial.hpp"

namespace test {
namespace {

Input variable(Input input, std::vector<std::int32_t> sizes, int ranks) {
  input.sizes = std::move(sizes);
  input.ranks = ranks;
  return input;
}

TEST_CASE("variable batches of any number of ranks") {
  const int ranks = GENERATE(1, 2, 5, 64);
  for (const Spec& spec : {pooled_by("mean"), trained_by("rowwise_adagrad")}) {
    Trial trial(layout_of({1, 24, 7, 160}, 30, {3, 1, 0, 2, 1}), spec);
    for (const bool weighted : {false, true})
      trial.check_step(trial.random.batch(trial->layout(), {4, 3, weighted, ranks}));
  }
}

TEST_CASE("empty blocks take no space") {
  Trial trial(layout_of({2, 3, 5}, 4));
  const Input input = variable(Input({0, 1, 2, 3}, {0, 1, 3, 4}), {0, 2, 0, 0, 1, 0}, 2);
  REQUIRE(look_up(*trial, input).size() == 9);
  trial.check_step(input);

  const Input nothing = variable(Input({}, {0}), {0, 0, 0, 0, 0, 0}, 2);
  REQUIRE(look_up(*trial, nothing).empty());
  trial.check_step(nothing);
}

TEST_CASE("bad batch sizes are refused by cause") {
  Trial trial(layout_of({2, 3, 5}, 4));
  const Input three_bags({0, 1, 2, 3}, {0, 1, 3, 4});
  const auto refused = [&](const Input& input, tbe::Code code, const std::vector<std::string>& words) {
    Floats values(9);
    require_error(trial->forward(input, values), code, words);
    require_error(trial->backward(input, values), code, words);
  };
  const tbe::Code invalid = tbe::Code::invalid_argument;
  refused(variable(three_bags, {0, 2, 0, 1, 1, 0}, 2), invalid, {"4 bags", "make 3"});
  refused(variable(three_bags, {0, 2, 0, -1, 1, 1}, 2), invalid, {"feature 1", "rank 1", "-1"});
  refused(variable(three_bags, {2, 0, 1}, 2), invalid, {"3 batch sizes", "need 6"});
  refused(variable(three_bags, {2, 0, 1}, -1), invalid, {"-1 ranks"});
  refused(variable(three_bags, {2, 0, 1}, 1 << 30), tbe::Code::limit_exceeded, {"blocks"});
  refused(variable(three_bags, {0x7fffffff, 0x7fffffff, 5}, 1), tbe::Code::limit_exceeded, {"bags"});

  Input shared = variable(three_bags, {2, 0, 1}, 1);
  shared.block_offsets = {4, 0, 0};
  refused(shared, invalid, {"feature 2 overlaps", "feature 0"});
  shared.block_offsets = {-4, 0, 4};
  refused(shared, invalid, {"feature 0", "-4"});
  shared.block_offsets = {0, 4};
  refused(shared, invalid, {"2 block offsets", "3 blocks"});
  shared.block_offsets = {0, 0, 5};
  refused(shared, invalid, {"9 elements", "needs 10"});
  trial.check_tables();
}

TEST_CASE("two modules fill one buffer, and each trains on its own blocks") {
  Trial modules[] = {Trial(layout_of({3, 16}, 9), Spec{}, 1), Trial(layout_of({5}, 9, {0, 0}), pooled_by("mean"), 2)};
  constexpr int ranks = 3;
  Input inputs[2];
  for (int module = 0; module < 2; ++module) {
    inputs[module] = modules[module].random.batch(modules[module]->layout(), {6, 4, true, ranks});
    inputs[module].block_offsets.resize(2 * ranks);
  }
  // By rank, then module, then feature; or all that backwards. A gap follows each block.
  const bool backwards = GENERATE(false, true);
  std::int64_t size = 0;
  for (int order = 0; order < ranks * 4; ++order) {
    const auto block = static_cast<std::size_t>(backwards ? ranks * 4 - 1 - order : order);
    const std::size_t rank = block / 4;
    const std::size_t module = block / 2 % 2;
    const std::size_t feature = block % 2;
    inputs[module].block_offsets[rank * 2 + feature] = size;
    size +=
        inputs[module].sizes[feature * ranks + rank] * modules[module]->layout().dim_of(static_cast<int>(feature)) + 1;
  }

  Floats buffer(static_cast<std::size_t>(size), std::numeric_limits<float>::quiet_NaN());
  Doubles expected(buffer.begin(), buffer.end());
  const Floats gradient = Random().values(buffer.size());
  for (int module = 0; module < 2; ++module) {
    require_ok(modules[module]->forward(inputs[module], buffer));
    const Doubles own = modules[module].reference.forward(inputs[module]);
    for (std::size_t i = 0; i < own.size(); ++i) expected[i] = std::isnan(own[i]) ? expected[i] : own[i];
    require_close(buffer, expected);

    modules[module].check_weight_gradient(inputs[module]);
    require_ok(modules[module]->backward(inputs[module], gradient));
    modules[module].reference.backward(inputs[module], gradient);
    modules[module].check_tables();
  }
}

TEST_CASE("several plans can be live, with different sizes, and each can be used twice") {
  Trial trial(layout_of({6, 32}, 20, {1, 0, 1}), trained_by("rowwise_adagrad"));
  std::vector<Input> inputs;
  for (const int ranks : {3, 0, 2}) {
    inputs.push_back(trial.random.batch(trial->layout(), {7, 4, ranks == 2, ranks}));
    require_ok(trial->plan(inputs.back(), static_cast<int>(inputs.size()) - 1));
  }
  for (const int slot : {1, 0, 2, 0}) {
    const Input& input = inputs[static_cast<std::size_t>(slot)];
    const Floats gradient = trial.gradient_for(input);
    trial.check_forward(inputs[2]);
    require_ok(trial->backward(slot, gradient));
    trial.reference.backward(input, gradient);
    trial.check_tables();
  }
  require_error(trial->backward(9, {}), tbe::Code::invalid_argument, {"plan was not filled"});
}

}  // namespace
}  // namespace test
