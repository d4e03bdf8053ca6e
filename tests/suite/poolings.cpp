// Max, a pooling for each feature, and sequences beside pooled features.
#include <cmath>
#include <limits>

#include "../support/trial.hpp"

namespace test::poolings {

constexpr float infinity = std::numeric_limits<float>::infinity();
constexpr tbe::Code invalid = tbe::Code::invalid_argument;

/// Max alone, on 16-bit tables and values.
inline Spec only_max() {
  return stored_as("bf16").with(&Spec::values, "fp16").with(&Spec::index, "int64").with(&Spec::pooling, "max");
}

inline Floats dense_gradient(Model& model, const Input& input, const Floats& gradient) {
  require_ok(model.sparse_backward(input, gradient, 0));
  std::size_t weights = 0;
  for (const tbe::Table& table : model.layout().tables()) weights += tbe::Shape{table.rows, table.dim}.size();
  Floats dense(weights, NAN);
  require_ok(model.to_dense({0}, dense));
  return dense;
}

TEST_CASE("Max by hand: negative rows, ties, absent ids and empty bags", "[every model]") {
  tbe::Table table{"table", 5, 3};
  table.padding_row = 4;
  Trial trial(tbe::Layout({table}), GENERATE(only_max(), mixing({{"max"}})));
  trial.set_table(0, {-1, -5, 2, -3, -4, 2, -1, -6, 7, -infinity, -8, 0, 9, 9, 9});
  const Input input({1, 2, 0, 0, 1, -1, 4, 4, 3, -1, 3}, {0, 3, 5, 5, 7, 11});
  require_close(look_up(*trial, input), {-1, -4, 7, -1, -4, 2, 0, 0, 0, 0, 0, 0, -HUGE_VAL, -8, 0}, 0);
  const Floats gradient{1, 2, 3, 10, 20, 30, 5, 5, 5, 6, 6, 6, 100, 200, 300};
  require_close(dense_gradient(*trial, input, gradient), {10, 0, 30, 0, 22, 0, 1, 0, 3, 100, 200, 300, 0, 0, 0}, 0);
}

TEST_CASE("a gradient that is not finite reaches only the row that holds the maximum", "[every model]") {
  Trial trial(layout_of({2}, 2), mixing({{"max"}}));
  trial.set_table(0, {1, 4, 2, 3});
  require_close(dense_gradient(*trial, Input({0, 1}, {0, 2}), {infinity, 1}), {0, 1, HUGE_VAL, 0}, 0);
}

TEST_CASE("as in PyTorch, a NaN is the maximum only in a bag's first row", "[every model]") {
  Trial trial(layout_of({2}, 2), mixing({{"max"}}));
  trial.set_table(0, {NAN, 1, 2, NAN});
  const Input input({0, 1}, {0, 2});
  require_close(look_up(*trial, input), {NAN, 1}, 0);
  require_close(dense_gradient(*trial, input, {3, 4}), {3, 4, 0, 0}, 0);
}

TEST_CASE("Max and sequences at every narrow width, and at wide ones", "[every model]") {
  std::vector<int> dims{63, 64, 65, 100, 127, 128, 129, 256, 1030, 4100};
  for (int dim = 1; dim <= 35; ++dim) dims.push_back(dim);
  const Spec spec = GENERATE_COPY(only_max(), mixing({dims.size(), {"max"}}), mixing({dims.size(), {"sequence", 5}}));
  Trial trial(layout_of(dims, 6), spec);
  trial.check_step(trial.random.batch(trial->layout(), {2, 5, false, 0, true}));
}

TEST_CASE("a history and a candidate share a table, and each row is stepped once", "[every model]") {
  Trial trial(layout_of({2}, 3, {0, 0}), mixing({{"sequence", 3}, {"sum"}}));
  trial.set_table(0, {1, 2, 3, 4, 5, 6});
  const Input input({0, 1, 2, -1, 1, 1, 2}, {0, 2, 5, 6, 7});
  require_close(look_up(*trial, input), {1, 2, 3, 4, 0, 0, 3, 4, 5, 6, 0, 0, 3, 4, 5, 6}, 0);
  require_ok(trial->backward(input, {1, 1, 1, 1, 99, 99, 2, 2, 4, 4, 99, 99, 3, 3, 1, 1}));
  // Adagrad keeps the square of a row's whole gradient, which separate steps would not give.
  require_close(trial->state(0, 0), {1, 36, 25}, 0);
  REQUIRE(trial->step_record().step == 1);
}

TEST_CASE("random models with a pooling for each feature", "[every model]") {
  for (std::uint64_t seed = 1; seed <= (TBE_FULL_TESTS ? 100 : 16); ++seed) {
    INFO("seed " << seed);
    Random random(seed);
    std::vector<tbe::Table> tables;
    std::vector<int> features;
    for (int number = 0; number < 3; ++number) {
      tables.emplace_back("table", 1 + random.below(20),
                          random.one_in(3) ? 16 << random.below(4) : 1 + random.below(70));
      if (random.one_in(3)) tables.back().padding_row = 0;
      features.insert(features.end(), {number, random.below(3)});
    }
    const tbe::Layout layout(tables, features);
    const BatchShape shape{random.below(6), random.one_in(4) ? 40 : 5, random.one_in(2), random.below(3), true};
    Trial trial(layout, mixing(random.poolings(layout, shape.longest_bag)), seed);
    if (random.one_in(2)) {
      require_ok(trial->change(Control::of(&Control::gradient_scale, trial.reference.gradient_scale = 2)));
      require_ok(trial->change(Control::of(&Control::max_gradient, trial.reference.max_gradient = 1.5)));
    }
    Input input = random.batch(layout, shape);
    input.wide_offsets = random.one_in(2);
    // Spare capacity before the first bag and after the last.
    input.indices.insert(input.indices.begin(), -99);
    input.indices.push_back(-99);
    if (!input.weights.empty()) input.weights.insert(input.weights.end(), {1, 1});
    for (std::int64_t& offset : input.offsets) ++offset;
    trial.check_step(input);

    const Floats gradient = trial.gradient_for(input);
    if (gradient.empty()) continue;
    require_ok(trial->sparse_backward(input, gradient, 0));
    require_ok(trial->apply({0}));
    trial.reference.backward(input, gradient);
    trial.check_tables();
  }
}

TEST_CASE("Max alone on variable batches", "[every model]") {
  Trial trial(layout_of({1, 24, 7, 160}, 12, {3, 1, 0, 2, 1}), only_max());
  for (const int ranks : {1, 3}) trial.check_step(trial.random.batch(trial->layout(), {4, 9, false, ranks, true}));
}

TEST_CASE("Max and sequences fill only their own blocks of a shared buffer", "[every model]") {
  Trial trial(layout_of({3, 8}, 9, {0, 1, 1}), mixing({{"sequence", 4}, {"max"}, {"sequence", 5}}));
  Input input = trial.random.batch(trial->layout(), {5, 4, false, 2});
  input.block_offsets.resize(6);
  std::int64_t next = 0;
  for (std::size_t block = 6; block-- > 0;) {
    input.block_offsets[block] = next;
    next += input.sizes[block % 3 * 2 + block / 3] * trial->layout().columns_of(static_cast<int>(block % 3)) + 1;
  }
  trial.check_step(input);
}

TEST_CASE("the maxima are found when backward starts, before any row moves", "[every model]") {
  // With so few rows and so high a rate, each step changes which row holds most maxima.
  Spec spec = mixing({{"sum"}, {"max"}, {"max"}});
  spec.settings.lr = 1;
  Trial trial(layout_of({20}, 4, {0, 0, 0}), spec);
  const Input input = trial.random.batch(trial->layout(), {6, 4});
  require_ok(trial->plan(input, 0));
  for (int step = 0; step < 3; ++step) {
    const Floats gradient = trial.gradient_for(input);
    require_ok(trial->backward(0, gradient));
    trial.reference.backward(input, gradient);
    trial.check_tables();
  }
}

TEST_CASE("mixed poolings give the same bits on any threads, and over long runs", "[every model]") {
  const tbe::Layout layout = layout_of({24, 8}, 3, {0, 0, 1, 0});
  const Input input = Random().batch(layout, {300, 20, true});
  const auto step = [&](int threads) {
    const Spec spec = mixing({{"max"}, {"sequence", 20}, {"max"}, {"mean"}});
    Trial trial(layout, spec.with(&Spec::threads, threads).with(&Spec::own_threads, true));
    Floats results = look_up(*trial, input);
    const Floats gradient = trial.random.rough_values(results.size());
    require_ok(trial->backward(input, gradient));
    if (threads == 1) {
      trial.reference.backward(input, gradient);
      trial.check_tables();
    }
    for (const float value : snapshot(*trial)) results.push_back(value);
    return results;
  };
  require_same_bits(step(5), step(1));
}

TEST_CASE("Max over thousands of rows, into a step and into a sparse gradient", "[every model]") {
  const tbe::Layout layout({{"narrow", 2500, 3}, {"wide", 200, 300}}, {0, 1, 0});
  const Spec spec = mixing({{"max"}, {"max"}, {"sum"}}).with(&Spec::own_threads, true);
  Trial trial(layout, spec.with(&Spec::threads, GENERATE(1, 3)));
  const Input input = trial.random.batch(layout, {100, 30});
  trial.check_backward(input);
  const Floats gradient = trial.gradient_for(input);
  require_ok(trial->sparse_backward(input, gradient, 0));
  require_ok(trial->apply({0}));
  trial.reference.backward(input, gradient);
  trial.check_tables();
}

TEST_CASE("a sum or a mean has the bits that it has in an owner of its own", "[every model]") {
  const tbe::Layout layout = layout_of({5, 64}, 30);
  const Input input = Random().batch(layout, {6, 9, true});
  const Floats rows = Random().rough_values(30 * 64);
  for (const char* name : {"sum", "mean"}) {
    Trial alone(layout, pooled_by(name));
    Trial listed(layout, mixing({{name}, {name}}));
    for (Trial* trial : {&alone, &listed}) trial->set_table(1, rows);
    require_same_bits(look_up(*listed, input), look_up(*alone, input));
  }
}

TEST_CASE("set_pooling takes effect between steps, and retires older plans", "[every model]") {
  Trial trial(layout_of({3, 16}, 9, {0, 1, 0}), mixing({}));
  const Input input = trial.random.batch(trial->layout(), {4, 5});
  for (const Pooled& pooled : std::vector<Pooled>{{"sequence", 7}, {"max"}, {"sequence", 5}, {"mean"}}) {
    INFO(pooled.name);
    require_ok(trial->plan(input, 0));
    const Floats old_gradient = trial.gradient_for(input);
    require_ok(trial->set_pooling(1, trial.reference.poolings[1] = pooled));
    require_error(trial->backward(0, old_gradient), invalid, {"plan", "layout"});
    trial.check_step(input);
    trial.check_step(trial.random.batch(trial->layout(), {4, 5, false, 2}));
  }
}

TEST_CASE("a mistake in pooling names the feature, and changes nothing", "[every model]") {
  Trial trial(layout_of({2, 3}, 4, {0, 1, 1}), mixing({{"sum"}, {"sequence", 2}, {"max", 0, false}}));
  const Input good({0, 1, 2, 3, 0, 1}, {0, 1, 1, 2, 4, 5, 6});
  Floats values = trial.gradient_for(good);
  const auto refused = [&](const Input& input, tbe::Code code, const std::vector<std::string>& words) {
    Floats output = values;
    require_error(trial->forward(input, output), code, words);
    require_error(trial->backward(input, values), code, words);
    require_error(trial->sparse_backward(input, values, 0), code, words);
  };
  require_error(trial->set_pooling(3, {"mean"}), invalid, {"no feature 3", "has 3"});
  require_error(trial->set_pooling(-1, {"mean"}), invalid, {"no feature -1"});
  require_error(trial->set_pooling(2, {"sequence", 0}), invalid, {"feature 2", "max_length"});
  require_error(trial->set_pooling(2, {"sequence", 1 << 30}), tbe::Code::limit_exceeded, {"feature 2"});
  refused(Input(good.indices, good.offsets, Floats(6, 1)), invalid, {"feature 2", "Max", "ignore_weights"});
  refused(Input({0, 1, 2, 3, 0, 4}, good.offsets), tbe::Code::bad_id, {"feature 2", "bag 5", "id 4"});
  refused(Input({0, 1, 7, 3, 0, 1}, good.offsets), tbe::Code::bad_id, {"feature 1", "bag 3", "id 7"});
  refused(Input(good.indices, {0, 1, 1, 2, 4, 9, 6}), tbe::Code::bad_offsets, {"feature 2", "bag 4"});

  Input too_long(good.indices, {0, 1, 1, 2, 5, 5, 6});
  for (const tbe::Bounds bounds : {tbe::Bounds::fail, tbe::Bounds::skip}) {
    too_long.bounds = bounds;
    refused(too_long, tbe::Code::bad_length, {"feature 1", "bag 3", "3 ids", "max_length is 2"});
  }
  const tbe::Fault fault = trial->backward(too_long, values).fault();
  REQUIRE(std::vector{fault.feature, fault.table, fault.bag, fault.position, fault.value, fault.limit} ==
          Ints{1, 1, 3, 2, 3, 2});
  trial.check_tables();
  trial.check_step(good);

  Trial alone(layout_of({2}, 4), only_max());
  Floats output(2);
  require_error(alone->forward(Input({0}, {0, 1}, {1}), output), invalid, {"feature 0", "Max", "weights"});
}

TEST_CASE("Max and sequences skip bad ids when asked, and count each once", "[every model]") {
  Trial trial(layout_of({200}, 4, {0, 0}), mixing({{"max"}, {"sequence", 3}}).with(&Spec::bounds, tbe::Bounds::skip));
  trial.check_step(Input({9, 1, 2, -7, 0, 4, 3}, {0, 3, 4, 7, 7}));
  REQUIRE(trial->skipped_ids().forward == 3);
  REQUIRE(trial->skipped_ids().backward == 3);
}

TEST_CASE("the guard and frozen tables hold under Max and in sequences", "[every model]") {
  Trial trial(layout_of({4, 6}, 5, {0, 1, 1}), mixing({{"max"}, {"max"}, {"sequence", 2}}));
  // These features have no use for their weights, so a bad one must not skip the step.
  const Input input({0, 1, 2, 3, 4, 0}, {0, 2, 4, 6}, Floats(6, NAN));
  Floats gradient = trial.gradient_for(input);
  require_ok(trial->change(Control::of(&Control::frozen, trial.reference.tables[0].frozen = true, 0)));
  require_ok(trial->skip_if_not_finite(gradient));
  require_ok(trial->backward(input, gradient));
  trial.reference.backward(input, gradient);
  trial.check_tables();

  gradient.back() = infinity;
  require_ok(trial->skip_if_not_finite(gradient));
  require_ok(trial->backward(input, gradient));
  trial.check_tables();
  REQUIRE(trial->step_record().skipped_steps == 1);
}

}  // namespace test::poolings
