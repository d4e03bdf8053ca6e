#include "../support/trial.hpp"

namespace test {
namespace {

Spec with_settings(
    const std::string& optimizer, const std::function<void(Settings&)>& change = [](Settings&) {}) {
  Spec spec = trained_by(optimizer);
  change(spec.settings);
  return spec;
}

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
  };
}

TEST_CASE("the worked examples of the optimizers") {
  for (const WorkedStep& step : worked_steps()) {
    INFO(step.spec.optimizer);
    const auto model = make_model(layout_of({4}, 1), step.spec);
    require_ok(model->write_rows(0, 0, {1, 2, -2, 4}));
    require_ok(model->backward(Input({0}, {0, 1}), {0.5F, -0.5F, 1, 0}));
    require_close(rows_of(*model, 0), step.expected, 2e-6);
  }
}

TEST_CASE("every optimizer follows the reference over fixed and variable batches") {
  for (const WorkedStep& step : worked_steps()) {
    INFO(step.spec.optimizer);
    Trial trial(layout_of({1, 5, 16, 67, 128, 300, 1030}, 7, {0, 1, 2, 3, 4, 5, 6, 2}), step.spec);
    for (const int ranks : {0, 2, 0, 1})
      trial.check_backward(trial.random.batch(trial->layout(), {3, 3, ranks == 2, ranks}));
  }
}

TEST_CASE("a row of zeros with a gradient of zeros stays zero, even with no eps") {
  for (WorkedStep step : worked_steps()) {
    INFO(step.spec.optimizer);
    step.spec.settings.eps = 0;
    const auto model = make_model(layout_of({5}, 1), step.spec);
    require_ok(model->backward(Input({0}, {0, 1}), Floats(5)));
    require_close(rows_of(*model, 0), Doubles(5), 0);
  }
}

TEST_CASE("a row that occurs is stepped even if its gradient is zero") {
  const auto model = make_model(layout_of({1}, 2), worked_steps()[4].spec);
  require_ok(model->write_rows(0, 0, {1, 1}));
  require_ok(model->backward(Input({0}, {0, 1}), {0}));
  require_close(rows_of(*model, 0), {0.99, 1}, 1e-6);
}

}  // namespace
}  // namespace test
