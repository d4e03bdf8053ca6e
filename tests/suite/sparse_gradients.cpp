// The gradient as a value.
#include <cmath>

#include "../support/trial.hpp"

namespace test {
namespace {

const tbe::Layout mixed_widths = layout_of({5, 140, 32, 1}, 9, {2, 0, 1, 3, 0});

void require_entries(const Entries& entries, const RowGradients& expected) {
  REQUIRE(static_cast<std::size_t>(entries.count) == expected.size());
  Doubles values;
  std::size_t entry = 0;
  for (const auto& [key, gradient] : expected) {
    REQUIRE(std::pair<int, std::int64_t>(entries.tables[entry], entries.rows[entry]) == key);
    values.insert(values.end(), gradient.begin(), gradient.end());
    values.resize(++entry * 140);
  }
  require_close(entries.values, values);
}

/// Writes a random batch's gradient to `slot`, and adds it to `total`.
void accumulate(Trial& trial, int slot, const BatchShape& shape, RowGradients& total) {
  const Input input = trial.random.batch(trial->layout(), shape);
  const Floats gradient = trial.gradient_for(input);
  require_ok(trial->sparse_backward(input, gradient, slot));
  const RowGradients own = trial.reference.row_gradients(input, gradient);
  require_entries(trial->entries(slot), own);
  for (const auto& [key, values] : own) {
    total[key].resize(values.size());
    for (std::size_t d = 0; d < values.size(); ++d) total[key][d] += values[d];
  }
}

TEST_CASE("sparse gradients merge, densify and apply as their sum", "[every model]") {
  Trial trial(mixed_widths, GENERATE(trained_by("adam"), pooled_by("mean"), Spec{}.with(&Spec::values, "bf16")));
  // It applies to the output's gradient, and must not be applied again to the sum.
  require_ok(trial->change(Control::of(&Control::gradient_scale, trial.reference.gradient_scale = 0.5)));
  RowGradients total;
  accumulate(trial, 0, {2, 3}, total);
  accumulate(trial, 1, {0}, total);
  accumulate(trial, 2, {2, 2, true, 2, true}, total);
  accumulate(trial, 3, {3, 0}, total);
  trial.check_tables();

  require_ok(trial->merge({0, 1, 2, 3}, 4));
  require_entries(trial->entries(4), total);

  Floats dense(9 * 178, NAN);
  Doubles expected(dense.size());
  const std::size_t starts[] = {0, 9 * 5, 9 * 145, 9 * 177};
  for (const auto& [key, values] : total)
    std::copy(values.begin(), values.end(),
              &expected[starts[key.first] + static_cast<std::size_t>(key.second) * values.size()]);
  require_ok(trial->to_dense({2, 0}, dense));
  require_close(dense, expected);

  for (const std::vector<int>& slots : {std::vector{0, 1, 2, 3}, std::vector{4}}) {
    require_ok(trial->apply(slots));
    trial.reference.apply(total);
    trial.check_tables();
  }
}

TEST_CASE("micro-batches accumulate to the bits of one large batch") {
  // The values are such that every sum is exact, in whatever order.
  const tbe::Layout layout = layout_of({24}, 15);
  Trial whole(layout, trained_by("rowwise_adagrad"));
  Trial parts(layout, trained_by("rowwise_adagrad"));
  const Input input = whole.random.batch(layout, {32, 5});
  const Floats gradient = whole.gradient_for(input);
  require_ok(whole->backward(input, gradient));
  for (int part = 0; part < 4; ++part) {
    const Input micro(input.indices, Ints(input.offsets.begin() + 8 * part, input.offsets.begin() + 8 * part + 9));
    require_ok(parts->sparse_backward(micro, Floats(gradient.begin() + 192 * part, gradient.begin() + 192 * (part + 1)),
                                      part));
  }
  require_ok(parts->apply({0, 1, 2, 3}));
  require_same_bits(snapshot(*parts), snapshot(*whole));
  REQUIRE(parts->step_record().step == 1);
}

TEST_CASE("clipping by the norm over all tables, and over other gradients") {
  Trial trial(mixed_widths);
  RowGradients total;
  accumulate(trial, 0, {}, total);
  double squares = 0;
  for (const auto& [key, values] : total) {
    for (const double value : values) squares += value * value;
  }
  REQUIRE(trial->clip_by_norm(0, static_cast<float>(std::sqrt(squares)) + 1, 0) == 1);
  const double factor = 2 / std::sqrt(squares + 500);
  require_close({trial->clip_by_norm(0, 2, 500)}, {factor}, 1e-7);
  for (auto& [key, values] : total) {
    for (double& value : values) value *= factor;
  }
  require_ok(trial->apply({0}));
  trial.reference.apply(total);
  trial.check_tables();
}

TEST_CASE("a caller's own entries may be unsorted and repeat, and those past the count are not read") {
  const auto model = make_model(layout_of({2, 1}, 3), trained_by("rowwise_adagrad"));
  require_ok(model->apply_entries({{1, 0, 1, 99}, {2, 1, 2, -5}, {1, NAN, 3, 3, 2, NAN, NAN, NAN}, 3}));
  require_close(model->state(0, 0), {0, 9, 0}, 0);
  require_close(model->state(1, 0), {0, 0, 9}, 0);
}

TEST_CASE("a bad sparse gradient is reported, and changes nothing") {
  Trial trial(layout_of({2, 1}, 3));
  const tbe::Code bad = tbe::Code::bad_gradient;
  const Floats ones(4, 1);
  require_error(trial->apply_entries({{0, 1}, {0, 3}, ones, 2}), bad, {"table 1", "entry 1", "row 3"});
  require_error(trial->apply_entries({{0, 2}, {0, 0}, ones, 2}), bad, {"table 2", "entry 1"});
  require_error(trial->apply_entries({{-1, 0}, {0, -1}, ones, 2}), bad, {"table -1", "entry 0"});
  require_error(trial->apply_entries({{0, 1}, {0, 0}, ones, 3}), bad, {"count is 3"});
  require_error(trial->apply_entries({{0, 1}, {0, 0}, Floats(2), 2}), tbe::Code::invalid_argument,
                {"1 columns", "has 2"});
  require_error(trial->apply({7}), tbe::Code::invalid_argument, {"never written"});

  // One faulty micro-batch spoils the step, even in a buffer that held a good gradient.
  for (const int slot : {0, 1}) require_ok(trial->sparse_backward(Input({0, 1}, {0, 1, 2}), Floats(3, 1), slot));
  require_error(trial->merge({0, 1}, 1), tbe::Code::invalid_argument, {"its own"});
  Floats dense(8);
  require_error(trial->to_dense({0}, dense), tbe::Code::invalid_argument, {"8 elements", "9"});
  require_error(trial->sparse_backward(Input({0, 3}, {0, 1, 2}), Floats(3, 1), 1), tbe::Code::bad_id, {"id 3"});
  REQUIRE_FALSE(trial->apply({0, 1}).ok());
  trial.check_tables();
}

}  // namespace
}  // namespace test
