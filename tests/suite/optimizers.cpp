#include <cmath>
#include <tuple>

#include "../support/trial.hpp"

namespace test {
namespace {

Spec with_settings(
    const std::string& optimizer, const std::function<void(Settings&)>& change = [](Settings&) {}) {
  Spec spec = trained_by(optimizer);
  change(spec.settings);
  return spec;
}

/// The policies of examples/extension.hpp.
Spec extension() { return trained_by("cowclip").with(&Spec::pooling, "sqrtn").with(&Spec::tuning, "width16"); }

struct WorkedStep {
  Spec spec;
  Doubles expected;
};

/// One step from w = [1, 2, -2, 4] with g = [0.5, -0.5, 1, 0] and lr = 0.1.
std::vector<WorkedStep> worked_steps() {
  const auto decay = [](Settings& s) { s.weight_decay = 0.1F; };
  const auto decoupled = [&](Settings& s) {
    decay(s);
    s.decoupled = true;
  };
  return {
      {with_settings("sgd"), {0.95, 2.05, -2.1, 4}},
      {with_settings("rowwise_adagrad"), {0.918350, 2.081650, -2.163299, 4}},
      {with_settings("rowwise_adagrad", [](Settings& s) { s.max_norm = 2; }),
       {0.361205, 0.818753, -0.850867, 1.573277}},
      {with_settings("rowwise_adagrad", decay), {0.892669, 2.053666, -2.143108, 3.928446}},
      {with_settings("rowwise_adagrad", decoupled), {0.908350, 2.061650, -2.143299, 3.96}},
      {with_settings("adagrad"), {0.9, 2.1, -2.1, 4}},
      {with_settings("adagrad", [](Settings& s) { s.initial_accumulator = 0.75F; }), {0.95, 2.05, -2.075593, 4}},
      {with_settings("adam", decay), {0.89, 2.08, -2.08, 3.96}},
      {with_settings("adam", [](Settings& s) { s.rowwise_bias_correction = true; }), {0.9, 2.1, -2.1, 4}},
      {with_settings("partial_rowwise_adam", decay), {0.908350, 2.061650, -2.143299, 3.96}},
      {with_settings("lamb", decay), {0.662138, 2.245718, -2.245718, 3.877141}},
      {with_settings("partial_rowwise_lamb", decay), {0.752695, 2.166353, -2.386674, 3.892065}},
      {with_settings("lars_sgd", decay), {0.999826, 2.000087, -2.000232, 3.999884}},
      {with_settings("rowwise_rmsprop_ar", [](Settings& s) { s.ar_alpha = 0.5F; }),
       {0.133504, 2.716496, -3.532993, 3.8}},
      // z = [-24.5, -45.5, 56, -65]
      {with_settings("ftrl", [](Settings& s) { s.l1 = s.l2 = 5; }), {0.975, 2.025, -2.04, 4}},
      {extension(), {0.966667, 2.033333, -2.066667, 4}},
  };
}

TEST_CASE("the worked examples of the optimizers", "[every model]") {
  for (const WorkedStep& step : worked_steps()) {
    INFO(step.spec.optimizer);
    const auto model = make_model(layout_of({4}, 1), step.spec);
    require_ok(model->write_rows(0, 0, {1, 2, -2, 4}));
    require_ok(model->backward(Input({0}, {0, 1}), {0.5F, -0.5F, 1, 0}));
    require_close(rows_of(*model, 0), step.expected, 2e-6);
  }
}

TEST_CASE("every optimizer follows the reference over fixed and variable batches", "[every model]") {
  for (const WorkedStep& step : worked_steps()) {
    INFO(step.spec.optimizer);
    Trial trial(layout_of({1, 5, 16, 67, 128, 300, 1030}, 7, {0, 1, 2, 3, 4, 5, 6, 2}), step.spec);
    for (const int ranks : {0, 2, 0, 1})
      trial.check_backward(trial.random.batch(trial->layout(), {3, 3, ranks == 2, ranks}));
  }
}

TEST_CASE("a row of zeros with a gradient of zeros stays zero, even with no eps", "[every model]") {
  for (WorkedStep step : worked_steps()) {
    INFO(step.spec.optimizer);
    step.spec.settings.eps = 0;
    const auto model = make_model(layout_of({5}, 1), step.spec);
    require_ok(model->backward(Input({0}, {0, 1}), Floats(5)));
    require_close(rows_of(*model, 0), Doubles(5), 0);
  }
}

TEST_CASE("Adam corrects a row first seen at step 3 by the step, or by its own count", "[every model]") {
  const bool rowwise = GENERATE(false, true);
  Spec spec = trained_by("adam");
  spec.settings.weight_decay = 0.1F;
  spec.settings.rowwise_bias_correction = rowwise;
  const auto model = make_model(layout_of({4}, 1), spec);
  require_ok(model->write_rows(0, 0, {1, 2, -2, 4}));
  require_ok(model->change(Control::of(&Control::step, 2)));
  require_ok(model->backward(Input({0}, {0, 1}), {0.5F, -0.5F, 1, 0}));
  require_close(rows_of(*model, 0),
                rowwise ? Doubles{0.89, 2.08, -2.08, 3.96} : Doubles{0.926119, 2.043881, -2.043881, 3.96}, 2e-6);
}

TEST_CASE("LAMB and LARS move a row of zeros", "[every model]") {
  for (const auto& [optimizer, expected] :
       {std::pair{"lamb", -0.1}, {"partial_rowwise_lamb", -0.1}, {"lars_sgd", -2e-4}}) {
    const auto model = make_model(layout_of({1}, 1), trained_by(optimizer));
    require_ok(model->backward(Input({0}, {0, 1}), {2}));
    require_close(rows_of(*model, 0), {expected}, 1e-6);
  }
}

TEST_CASE("RMSprop-AR measures a row's absence exactly, past what a float can count", "[every model]") {
  const auto model =
      make_model(layout_of({1}, 1), with_settings("rowwise_rmsprop_ar", [](Settings& s) { s.ar_alpha = 1; }));
  require_ok(model->write_rows(0, 0, {1}));
  for (const std::int64_t step : {(1 << 26) - 2, (1 << 26) + 1, (1 << 26) + 500}) {
    require_ok(model->change(Control::of(&Control::step, step)));
    require_ok(model->backward(Input({0}, {0, 1}), {0}));
  }
  require_close(rows_of(*model, 0), {0.9 * 0.7 * 0.1}, 1e-6);
}

TEST_CASE("a setting that makes no sense is refused by name", "[every model]") {
  const std::tuple<const char*, const char*, float Settings::*, float> cases[] = {
      {"sgd", "lr", &Settings::lr, -1},
      {"adagrad", "eps", &Settings::eps, -1e-9F},
      {"adagrad", "initial_accumulator", &Settings::initial_accumulator, -1},
      {"rowwise_adagrad", "max_norm", &Settings::max_norm, NAN},
      {"rowwise_adagrad", "weight_decay", &Settings::weight_decay, INFINITY},
      {"adam", "beta1", &Settings::beta1, 1},
      {"partial_rowwise_lamb", "beta2", &Settings::beta2, 1.5F},
      {"lars_sgd", "momentum", &Settings::momentum, 1},
      {"lars_sgd", "eta", &Settings::eta, NAN},
      {"rowwise_rmsprop_ar", "ema_beta", &Settings::ema_beta, 1},
      {"rowwise_rmsprop_ar", "min_shrinkage", &Settings::min_shrinkage, 2},
      {"ftrl", "l1", &Settings::l1, -1},
  };
  for (const auto& [optimizer, name, member, value] : cases) {
    Spec spec = trained_by(optimizer);
    spec.settings.*member = value;
    require_error(creation(layout_of({4}, 1), spec), tbe::Code::invalid_argument, {name});
  }
}

TEST_CASE("a user's optimizer, pooling and tuning, at the tuned width and beside it", "[every model]") {
  Spec spec = extension();
  spec.settings.lower_bound = 0.05F;
  Trial trial(layout_of({16, 15, 17, 64, 16, 300}, 12), spec);
  for (const int ranks : {0, 3})
    trial.check_step(trial.random.batch(trial->layout(), {9, 12, ranks == 0, ranks, true}));
}

TEST_CASE("a row that occurs is stepped even if its gradient is zero", "[every model]") {
  const auto model = make_model(layout_of({1}, 2), worked_steps()[4].spec);
  require_ok(model->write_rows(0, 0, {1, 1}));
  require_ok(model->backward(Input({0}, {0, 1}), {0}));
  require_close(rows_of(*model, 0), {0.99, 1}, 1e-6);
}

}  // namespace
}  // namespace test
