// What can change between steps.
#include <cmath>

#include "../support/trial.hpp"

namespace test {
namespace {

TEST_CASE("the rate changes for all tables or one, and a table can be frozen", "[every model]") {
  Trial trial(layout_of({4, 200, 7}, 6), trained_by("adam"));
  const auto step = [&] { trial.check_backward(trial.random.batch(trial->layout())); };
  step();
  require_ok(trial->change(Control::of(&Control::lr, trial.reference.lr = 0.25)));
  step();
  require_ok(trial->change(Control::of(&Control::rate_factor, trial.reference.tables[2].rate_factor = 3, 2)));
  step();
  for (const int table : {0, 1}) {
    for (const bool frozen : {true, false}) {
      require_ok(trial->change(Control::of(&Control::frozen, frozen, table)));
      trial.reference.tables[static_cast<std::size_t>(table)].frozen = frozen;
      step();
    }
  }
  REQUIRE(trial->step_record().lr == 0.25F);
}

TEST_CASE("the gradient is scaled and then clipped, element by element, before anything else") {
  const double scale = GENERATE(1.0, 0.125);
  const double limit = GENERATE(0.0, 0.0625);
  Trial trial(layout_of({3, 32, 150}, 2), pooled_by("mean"));
  require_ok(trial->change(Control::of(&Control::gradient_scale, trial.reference.gradient_scale = scale)));
  require_ok(trial->change(Control::of(&Control::max_gradient, trial.reference.max_gradient = limit)));
  trial.check_step(trial.random.batch(trial->layout(), {100, 8, true}));
}

TEST_CASE("a step whose gradient is not finite is skipped, and the next is not", "[every model]") {
  const Spec spec =
      GENERATE(trained_by("adam"), Spec{}.with(&Spec::values, "bf16"), stored_as("bf16").with(&Spec::values, "fp16"));
  Trial trial(layout_of({5, 64}, 6), spec.with(&Spec::threads, 2));
  const Input input = trial.random.batch(trial->layout(), {2000, 1});
  std::int64_t skipped = 0;
  for (const float bad : {INFINITY, -INFINITY, NAN}) {
    Floats gradient = trial.gradient_for(input);
    gradient[skipped == 0 ? gradient.size() - 1 : trial.random.below(gradient.size())] = bad;
    require_ok(trial->skip_if_not_finite(gradient));
    if (std::isnan(bad)) {
      require_ok(trial->sparse_backward(input, gradient, 0));
      require_ok(trial->apply({0}));
    } else {
      require_ok(trial->backward(input, gradient));
    }
    trial.check_tables();
    REQUIRE(trial->step_record().skipped_steps == ++skipped);

    require_ok(trial->skip_if_not_finite(Floats(100, 60000)));
    trial.check_backward(trial.random.batch(trial->layout()));
  }
}

TEST_CASE("a bad value for the step record is refused by name") {
  Trial trial(layout_of({4}, 6));
  const tbe::Code invalid = tbe::Code::invalid_argument;
  require_error(trial->change(Control::of(&Control::lr, NAN)), invalid, {"lr"});
  require_error(trial->change(Control::of(&Control::gradient_scale, INFINITY)), invalid, {"gradient_scale"});
  require_error(trial->change(Control::of(&Control::max_gradient, -1)), invalid, {"max_gradient"});
  require_error(trial->change(Control::of(&Control::step, -1)), invalid, {"steps", "-1"});
  require_error(trial->change(Control::of(&Control::rate_factor, -1)), invalid, {"rate_factor"});
  require_error(trial->change(Control::of(&Control::frozen, true, 1)), invalid, {"no table 1"});
  trial.check_step(trial.random.batch(trial->layout()));
}

}  // namespace
}  // namespace test
