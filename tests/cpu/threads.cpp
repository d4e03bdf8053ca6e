// Results do not depend on the threads.
#include "../support/trial.hpp"

namespace test {
namespace {

Floats trained(const tbe::Layout& layout, const Input& input, const Spec& spec) {
  const auto model = make_model(layout, spec);
  require_ok(model->initialize(-1, 1));
  Floats results = look_up(*model, input);
  const Floats gradient = Random().rough_values(results.size());
  if (!input.weights.empty()) {
    Floats weight_gradient(input.indices.size());
    require_ok(model->weight_gradient(input, gradient, weight_gradient));
    results.insert(results.end(), weight_gradient.begin(), weight_gradient.end());
  }
  require_ok(model->backward(input, gradient));
  require_ok(model->sparse_backward(input, gradient, 0));
  results.push_back(model->clip_by_norm(0, 1, 0));
  require_ok(model->apply({0, 0}));
  const Floats tables = snapshot(*model);
  results.insert(results.end(), tables.begin(), tables.end());
  return results;
}

void require_same_on_any_threads(const tbe::Layout& layout, const Input& input, Spec spec) {
  const Floats serial = trained(layout, input, spec);
  for (const int threads : {2, 3, 7, 32}) {
    INFO(threads << " threads");
    spec.threads = threads;
    spec.own_threads = threads > 3;
    require_same_bits(trained(layout, input, spec), serial);
  }
}

TEST_CASE("one large table gives the same bits on any number of threads") {
  const std::int64_t rows = GENERATE(1, 3, 2048, 5000000);
  const tbe::Layout layout = layout_of({rows > 2048 ? 1 : 20}, rows, {0, 0});
  const Input input = Random().batch(layout, {3000, 24, rows == 3, rows == 2048 ? 3 : 0, true});
  require_same_on_any_threads(layout, input, rows == 3 ? pooled_by("mean") : trained_by("rowwise_adagrad"));
}

TEST_CASE("skewed features give the same bits on any number of threads") {
  const tbe::Layout layout = layout_of({16, 1, 64, 200, 7, 16, 16, 3, 32, 16, 8, 48, 16, 130}, 3000);
  Random random;
  Input input({}, {0});
  for (int bag = 0; bag < 14 * 200; ++bag) {
    const bool heavy = bag / 200 == 2 || bag / 200 == 13;
    for (int length = random.below(heavy ? 600 : 2); length > 0; --length)
      input.indices.push_back(random.below(1 + random.below(1 + random.below(3000))));
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  require_same_on_any_threads(layout, input, trained_by("rowwise_adagrad"));
  Trial(layout, Spec{}.with(&Spec::threads, 5)).check_step(input);
}

TEST_CASE("stochastic rounding gives the same bits on any number of threads", "[every model]") {
  const tbe::Layout layout = layout_of({40, 3}, 2000);
  require_same_on_any_threads(layout, Random().batch(layout, {1000, 20}), stored_as("fp16"));
}

TEST_CASE("Sequence gives the same bits on any number of threads") {
  const tbe::Layout layout = layout_of({12, 12}, 5, {1, 0, 1});
  require_same_on_any_threads(layout, Random().batch(layout, {1000, 20}), pooled_by("sequence"));
}

TEST_CASE("a sort of one, two and three passes, in parts, matches the reference") {
  Trial trial(layout_of({1}, GENERATE(700, 70000, 4200000)), Spec{}.with(&Spec::threads, GENERATE(1, 4)));
  trial.check_step(trial.random.batch(trial->layout(), {4000, 20, true, 0, true}));
}

}  // namespace
}  // namespace test
