// What keeps values that are not finite out of the tables, case by case. finite_walk.cpp tries them all at random.
#include <cfloat>
#include <cmath>
#include <functional>

#include "../support/trial.hpp"

namespace test {
namespace guard {

const std::vector<int> dims{1, 7, 64, 256, 300, 1030, 2100};

/// One bag for each table, with these ids.
Input in_every_table(const Ints& ids) {
  Input input({}, {0});
  for (std::size_t table = 0; table < dims.size(); ++table) {
    input.indices.insert(input.indices.end(), ids.begin(), ids.end());
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  return input;
}

TEST_CASE("a guarded step leaves alone, and counts, exactly the rows that would overflow", "[every model]") {
  for (const Spec& spec : {trained_by("adagrad"), trained_by("rowwise_adagrad"), trained_by("adam"), trained_by("ftrl"),
                           stored_as("fp16"), stored_as("fp16").with(&Spec::optimizer, "adam")}) {
    INFO(spec.name());
    Trial trial(layout_of(dims, 3), spec);
    Input input = in_every_table({0, 1, 2});
    for (const std::int64_t id : input.indices) input.weights.push_back(id == 1 ? 1e25F : 1);
    const Floats gradient(trial.reference.output_size(input), 0.5F);
    require_ok(trial->skip_if_not_finite(gradient));
    require_ok(trial->backward(input, gradient));
    trial.reference.backward(in_every_table({0, 2}), gradient);
    trial.check_tables();
    REQUIRE(trial->step_record().skipped_rows == static_cast<std::int64_t>(dims.size()));
    REQUIRE(trial->step_record().skipped_steps == 0);
    trial.check_backward(in_every_table({1}));
  }
}

TEST_CASE("the guard sees one bad column, wherever it is", "[every model]") {
  for (const int dim : dims) {
    Trial trial(layout_of({dim}, 1), trained_by("adagrad"));
    const Floats before = snapshot(*trial);
    for (const int column : {0, dim / 2, dim - 1}) {
      Floats gradient = trial.random.values(static_cast<std::size_t>(dim));
      gradient[static_cast<std::size_t>(column)] = -1e20F;
      require_ok(trial->skip_if_not_finite(gradient));
      require_ok(trial->backward(Input({0}, {0, 1}), gradient));
    }
    require_same_bits(snapshot(*trial), before);
    REQUIRE(trial->step_record().skipped_rows == 3);
  }
}

TEST_CASE("a per-sample weight or a sparse gradient that is not finite skips a guarded step") {
  const float bad = GENERATE(NAN, -INFINITY);
  Trial trial(layout_of({4, 40}, 3));
  require_ok(trial->change(Control::of(&Control::max_gradient, 1)));
  const Floats gradient(44, 1);
  const Input input({0, 1, -1, 2}, {0, 2, 4}, {1, 1, 1, bad});
  Floats values(80);
  values.back() = bad;
  const std::function<void()> steps[] = {
      [&] { require_ok(trial->backward(input, gradient)); },
      [&] { require_ok(trial->backward(0, gradient)); },
      [&] {
        require_ok(trial->sparse_backward(input, gradient, 0));
        require_ok(trial->apply({0}));
      },
      [&] {
        require_ok(trial->apply_entries({{0, 1}, {0, 2}, values, 2}));
      },
  };
  require_ok(trial->plan(input, 0));
  std::int64_t skipped = 0;
  for (const auto& step : steps) {
    require_ok(trial->skip_if_not_finite(gradient));
    step();
    trial.check_tables();
    REQUIRE(trial->step_record().skipped_steps == ++skipped);
  }

  // The weight of an id that names no row is never used.
  require_ok(trial->skip_if_not_finite(gradient));
  trial.check_backward(Input({0, 1, -1, 2}, {0, 2, 4}, {1, 1, bad, 1}));
}

TEST_CASE("the skip flag of a step that is not taken does not drop the next") {
  Trial trial(layout_of({4}, 3));
  const Input good({0, 1}, {0, 1, 2});
  const Input bad({0, 7}, {0, 1, 2});
  const Floats nans(8, NAN);
  Floats too_short(5);
  const std::function<bool()> steps[] = {
      [&] { return !trial->backward(bad, nans).ok(); },
      [&] {
        return !trial->backward(Input({0, 1}, {0, 3, 2}), nans).ok();
      },
      [&] { return !trial->backward(good, too_short).ok(); },
      [&] { return !trial->plan(bad, 0).ok() && !trial->backward(0, nans).ok(); },
      [&] { return !trial->backward(1, nans).ok(); },
      [&] { return !trial->sparse_backward(bad, nans, 0).ok(); },
      [&] { return !trial->apply({1}).ok(); },
      [&] {
        return !trial->apply_entries({{0}, {7}, Floats(4), 1}).ok();
      },
      [&] { return trial->sparse_backward(good, nans, 0).ok() && !trial->merge({0}, 0).ok(); },
      [&] { return !trial->to_dense({0}, too_short).ok(); },
      [&] { return trial->backward(Input({}, {0}), {}).ok(); },
  };
  for (const auto& step : steps) {
    INFO("case " << &step - steps);
    require_ok(trial->skip_if_not_finite(nans));
    REQUIRE(step());
    trial.check_backward(good);
  }
  REQUIRE(trial->step_record().skipped_steps == 0);
}

TEST_CASE("a value that a 16-bit table would make infinite is refused", "[every model]") {
  struct Case {
    Spec spec;
    float largest;
    float least_refused;
  };
  for (const Case& type : {Case{stored_as("fp16"), 65504, 65520},
                           Case{stored_as("bf16").with(&Spec::values, "fp16"), 0x1.fep127F, 0x1.ffp127F}}) {
    const auto model = make_model(layout_of({2}, 2), type.spec);
    for (const float value : {type.least_refused, -type.least_refused, FLT_MAX}) {
      require_error(model->write_rows(0, 0, {1, 1, 1, value}), tbe::Code::bad_value, {"table 0, row 1"});
      require_error(model->update_rows({0, 0}, {0, 1}, {1, 1, 1, value}), tbe::Code::bad_value, {"table 0, row 1"});
      require_error(model->initialize(value, value), tbe::Code::invalid_argument, {"16-bit"});
      require_error(model->initialize_rows({0}, {0}, tbe::Normal{value, 0}), tbe::Code::invalid_argument, {"16-bit"});
    }
    require_same_bits(rows_of(*model, 0), Floats(4));
    const float most = std::nextafter(type.least_refused, 0.0F);
    require_ok(model->write_rows(0, 0, {most, -most, 0, 0}));
    require_same_bits(rows_of(*model, 0), {type.largest, -type.largest, 0, 0});

    // With no guard, a step stops at the largest value in either rounding.
    require_ok(model->change(Control::of(&Control::lr, (type.least_refused - type.largest) * 1.5F)));
    for (const tbe::Rounding rounding : {tbe::Rounding::stochastic, tbe::Rounding::nearest}) {
      require_ok(model->change(Control::of(&Control::rounding, rounding)));
      require_ok(model->backward(Input({0}, {0, 1}), {-1, 1}));
      require_same_bits(rows_of(*model, 0), {type.largest, -type.largest, 0, 0});
    }
  }
}

TEST_CASE("a rate that has decayed to almost nothing moves no row, with no guard", "[every model]") {
  for (const char* optimizer :
       {"sgd", "adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "partial_rowwise_lamb", "lars_sgd",
        "rowwise_rmsprop_ar", "ftrl", "counter_adagrad", "cowclip_adagrad", "global_decay_adagrad"}) {
    INFO(optimizer);
    const auto model = make_model(layout_of({3}, 1), trained_by(optimizer));
    const Floats row{1, -2000, 0.5F};
    require_ok(model->write_rows(0, 0, row));
    for (const float rate : {1e-20F, 1e-36F, FLT_MIN, 1e-39F, FLT_TRUE_MIN, 0.0F}) {
      require_ok(model->change(Control::of(&Control::lr, rate)));
      require_ok(model->backward(Input({0}, {0, 1}), {1, 100, 0}));
      require_same_bits(rows_of(*model, 0), row);
      for (const float value : snapshot(*model)) REQUIRE(std::isfinite(value));
    }
  }
}

}  // namespace guard
}  // namespace test
