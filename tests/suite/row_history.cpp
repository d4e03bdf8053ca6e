// Row-wise Adagrad with counters, and with global decay.
#include <cmath>
#include <functional>

#include "../support/trial.hpp"

namespace test {
namespace row_history {

Spec set_up(const std::string& optimizer, const std::function<void(Settings&)>& change) {
  Spec spec = trained_by(optimizer);
  spec.settings.weight_decay = 0.1F;
  change(spec.settings);
  return spec;
}

Spec counter(const std::function<void(Settings&)>& change) { return set_up("counter_adagrad", change); }
Spec cowclip(const std::function<void(Settings&)>& change) { return set_up("cowclip_adagrad", change); }
Spec global(const std::function<void(Settings&)>& change = [](Settings&) {}) {
  return set_up("global_decay_adagrad", change);
}

/// The first of two rows, after steps on these rows in turn.
Floats after_steps(const Spec& spec, const Ints& rows, const Floats& gradient = {0.5F, -0.5F, 1, 0}) {
  const auto model = make_model(layout_of({4}, 2), spec);
  require_ok(model->write_rows(0, 0, {1, 2, -2, 4, 1, 2, -2, 4}));
  for (const std::int64_t row : rows) require_ok(model->backward(Input({row}, {0, 1}), gradient));
  Floats first = rows_of(*model, 0);
  first.resize(4);
  return first;
}

TEST_CASE("the counter modes give what FBGEMM 1.9 gives on the CPU", "[every model]") {
  const auto check = [](const Spec& spec, const Doubles& expected) {
    require_close(after_steps(spec, {0, 0, 1, 1, 0}), expected, 2e-6);
  };
  check(counter([](Settings& s) { s.counter_halflife = 3; }), {0.709460, 2.022830, -2.224134, 3.643054});
  check(counter([](Settings& s) {
          s.decoupled = true;
          s.counter_halflife = 3;
          s.first_step = 1;
        }),
        {0.784747, 2.118424, -2.301401, 3.870895});
  check(counter([](Settings& s) { s.adagradw = true; }), {0.713308, 2.139662, -2.377344, 3.803961});
  check(counter([](Settings& s) {
          s.adagradw = true;
          s.counter_halflife = -2;
          s.adjustment_ub = 0.25F;
          s.first_step = 3;
        }),
        {0.726816, 2.213484, -2.466767, 3.920400});
  check(counter([](Settings& s) {
          s.weight_decay = 0;
          s.rate_mode = 2;
          s.adjustment_ub = 2;
          s.tail_id_threshold = 1;
        }),
        {0.872938, 2.127062, -2.254124, 4});
  check(cowclip([](Settings& s) { s.counter_halflife = 3; }), {0.837794, 2.081103, -2.216275, 3.891862});
  check(cowclip([](Settings& s) {
          s.decoupled = true;
          s.counter_halflife = 0;
          s.norm_share = 0.01F;
          s.lower_bound = 0.3F;
        }),
        {0.925149, 1.985748, -2.030897, 3.881196});
}

Spec any_counter(Random& random) {
  return counter([&](Settings& s) {
    s.adagradw = random.one_in(3);
    s.decoupled = random.one_in(2);
    s.counter_halflife = random.below(6) - 2;
    if (!s.adagradw && s.counter_halflife <= 0) s.weight_decay = 0;
    s.first_step = random.below(5) - 1;
    s.rate_mode = random.below(4) - 1;
    s.adjustment_ub = 0.75F * static_cast<float>(1 + random.below(4));
    s.threshold_is_ratio = random.one_in(2);
    s.tail_id_threshold = static_cast<float>(random.below(3)) * (s.threshold_is_ratio ? 0.25F : 1);
    s.max_counter_update_freq = 1 + random.below(3);
  });
}

Spec any_cowclip(Random& random) {
  return cowclip([&](Settings& s) {
    s.decoupled = random.one_in(2);
    s.counter_halflife = random.below(4) - 1;
    s.lower_bound = random.one_in(2) ? 0 : 0.5F;
  });
}

Spec any_global(Random& random) {
  return global([&](Settings& s) {
    s.weight_decay = 2;
    s.first_step = random.below(4);
    s.lower_bound = random.one_in(2) ? 0 : 0.7F;
  });
}

/// Small batches, so that rows are often absent. Every third step goes through a sparse gradient.
void follow_reference(const tbe::Layout& layout, const Spec& spec, std::uint64_t seed) {
  INFO(spec.optimizer << ", seed " << seed);
  Trial trial(layout, spec, seed);
  require_ok(trial->change(Control::of(&Control::rate_factor, trial.reference.tables[1].rate_factor = 0.5, 1)));
  for (int step = 0; step < 9; ++step) {
    if (step >= 5 && spec.optimizer == "global_decay_adagrad") {
      const float lr = static_cast<float>(trial.random.below(4)) / 16;
      require_ok(trial->change(Control::of(&Control::lr, lr)));
      trial.reference.lr = lr;
    }
    const Input input = trial.random.batch(layout, {2, 3, step % 2 == 0, step % 4 == 3 ? 2 : 0, true});
    if (step % 3 != 2 || input.offsets.size() == 1) {
      trial.check_step(input);
    } else {
      const Floats gradient = trial.gradient_for(input);
      require_ok(trial->sparse_backward(input, gradient, 0));
      require_ok(trial->apply({0}));
      trial.reference.backward(input, gradient);
      trial.check_tables();
    }
    require_close({trial->step_record().max_counter}, {trial.reference.max_counter});
  }
}

TEST_CASE("the optimizers with a history follow the reference under any settings", "[every model]") {
  const tbe::Layout narrow = layout_of({3, 16}, 6, {0, 1, 0});
  for (std::uint64_t seed = 0; seed < (TBE_FULL_TESTS ? 200 : 16); ++seed) {
    Random random(seed);
    follow_reference(narrow, any_counter(random), seed);
    if (seed % 4 != 0) continue;
    follow_reference(narrow, any_cowclip(random), seed);
    follow_reference(narrow, any_global(random), seed);
  }
}

TEST_CASE("the optimizers with a history follow the reference at every kind of width", "[every model]") {
  Random random;
  for (const Spec& spec : {any_counter(random), any_cowclip(random), any_global(random)})
    follow_reference(layout_of({1, 67, 128, 300, 1030}, 4), spec, 1);
}

TEST_CASE("the largest counter is that of all tables, and falls as counters fade", "[every model]") {
  const auto model = make_model(layout_of({1, 1}, 5000), counter([](Settings& s) {
                                  s.counter_halflife = 1;
                                  s.rate_mode = 0;
                                  s.max_counter_update_freq = 2;
                                }));
  Floats counters(5000);
  counters.back() = 40;
  model->set_state(1, 2, counters);
  const Input input({0, 4999}, {0, 1, 2});
  Doubles seen;
  for (int step = 0; step < 4; ++step) {
    require_ok(model->backward(input, {1, 1}));
    seen.push_back(model->step_record().max_counter);
  }
  // The counter goes from 40 to 21, 11.5 and 6.75.
  REQUIRE(seen == Doubles{1, 22, 22, 7.75});
}

TEST_CASE("global decay leaves a row where a dense decay would, however rarely it occurs", "[every model]") {
  const double kept = std::pow(0.99, 6);
  require_close(after_steps(global(), {0, 1, 1, 1, 1, 0}, Floats(4)), {kept, 2 * kept, -2 * kept, 4 * kept}, 1e-6);

  // A share that 1 - share would round away, over a gap past what a float counts to.
  const auto model = make_model(layout_of({1}, 1), global([](Settings& s) { s.weight_decay = 1e-7F; }));
  const Input row({0}, {0, 1});
  require_ok(model->write_rows(0, 0, {1}));
  require_ok(model->change(Control::of(&Control::step, 10'000'000)));
  require_ok(model->backward(row, {0}));
  require_ok(model->change(Control::of(&Control::step, 20'000'001)));
  require_close(look_up(*model, row), {std::exp(-0.1)}, 1e-6);
  require_same_bits(model->stored_weights(0), {1});
  require_ok(model->change(Control::of(&Control::step, 5)));
  require_same_bits(look_up(*model, row), {1});
}

TEST_CASE("under global decay a row changes only in steps, by the rate of each", "[every model]") {
  const auto model = make_model(layout_of({1}, 2), global([](Settings& s) { s.weight_decay = 1; }));
  const Input row({0}, {0, 1});
  const auto change = [&](auto member, auto value) { require_ok(model->change(Control::of(member, value))); };
  double expected = 1;
  const auto step_on = [&](std::int64_t id, double lr) {
    require_ok(model->backward(Input({id}, {0, 1}), {0}));
    expected *= 1 - lr;
    require_close(look_up(*model, row), {expected}, 2e-6);
  };
  require_ok(model->write_rows(0, 0, {1, 1}));
  for (const float lr : {0.0F, 1e-7F, 0.25F, 0.0F, 0.125F}) {
    change(&Control::lr, lr);
    require_close(look_up(*model, row), {expected}, 2e-6);
    for (const int id : {lr == 0 ? 0 : 1, 1, 1}) step_on(id, lr);
  }
  change(&Control::frozen, true);
  step_on(1, 0);
  change(&Control::frozen, false);
  change(&Control::rate_factor, 0.5F);
  step_on(1, 0.0625);

  SECTION("a row that is written reads back as written, and goes on decaying") {
    GENERATE(false, true) ? require_ok(model->write_rows(0, 0, {3})) : require_ok(model->update_rows({0}, {0}, {3}));
    require_same_bits(look_up(*model, row), {3});
    expected = 3;
    step_on(1, 0.0625);
  }
  SECTION("so does one that is initialised") {
    require_ok(model->initialize(2, 2));
    require_same_bits(look_up(*model, row), {2});
  }
  SECTION("one that has decayed away does not come back") {
    change(&Control::step, std::int64_t{(1 << 24) + 5});
    expected = 0;
    for (int step = 0; step < 20; ++step) step_on(1, 0.0625);
  }
}

TEST_CASE("a lookup under global decay reports bad ids and offsets as any other does", "[every model]") {
  Trial trial(layout_of({4, 4}, 3), global());
  Floats output(8);
  require_error(trial->forward(Input({0, 1 << 30}, {0, 1, 2}), output), tbe::Code::bad_id, {"1073741824"});
  require_error(trial->forward(Input({0, 1}, {0, 1 << 30, 2}), output), tbe::Code::bad_offsets, {});
  trial.check_step(trial.random.batch(trial->layout()));
}

TEST_CASE("settings under which counters would do harm or nothing are refused", "[every model]") {
  const auto refused = [](const Spec& spec, const char* name) {
    require_error(creation(layout_of({4}, 1), spec), tbe::Code::invalid_argument, {name});
  };
  refused(counter([](Settings& s) { s.counter_halflife = -1; }), "counter_halflife");
  refused(counter([](Settings& s) { s.max_counter_update_freq = 0; }), "max_counter_update_freq");
  refused(counter([](Settings& s) {
            s.adagradw = true;
            s.adjustment_ub = NAN;
          }),
          "adjustment_ub");
  refused(cowclip([](Settings& s) { s.norm_share = 0; }), "weight_norm_coefficient");
  refused(global([](Settings& s) { s.lower_bound = 2; }), "lower_bound");
  refused(global([](Settings& s) { s.first_step = -1; }), "start_iter");
}

}  // namespace row_history
}  // namespace test
