// The norms that optimizers take, of rows whose squares a float cannot hold.
#include <cmath>

#include "../support/trial.hpp"

namespace test::extreme_norms {
namespace {

struct Sizes {
  float weights;
  float gradient;
};

/// Steps one row, and compares it with the reference relative to the reference's own norm.
void check_row(const Spec& spec, Sizes sizes) {
  for (const int dim : {3, 40, 1030}) {
    INFO(spec.optimizer << ", width " << dim << ", weights of " << sizes.weights << ", gradient of " << sizes.gradient);
    Trial trial(layout_of({dim}, 1), spec);
    Floats weights(static_cast<std::size_t>(dim), sizes.weights);
    Floats gradient(weights.size(), sizes.gradient);
    weights[1] /= -2;
    gradient[2] /= -4;
    trial.set_table(0, weights);
    const Input input({0}, {0, 1});
    require_ok(trial->backward(input, gradient));
    trial.reference.backward(input, gradient);
    const Doubles& expected = trial.reference.tables[0].weights;
    const Floats actual = rows_of(*trial, 0);
    double worst = 0;
    for (std::size_t d = 0; d < actual.size(); ++d) {
      const double error = std::abs((actual[d] - expected[d]) / expected[0]);
      if (!(error <= worst) && !std::isnan(worst)) worst = error;
    }
    REQUIRE(worst < 1e-4);
  }
}

TEST_CASE("max_norm scales a row of any size to its limit", "[every model]") {
  Spec spec = trained_by("rowwise_adagrad");
  spec.settings.max_norm = 2;
  for (const float size : {1e25F, 3e38F}) check_row(spec, {size, 1});
  spec.settings.max_norm = 1e-30F;
  check_row(spec, {1e-28F, 0});
}

TEST_CASE("LARS and LAMB step by the row's norm, whatever its size and the gradient's", "[every model]") {
  Spec lars = trained_by("lars_sgd");
  lars.settings.eta = 1;
  for (const float decay : {0.0F, 0.5F}) {
    lars.settings.weight_decay = decay;
    for (const Sizes sizes : {Sizes{1, 3e38F}, {1, 1e-30F}, {1e25F, 1}, {1e-25F, 1}, {1e25F, 1e25F}, {1, 0}})
      check_row(lars, sizes);
  }
  for (const char* name : {"lamb", "partial_rowwise_lamb"}) {
    Spec lamb = trained_by(name);
    for (const Sizes sizes : {Sizes{1e25F, 1}, {1e-25F, 1}, {1, 1e-35F}}) check_row(lamb, sizes);
    lamb.settings.weight_decay = 0.5F;
    check_row(lamb, {1e25F, 1});
  }
}

}  // namespace
}  // namespace test::extreme_norms
