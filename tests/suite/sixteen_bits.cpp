// 16-bit tables, outputs and gradients, and stochastic rounding.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "../support/trial.hpp"

namespace test {
namespace {

const Spec half_table = stored_as("fp16");
const Spec half_adam = half_table.with(&Spec::optimizer, "adam");
const Spec bfloat_table = stored_as("bf16").with(&Spec::values, "fp16");
const Spec bfloat_values = Spec{}.with(&Spec::values, "bf16");

TEST_CASE("16-bit types at every width up to 70, and wider", "[every model]") {
  std::vector<int> dims(70);
  std::iota(dims.begin(), dims.end(), 1);
  dims.insert(dims.end(), {128, 132, 256, 257, 264, 2052});
  for (const Spec& spec : {half_table, half_adam, bfloat_table, bfloat_values}) {
    INFO(spec.name());
    Trial trial(layout_of(dims, 5), spec);
    trial.check_step(trial.random.batch(trial->layout(), {3, 10, false, 0, true}));
    require_ok(trial->change(Control::of(&Control::rounding, tbe::Rounding::nearest)));
    trial.check_step(trial.random.batch(trial->layout(), {3, 10, true, 2}));
  }
  for (const int dim : {3, 8, 44}) {
    Trial trial(layout_of({dim, dim}, 5), half_table.with(&Spec::pooling, "sequence"));
    trial.check_step(trial.random.batch(trial->layout()));
  }
}

TEST_CASE("sums are fp32, and an output is rounded once, to even", "[every model]") {
  const auto model = make_model(layout_of({1}, 3), bfloat_table);
  require_ok(model->write_rows(0, 0, {2048, 1, 0.25F}));
  // Halves are 2 apart here.
  require_close(look_up(*model, Input({0, 2, 2, 2, 2, 2, 0, 1, 0, 1, 1, 1}, {0, 6, 8, 12})), {2050, 2048, 2052}, 0);

  const auto narrow = make_model(layout_of({1}, 4), bfloat_values);
  require_ok(narrow->write_rows(0, 0, {257, 259, 257.01F, NAN}));
  require_close(look_up(*narrow, Input({0, 1, 2, 3}, {0, 1, 2, 3, 4})), {256, 260, 258, NAN}, 0);
}

TEST_CASE("a hot row of 16-bit gradients", "[every model]") {
  Trial trial(layout_of({12, 300}, 2), bfloat_values);
  trial.check_backward(trial.random.batch(trial->layout(), {150, 70}));
}

constexpr std::size_t rows = 200;
constexpr std::size_t dim = 300;

/// The table after one step of SGD that takes every weight from `start` to `start + change`, before rounding.
Floats moved(const Spec& spec, float start, float change, std::optional<Control> control = {}) {
  const auto model = make_model(layout_of({dim}, rows), spec.with(&Spec::settings, Settings{std::abs(change)}));
  require_ok(model->write_rows(0, 0, Floats(rows * dim, start)));
  if (control) require_ok(model->change(*control));
  Input input(Ints(rows), {0, rows});
  std::iota(input.indices.begin(), input.indices.end(), 0);
  require_ok(model->backward(input, Floats(dim, change > 0 ? -1.0F : 1.0F)));
  return rows_of(*model, 0);
}

TEST_CASE("stochastic rounding goes to one of the two neighbours, without bias", "[every model]") {
  struct Case {
    const Spec& spec;
    float start;
    float gap;  // To the neighbour that the step points at.
  };
  const Case cases[] = {
      {half_table, 1, 0x1p-10F},  {half_table, 1, -0x1p-11F},        {half_table, -3, -0x1p-9F},
      {half_table, 0, 0x1p-24F},  {half_table, -0x1p-20F, 0x1p-24F}, {half_table, 0x1p-14F, -0x1p-24F},
      {bfloat_table, 1, 0x1p-7F}, {bfloat_table, -1, 0x1p-8F},       {bfloat_table, 0, 0x1p-133F}};
  for (const Case& test : cases) {
    for (const float share : {0.25F, 0x1p-7F, 0.875F}) {
      INFO(test.spec.table << " from " << test.start << " by " << share << " of " << test.gap);
      const Floats values = moved(test.spec, test.start, share * test.gap);
      const auto went = static_cast<double>(std::count(values.begin(), values.end(), test.start + test.gap));
      const auto stayed = static_cast<double>(std::count(values.begin(), values.end(), test.start));
      REQUIRE(went + stayed == rows * dim);
      REQUIRE(std::abs(went - share * rows * dim) < 4.5 * std::sqrt(share * (1.0 - share) * rows * dim));
    }
  }
}

TEST_CASE("rounding leaves exact values alone, and keeps infinity and NaN", "[every model]") {
  for (const Spec& spec : {half_table, bfloat_table}) {
    for (const float start : {1.5F, -0x1p-17F}) require_close(moved(spec, start, 0), Doubles(rows * dim, start), 0);
    for (const float start : {INFINITY, NAN})
      require_close(moved(spec, start, 0, Control::of(&Control::allow_not_finite, true)), Doubles(rows * dim, start),
                    0);
  }
  require_same_bits(moved(half_table, 65504, 1000), Floats(rows * dim, 65504));
  require_same_bits(moved(half_table, 1, 0x1p-12F, Control::of(&Control::rounding, tbe::Rounding::nearest)),
                    Floats(rows * dim, 1));
}

TEST_CASE("rounding follows the seed and the step, and is independent between neighbours", "[every model]") {
  const Floats first = moved(half_table, 1, 0x1p-11F);
  require_same_bits(moved(half_table, 1, 0x1p-11F), first);
  const auto require_unrelated = [&](const Floats& other, std::size_t shift) {
    double same = 0;
    for (std::size_t i = 0; i < first.size(); ++i) same += first[i] == other[(i + shift) % first.size()] ? 1 : 0;
    // The columns of a row are independent only in pairs, so the rows are what counts as a sample.
    REQUIRE(std::abs(same / (rows * dim) - 0.5) < 0.08);
  };
  require_unrelated(first, 1);
  require_unrelated(first, dim);
  require_unrelated(moved(half_table, 1, 0x1p-11F, Control::of(&Control::seed, 1)), 0);
  require_unrelated(moved(half_table, 1, 0x1p-11F, Control::of(&Control::step, 1)), 0);
}

TEST_CASE("a model rebuilt from its rows, state, step and seed goes on with the same bits", "[every model]") {
  const tbe::Layout layout = layout_of({9, 32}, 12);
  const auto train = [&](Model& model, int first_step) {
    for (int step = first_step; step < first_step + 3; ++step) {
      Random random(static_cast<std::uint64_t>(step));
      const Input input = random.batch(layout);
      require_ok(model.backward(input, random.rough_values(5 * 41)));
    }
  };
  const auto whole = make_model(layout, half_adam.with(&Spec::seed, 77U));
  require_ok(whole->initialize(-1, 1));
  train(*whole, 0);

  const auto resumed = make_model(layout, half_adam);
  for (int table = 0; table < 2; ++table) {
    require_ok(resumed->write_rows(table, 0, rows_of(*whole, table)));
    for (int slot = 0; slot < 3; ++slot) resumed->set_state(table, slot, whole->state(table, slot));
  }
  require_ok(resumed->change(Control::of(&Control::step, whole->step_record().step)));
  require_ok(resumed->change(Control::of(&Control::seed, whole->step_record().seed)));
  look_up(*resumed, Random().batch(layout));
  train(*whole, 3);
  train(*resumed, 3);
  require_same_bits(snapshot(*resumed), snapshot(*whole));
}

}  // namespace
}  // namespace test
