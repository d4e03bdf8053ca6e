// The CPU's optimizers keep their state off the slow subnormal numbers, and leave every thread's mode as it was.
#include <cfenv>
#include <cfloat>
#include <cmath>
#include <tbe/tbe.hpp>

#include "../cpu/device.hpp"
#include "../support/trial.hpp"

namespace test {
namespace subnormals {

bool keeps_subnormals() {
  const volatile float least_normal = FLT_MIN;
  const volatile float half = least_normal / 2;
  return half * 2 == least_normal;
}

TEST_CASE("state and weights that decay end at zero, not among the subnormal numbers") {
  for (const char* optimizer : {"adam", "partial_rowwise_adam", "lamb", "partial_rowwise_lamb", "lars_sgd",
                                "rowwise_rmsprop_ar", "rowwise_adagrad", "global_decay_adagrad"}) {
    INFO(optimizer);
    Spec spec = trained_by(optimizer);
    Settings& s = spec.settings;
    s.beta1 = s.beta2 = s.momentum = s.ema_beta = 0.6F;
    s.decoupled = true;
    s.weight_decay = spec.optimizer.find("adagrad") == std::string::npos ? 0 : 4;
    const auto model = make_model(layout_of({3, 300}, 1), spec);
    const Input input({0, 0}, {0, 1, 2});
    require_ok(model->backward(input, Floats(303, 0.01F)));
    const Floats first = snapshot(*model);
    for (int step = 0; step < 250; ++step) require_ok(model->backward(input, Floats(303)));
    const Floats last = snapshot(*model);
    int gone = 0;
    for (std::size_t i = 0; i < last.size(); ++i) {
      if (std::fpclassify(last[i]) == FP_SUBNORMAL) FAIL("element " << i << " is " << last[i]);
      gone += first[i] != 0 && last[i] == 0 ? 1 : 0;
    }
    REQUIRE(gone >= 2);
  }
}

TEST_CASE("a step leaves the floating-point mode of the caller and of its threads as it was") {
  int tasks = 0;
  int changed = 0;
  const tbe::Cpu cpu(3, [&](int count, tbe::Task task) {
    for (int index = 0; index < count; ++index, ++tasks) {
      task(index);
      changed += keeps_subnormals() ? 0 : 1;
    }
  });
  tbe::EmbeddingBags<int, float, tbe::Adam> bags(layout_of({64}, 2000), {}, cpu.limited_to(isa_under_test()));
  const Input input = Random().batch(bags.layout(), {2000, 4});
  const std::vector<int> ids(input.indices.begin(), input.indices.end());
  std::fesetround(FE_UPWARD);
  const tbe::Status status = bags.try_backward(tbe::Batch<int>{ids, input.offsets}, Floats(2000 * 64, 1));
  const int rounding = std::fegetround();
  std::fesetround(FE_TONEAREST);
  require_ok(status);
  REQUIRE(rounding == FE_UPWARD);
  REQUIRE(keeps_subnormals());
  REQUIRE(tasks > 0);
  REQUIRE(changed == 0);

  // A caller who flushes already goes on flushing.
  const tbe::detail::cpu::FlushSubnormals flushing;
  const bool kept = keeps_subnormals();
  bags.backward(tbe::Batch<int>{ids, input.offsets}, Floats(2000 * 64, 1));
  REQUIRE(keeps_subnormals() == kept);
}

}  // namespace subnormals
}  // namespace test
