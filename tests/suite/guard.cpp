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

void require_refused(const tbe::Status& status, int table, std::int64_t row) {
  require_error(status, tbe::Code::not_finite, {"table " + std::to_string(table) + ", row " + std::to_string(row)});
  REQUIRE(status.fault().table == table);
  REQUIRE(status.fault().row == row);
}

TEST_CASE("by default a row that would not stay finite is kept and reported, and the others step", "[every model]") {
  std::vector<Spec> specs{Spec{}, stored_as("fp16"), stored_as("fp16").with(&Spec::optimizer, "adam"),
                          stored_as("bf16").with(&Spec::values, "fp16")};
  for (const char* optimizer : {"adagrad", "rowwise_adagrad", "adam", "lamb", "lars_sgd", "ftrl", "counter_adagrad"})
    specs.push_back(trained_by(optimizer));
  const float bad = GENERATE(NAN, -INFINITY);
  for (const Spec& spec : specs) {
    INFO(spec.name());
    Trial trial(layout_of(dims, 3), spec);
    Input input = in_every_table({0, 1, 2});
    for (const std::int64_t id : input.indices) input.weights.push_back(id == 1 ? bad : 1);
    const Floats gradient(trial.reference.output_size(input), 0.5F);
    const tbe::Status status = trial->backward(input, gradient);
    require_refused(status, 0, 1);
    REQUIRE(status.fault().step == 0);
    trial.reference.backward(in_every_table({0, 2}), gradient);
    trial.check_tables();
    const tbe::StepRecord record = trial->step_record();
    REQUIRE(record.skipped_rows == static_cast<std::int64_t>(dims.size()));
    REQUIRE(record.skipped_steps == 0);
    REQUIRE(record.step == 1);
  }
}

TEST_CASE("by default one bad column is seen, in the weights or only in the state", "[every model]") {
  for (const int dim : {1, 7, 8, 13, 16, 24, 64, 100, 128, 256, 600, 1030}) {
    for (const auto& [optimizer, bad] : {std::pair{"sgd", NAN}, std::pair{"sgd", INFINITY},
                                         std::pair{"adagrad", -1e20F}, std::pair{"rowwise_adagrad", 1e20F}}) {
      INFO(optimizer << " at width " << dim);
      Trial trial(layout_of({dim}, 2), trained_by(optimizer));
      const Floats before = snapshot(*trial);
      for (const int column : {0, dim / 3, dim / 2, dim - 1}) {
        Floats gradient = trial.random.values(static_cast<std::size_t>(dim));
        gradient[static_cast<std::size_t>(column)] = bad;
        require_refused(trial->backward(Input({1}, {0, 1}), gradient), 0, 1);
      }
      require_same_bits(snapshot(*trial), before);
    }
  }
}

TEST_CASE("the largest finite rows are not refused") {
  for (const int dim : dims) {
    const auto model = make_model(layout_of({dim}, 1), Spec{}.with(&Spec::settings, Settings{1}));
    const auto size = static_cast<std::size_t>(dim);
    require_ok(model->backward(Input({0}, {0, 1}), Floats(size, -FLT_MAX)));
    require_refused(model->backward(Input({0}, {0, 1}), Floats(size, -FLT_MAX)), 0, 0);
    require_same_bits(rows_of(*model, 0), Floats(size, FLT_MAX));
  }
}

TEST_CASE("the lowest refused row of the lowest table is reported, on any threads") {
  constexpr int rows = 3000;
  const auto model = make_model(layout_of({4, 100, 4}, rows), Spec{}.with(&Spec::threads, GENERATE(1, 2, 7)));
  Input input({}, {0});
  for (int bag = 0; bag < 3 * rows; ++bag) {
    const int row = rows - 1 - bag % rows;
    input.indices.push_back(row);
    input.offsets.push_back(bag + 1);
    input.weights.push_back(bag >= 2 * rows || (bag >= rows && row >= 700) ? NAN : 1);
  }
  require_refused(model->backward(input, Floats(rows * 108, 1)), 1, 700);
  REQUIRE(model->step_record().skipped_rows == 2 * rows - 700);
}

TEST_CASE("a plan and a sparse gradient report a refused row in their update, and not before") {
  Trial trial(layout_of({4, 40}, 3));
  const Floats gradient(44, 1);
  const Input input({0, 1, 2}, {0, 1, 3}, {1, 1, NAN});
  Floats values(80, 1);
  values.back() = NAN;
  require_ok(trial->plan(input, 0));
  require_ok(trial->sparse_backward(input, gradient, 0));
  require_ok(trial->merge({0}, 1));
  for (int way = 0; way < 3; ++way) {
    require_refused(way == 0 ? trial->backward(0, gradient) : trial->apply({way - 1}), 1, 2);
    trial.reference.backward(Input({0, 1}, {0, 1, 2}), gradient);
    trial.check_tables();
  }
  require_refused(trial->apply_entries({{0, 1}, {0, 2}, values, 2}), 1, 2);
  trial.reference.backward(Input({0}, {0, 1, 1}), gradient);
  trial.check_tables();

  REQUIRE(std::isnan(trial->clip_by_norm(0, 1, 0)));
  require_ok(trial->apply({0}));
  trial.check_tables();
  REQUIRE(trial->step_record().skipped_steps == 1);
}

TEST_CASE("a value that reaches no row is no fault") {
  tbe::Table padded{"padded", 3, 2};
  padded.padding_row = 2;
  const auto model = make_model(tbe::Layout({padded, {"frozen", 3, 2}}), Spec{}.with(&Spec::settings, Settings{1}));
  require_ok(model->change(Control::of(&Control::frozen, true, 1)));
  // The first table's bags are a row beside absent ids, an empty one, and one of padding.
  const Input input({0, 2, -1, 2, 0, 1, 2}, {0, 3, 3, 4, 5, 6, 7}, {1, NAN, NAN, 1, NAN, 1, 1});
  Floats gradient(12, NAN);
  gradient[0] = gradient[1] = 1;
  require_ok(model->backward(input, gradient));
  require_ok(model->sparse_backward(input, gradient, 0));
  require_ok(model->apply({0}));
  require_same_bits(snapshot(*model), {-2, -2, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0});
  REQUIRE(model->step_record().skipped_rows == 0);
}

TEST_CASE("allow_not_finite stores such values, except in a guarded step") {
  for (const int dim : dims) {
    const auto model = make_model(layout_of({dim}, 1), Spec{}.with(&Spec::settings, Settings{1}));
    const auto size = static_cast<std::size_t>(dim);
    const auto step = [&] { return model->backward(Input({0}, {0, 1}), Floats(size, -INFINITY)); };
    require_ok(model->change(Control::of(&Control::allow_not_finite, true)));
    require_ok(model->skip_if_not_finite({}));
    require_ok(step());
    require_same_bits(rows_of(*model, 0), Floats(size));
    require_ok(step());
    require_same_bits(rows_of(*model, 0), Floats(size, INFINITY));
    REQUIRE(model->step_record().skipped_rows == 1);
    require_ok(model->change(Control::of(&Control::allow_not_finite, false)));
    require_refused(step(), 0, 0);
  }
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
