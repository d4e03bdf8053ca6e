// FTRL on rows that do not start at zero.
#include <cmath>
#include <functional>

#include "../support/trial.hpp"

namespace test {
namespace ftrl_rows {

TEST_CASE("FTRL keeps a row that is initialised or written, before training or during it", "[every model]") {
  Spec spec = trained_by("ftrl");
  spec.settings.l1 = GENERATE(0.0F, 0.3F);
  spec.settings.l2 = spec.settings.l1;
  spec.settings.beta = GENERATE(0.0F, 1.0F);
  const auto model = make_model(layout_of({5}, 1), spec);
  const Input row({0}, {0, 1});
  const Floats written{1, -2, 0, 1e-12F, -3e4F};
  const std::function<tbe::Status()> changes[] = {
      [&] { return model->initialize(-1, 1); },
      [&] { return model->write_rows(0, 0, written); },
      [&] { return model->update_rows({0}, {0}, written); },
      [&] { return model->initialize_rows({0}, {0}, tbe::Normal{}); },
      [&] { return model->change(Control::of(&Control::lr, 0.001F)); },
      [&] { return model->change(Control::of(&Control::rate_factor, 500)); },
  };
  for (const auto& change : changes) {
    require_ok(change());
    const Floats before = rows_of(*model, 0);
    require_ok(model->backward(row, Floats(5)));
    require_same_bits(rows_of(*model, 0), before);
    require_ok(model->backward(row, {1, -1, 2, 0.5F, 3}));
  }
}

TEST_CASE("FTRL moves a written row by about the rate times a small gradient", "[every model]") {
  const auto model = make_model(layout_of({2}, 1), trained_by("ftrl"));
  require_ok(model->write_rows(0, 0, {1, -2}));
  require_ok(model->backward(Input({0}, {0, 1}), {-1e-3F, 1e-4F}));
  require_close(rows_of(*model, 0), {1.0001, -2.00001}, 3e-7);
}

TEST_CASE("from zero and at one rate, FTRL is the rule of its paper", "[every model]") {
  constexpr std::size_t dim = 40;
  Spec spec = trained_by("ftrl");
  spec.settings.l1 = 0.9F;
  spec.settings.l2 = 2;
  const Settings& s = spec.settings;
  const auto model = make_model(layout_of({dim}, 1), spec);
  Random random;
  Doubles w(dim);
  Doubles z(dim);
  Doubles n(dim);
  int returns_to_zero = 0;
  for (int step = 0; step < 60; ++step) {
    const Floats gradient = random.rough_values(dim);
    require_ok(model->backward(Input({0}, {0, 1}), gradient));
    const Floats actual = rows_of(*model, 0);
    for (std::size_t d = 0; d < dim; ++d) {
      const double g = gradient[d];
      z[d] += g - w[d] * (std::sqrt(n[d] + g * g) - std::sqrt(n[d])) / s.lr;
      n[d] += g * g;
      const bool zero = std::abs(z[d]) <= s.l1;
      returns_to_zero += zero && w[d] != 0 ? 1 : 0;
      w[d] = zero ? 0 : (std::copysign(s.l1, z[d]) - z[d]) / ((s.beta + std::sqrt(n[d])) / s.lr + s.l2);
      if ((actual[d] == 0) != zero) FAIL("column " << d << " is " << actual[d] << " in step " << step);
    }
    require_close(actual, w, 1e-6);
  }
  require_close(model->state(0, 0), z);
  REQUIRE(returns_to_zero > 50);
}

}  // namespace ftrl_rows
}  // namespace test
