// Bad ids, offsets and sizes: a clear error, and nothing changed.
#include <limits>
#include <tuple>

#include "../support/trial.hpp"

namespace test {
namespace {

/// Every operation on `input` must report this fault, and leave the model alone.
void require_fault(Trial& trial, const Input& input, const tbe::Fault& expected) {
  tbe::Shape shape;
  require_ok(trial->output_shape(input, shape));
  Floats values(shape.size(), 1);
  Floats weight_gradient(input.indices.size());
  std::vector<tbe::Status> results{trial->backward(input, values), trial->plan(input, 0)};
  REQUIRE_FALSE(trial->backward(0, values).ok());
  if (!input.weights.empty()) results.push_back(trial->weight_gradient(input, values, weight_gradient));
  results.push_back(trial->forward(input, values));
  for (const tbe::Status& status : results) {
    require_error(status, expected.code,
                  {"feature " + std::to_string(expected.feature), "bag " + std::to_string(expected.bag),
                   std::to_string(expected.value)});
    const tbe::Fault fault = status.fault();
    REQUIRE(std::tie(fault.feature, fault.bag, fault.position, fault.value, fault.limit, fault.step) ==
            std::tie(expected.feature, expected.bag, expected.position, expected.value, expected.limit, expected.step));
  }
  trial.check_tables();
}

TEST_CASE("the lowest bad id is reported, and the step changes nothing") {
  const tbe::Layout layout({{"a", 100, 4}, {"b", 10, 4}});
  const std::int64_t bad = GENERATE(10, -2, 0x7fffffff, -0x7fffffff - 1);
  for (const Spec& spec : {trained_by("rowwise_adagrad"), pooled_by("mean"), pooled_by("sequence")}) {
    Trial trial(layout, spec);
    Input input({99, 10, 1, 2, bad, 77, 3}, {0, 1, 2, 3, 7});
    if (spec.pooling == "mean") input.weights.assign(7, 1);
    require_fault(trial, input, {tbe::Code::bad_id, 1, 3, 4, bad, 10, 0});
    trial.check_step(trial.random.batch(layout));
    require_fault(trial, input, {tbe::Code::bad_id, 1, 3, 4, bad, 10, 1});
  }
}

TEST_CASE("an int64 id is not narrowed before it is checked") {
  Trial trial(layout_of({4}, 10), Spec{}.with(&Spec::index, "int64"));
  const std::int64_t bad = GENERATE((std::int64_t{1} << 32) + 3, (std::int64_t{1} << 32) - 1,
                                    std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max());
  require_fault(trial, Input({1, 2, 3, 4, 5, 6, 7, bad, 8}, {0, 9}), {tbe::Code::bad_id, 0, 0, 7, bad, 10, 0});
}

TEST_CASE("the lowest of many bad ids is found in a large variable batch") {
  Trial trial(layout_of({16, 3, 40}, 500), Spec{}.with(&Spec::threads, 3));
  Input input = trial.random.batch(trial->layout(), {300, 20, true, 4});
  std::size_t bag = static_cast<std::size_t>(input.sizes[0] + input.sizes[1] + input.sizes[2] + input.sizes[3]) + 5;
  while (input.offsets[bag] == input.offsets[bag + 1]) ++bag;
  for (auto position = static_cast<std::size_t>(input.offsets[bag]); position < input.indices.size(); position += 37) {
    input.indices[position] = 500 + static_cast<std::int64_t>(position);
  }
  require_fault(
      trial, input,
      {tbe::Code::bad_id, 1, static_cast<std::int64_t>(bag), input.offsets[bag], 500 + input.offsets[bag], 500, 0});
}

TEST_CASE("bad offsets name their bag, also when bad ids are skipped") {
  Spec spec = pooled_by(GENERATE("sum", "mean", "sequence"));
  spec.bounds = GENERATE(tbe::Bounds::fail, tbe::Bounds::skip);
  Trial trial(layout_of({3}, 5), spec);
  const tbe::Code code = tbe::Code::bad_offsets;
  const auto with_offsets = [&](Ints offsets, bool wide) {
    Input input({0, 1, 2, 3}, std::move(offsets), spec.pooling == "mean" ? Floats(4, 1) : Floats{});
    input.wide_offsets = wide;
    return input;
  };
  for (const bool wide : {false, true}) {
    require_fault(trial, with_offsets({0, 3, 1, 4}, wide), {code, 0, 1, 3, 1, 4, 0});
    require_fault(trial, with_offsets({0, 9}, wide), {code, 0, 0, 0, 9, 4, 0});
    require_fault(trial, with_offsets({-1, 4}, wide), {code, 0, 0, -1, 4, 4, 0});
    require_fault(trial, with_offsets({0, 0x7fffffff, -0x7fffffff, 4}, wide), {code, 0, 0, 0, 0x7fffffff, 4, 0});
  }
  const std::int64_t far = std::int64_t{1} << 32;
  require_fault(trial, with_offsets({0, far + 2, 4}, true), {code, 0, 0, 0, far + 2, 4, 0});
}

TEST_CASE("offsets of any corruption are an error, never a stray access") {
  const int seed = GENERATE(range(0, 12));
  Trial trial(layout_of({8, 8, 8}, 50),
              pooled_by(seed % 3 == 0 ? "sequence" : "mean").with(&Spec::threads, 1 + seed % 4),
              static_cast<std::uint64_t>(seed));
  Input input = trial.random.batch(trial->layout(), {250, 8, false, seed % 2 * 3});
  input.wide_offsets = true;
  const std::int64_t wild[] = {-1, std::numeric_limits<std::int64_t>::min(), std::numeric_limits<std::int64_t>::max(),
                               1 << 20};
  for (int count = 0; count <= seed * seed; ++count)
    input.offsets[trial.random.below(input.offsets.size())] = wild[trial.random.below(4)];
  Floats values(trial.reference.output_size(input));
  REQUIRE(trial->forward(input, values).code() == tbe::Code::bad_offsets);
  REQUIRE(trial->backward(input, values).code() == tbe::Code::bad_offsets);
  trial.check_tables();
}

TEST_CASE("offsets that give a small table the ids of a large one are bad offsets") {
  const int seed = GENERATE(range(0, 12));
  const tbe::Layout layout({{"a", 3, 4}, {"b", 900, 4}, {"c", 3, 4}, {"d", 900, 4}});
  Trial trial(layout, pooled_by(seed % 3 == 0 ? "sequence" : "sum"), static_cast<std::uint64_t>(seed));
  Input input = trial.random.batch(layout, {seed < 8 ? 40 : 1200, 4});
  // A run of offsets moves to where an earlier or a later feature's ids are, so that only one of its ends is out of
  // order.
  const auto bags = static_cast<std::ptrdiff_t>(input.offsets.size() / 4);
  const auto small = input.offsets.begin() + 2 * bags;
  std::copy_n(seed % 2 == 0 ? small - bags : small + bags, bags, small);
  Floats values(trial.reference.output_size(input));
  REQUIRE(trial->forward(input, values).code() == tbe::Code::bad_offsets);
  REQUIRE(trial->backward(input, values).code() == tbe::Code::bad_offsets);
  trial.check_tables();
}

TEST_CASE("bad ids can be skipped and counted, by the owner's mode or the batch's") {
  const bool by_owner = GENERATE(false, true);
  Spec spec = pooled_by(GENERATE("sum", "mean", "sequence"));
  spec.bounds = by_owner ? tbe::Bounds::skip : tbe::Bounds::fail;
  Trial trial(layout_of({GENERATE(5, 2100)}, 4), spec);
  Input input({1, 7, -1, -3, 2, 0, 4}, {0, 3, 3, 6, 7}, {1, 2, 3, 4, 5, 6, 7});
  if (!by_owner) input.bounds = tbe::Bounds::skip;
  trial.check_step(input);
  trial.check_forward(input);
  REQUIRE(trial->skipped_ids().forward == 6);
  REQUIRE(trial->skipped_ids().backward == 3);

  input.bounds = tbe::Bounds::fail;
  REQUIRE(trial->backward(input, trial.gradient_for(input)).code() == tbe::Code::bad_id);
  REQUIRE(trial->skipped_ids().backward == 3);
}

TEST_CASE("wrong sizes are refused with both numbers") {
  Trial trial(layout_of({2, 3}, 4));
  const tbe::Code invalid = tbe::Code::invalid_argument;
  const Input good({0, 1}, {0, 1, 2});
  for (const std::size_t size : {std::size_t{4}, std::size_t{6}}) {
    Floats values(size);
    require_error(trial->forward(good, values), invalid, {"output", std::to_string(size), "5"});
    require_error(trial->backward(good, values), invalid, {"gradient", std::to_string(size), "5"});
  }
  Floats values(5);
  require_error(trial->forward(Input({0, 1}, {0, 1, 2, 2}), values), invalid, {"3 bags", "2 features"});
  require_error(trial->backward(Input({0, 1}, {0, 1, 2}, {1}), values), invalid, {"1 per-sample weights", "2 indices"});
  require_error(trial->weight_gradient(good, values, values), invalid, {"5 elements", "2 indices"});

  require_error(trial->write_rows(2, 0, values), invalid, {"no table 2"});
  require_error(trial->write_rows(0, 0, values), invalid, {"5 values", "whole rows"});
  require_error(trial->write_rows(0, 3, Floats(4)), invalid, {"2 rows from row 3", "4 rows"});
  require_error(trial->write_rows(0, -1, Floats(4)), invalid, {"from row -1"});
  require_error(trial->read_rows(-1, 0, values), invalid, {"no table -1"});
  require_error(trial->initialize(1, 0), invalid, {"low at most high"});
  trial.check_tables();
}

TEST_CASE("a model that cannot be made says why") {
  require_error(creation(layout_of({4, 0}, 10)), tbe::Code::invalid_argument, {"table 1", "dim 0"});
  require_error(creation(layout_of({4, 8}, 10), pooled_by("sequence")), tbe::Code::invalid_argument,
                {"Sequence", "4", "8"});
  require_error(creation(layout_of({1 << 17}, 0xffffffff)), tbe::Code::out_of_memory, {"cannot allocate", "tables"});
}

}  // namespace
}  // namespace test
