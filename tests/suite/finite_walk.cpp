// A seeded walk through an owner's calls with extreme values, after each of which every table must still be finite.
// tests/io/finite_files.cpp does the same for files and quantized tables.
#include <algorithm>
#include <cfloat>
#include <cmath>
#include <iterator>

#include "../support/trial.hpp"

namespace test {
namespace finite_walk {

/// How often each outcome has been met, so that a walk cannot pass by never reaching one.
struct Outcomes {
  std::int64_t refused = 0;
  std::int64_t steps = 0;
  std::int64_t skipped_steps = 0;
  std::int64_t skipped_rows = 0;
  std::int64_t reported = 0;
};

class Walk {
 public:
  Walk(const Spec& spec, std::uint64_t seed)
      : random_(seed), layout_(layout_of({1, 19, seed % 4 == 0 ? 1100 : 130}, rows)), spec_(spec) {
    if (spec.pooling == "sequence") layout_ = layout_of({19, 19, 19}, rows);
    if (spec.pooling == "mixed") spec_.poolings = random_.poolings(layout_, longest_bag);
    spec_.settings.eps = random_.one_in(3) ? 0 : 1e-8F;
    spec_.settings.weight_decay = random_.one_in(2) ? 0 : 0.1F;
    spec_.settings.counter_halflife = 4;
    spec_.settings.rate_mode = random_.below(4) - 1;
    model_ = make_model(layout_, spec_);
  }

  void run(int calls, Outcomes& outcomes) {
    Floats before = snapshot(*model_);
    for (int call = 0; call < calls; ++call) {
      const int kind = random_.below(16);
      INFO("call " << call << ", of kind " << kind);
      const tbe::StepRecord earlier = model_->step_record();
      const bool updates = kind < 6;
      const bool guarded = random_.one_in(2);
      const tbe::Status status = updates ? step(kind, guarded) : other_call(kind);
      const bool reported = status.code() == tbe::Code::not_finite;
      const bool ok = status.ok() || reported;
      const tbe::StepRecord record = model_->step_record();
      const Floats after = snapshot(*model_);
      REQUIRE(std::all_of(after.begin(), after.end(), [](float value) { return std::isfinite(value); }));
      REQUIRE(record.skip == 0);
      const std::int64_t skipped = record.skipped_steps - earlier.skipped_steps;
      if (updates) REQUIRE(record.step - earlier.step + skipped == (ok ? 1 : 0));
      if (!ok || skipped != 0) require_same_bits(after, before);
      REQUIRE(reported == (record.skipped_rows != earlier.skipped_rows && !guarded && earlier.guard == 0));
      outcomes.reported += reported ? 1 : 0;
      outcomes.refused += ok ? 0 : 1;
      outcomes.steps += updates ? record.step - earlier.step : 0;
      before = after;
    }
    outcomes.skipped_steps += model_->step_record().skipped_steps;
    outcomes.skipped_rows += model_->step_record().skipped_rows;
  }

 private:
  static constexpr int rows = 3;
  static constexpr int longest_bag = 3;

  float magnitude() {
    const Floats sizes{0, FLT_TRUE_MIN, 1e-39F, 1e-30F, 1e-4F, 0.1F, 1, 1, 6e4F, 65520, 1e19F, 1e20F, 3e38F, FLT_MAX};
    return sizes[random_.below(sizes.size())];
  }
  float finite() { return random_.one_in(2) ? magnitude() : -magnitude(); }
  float any() { return random_.one_in(4) ? Floats{NAN, INFINITY, -INFINITY}[random_.below(3U)] : finite(); }

  /// Ordinary values with a few extreme ones among them.
  Floats values(std::size_t count, bool all_finite = false) {
    Floats drawn = random_.values(count);
    for (int left = random_.below(3); left > 0 && count != 0; --left)
      drawn[random_.below(count)] = all_finite ? finite() : any();
    return drawn;
  }

  Input batch() {
    Input input;
    while (input.indices.empty()) input = random_.batch(layout_, {2, longest_bag, false, random_.below(3), true});
    if (random_.one_in(2)) input.weights = values(input.indices.size());
    if (random_.one_in(12)) input.indices[0] = rows;
    return input;
  }

  Floats values_for(const Input& input) {
    tbe::Shape shape;
    require_ok(model_->output_shape(input, shape));
    return values(static_cast<std::size_t>(shape.size()));
  }

  tbe::Distribution distribution() {
    const float low = any();
    if (random_.one_in(3)) return tbe::Uniform{low, low + magnitude()};
    if (random_.one_in(2)) return tbe::Normal{low, magnitude()};
    return tbe::TruncatedNormal{finite(), magnitude(), low, any()};
  }

  tbe::Status step(int kind, bool guarded) {
    const Input input = batch();
    const Floats gradient = values_for(input);
    if (const tbe::Status planned = kind == 1 ? model_->plan(input, 0) : tbe::Status{}; !planned.ok()) return planned;
    // The guard must hold even if it is shown another gradient.
    if (guarded) require_ok(model_->skip_if_not_finite(random_.one_in(3) ? Floats{} : gradient));
    if (kind == 0) return model_->backward(input, gradient);
    if (kind == 1) return model_->backward(0, gradient);
    if (kind == 2) return model_->apply_entries({{0, 2}, {1, 2}, values(2 * dim(2)), 2});
    if (const tbe::Status summed = model_->sparse_backward(input, gradient, 0); !summed.ok()) return summed;
    Floats dense(rows * (dim(0) + dim(1) + dim(2)));
    require_ok(model_->to_dense({0}, dense));
    if (kind == 3) return model_->apply({0, 0});
    require_ok(model_->merge({0, 0}, 1));
    model_->clip_by_norm(1, magnitude(), kind == 4 ? 0 : std::abs(any()));
    return model_->apply({1});
  }

  tbe::Status other_call(int kind) {
    const int table = random_.below(3);
    const std::int64_t row = random_.below(rows);
    if (kind == 6) return model_->write_rows(table, row, values(dim(table), true));
    if (kind == 7) return model_->update_rows({table}, {row}, values(dim(table)));
    if (kind == 8) return model_->initialize_rows({table}, {row}, distribution());
    if (kind == 9) return model_->initialize_each({tbe::Normal{}, distribution(), tbe::Uniform{}});
    if (kind == 10) return model_->initialize(-magnitude(), any());
    if (kind == 11) return read_only_call();
    const float value = random_.one_in(2) ? 1 : std::abs(any());
    const Control controls[] = {Control::of(&Control::lr, value),
                                Control::of(&Control::rate_factor, value, table),
                                Control::of(&Control::gradient_scale, value),
                                Control::of(&Control::max_gradient, value),
                                Control::of(&Control::frozen, random_.one_in(3), table),
                                Control::of(&Control::rounding, random_.below(2)),
                                Control::of(&Control::seed, random_.below(100)),
                                Control::of(&Control::step, (std::int64_t{1} << random_.below(62)) - 1)};
    return model_->change(controls[random_.below(std::size(controls))]);
  }

  tbe::Status read_only_call() {
    const Input input = batch();
    Floats output = values_for(input);
    if (random_.one_in(2)) return model_->forward(input, output);
    Floats weights(input.indices.size());
    return model_->weight_gradient(input, output, weights);
  }

  std::size_t dim(int table) const { return static_cast<std::size_t>(layout_.table(table).dim); }

  Random random_;
  tbe::Layout layout_;
  Spec spec_;
  std::unique_ptr<Model> model_;
};

TEST_CASE("no walk through the calls, guarded or not, leaves a value that is not finite", "[every model]") {
  std::vector<Spec> specs{stored_as("fp16"),
                          stored_as("fp16").with(&Spec::optimizer, "adam"),
                          stored_as("bf16").with(&Spec::values, "fp16"),
                          Spec{}.with(&Spec::values, "bf16"),
                          pooled_by("mean"),
                          pooled_by("sequence"),
                          mixing({})};
  for (const char* optimizer :
       {"adagrad", "rowwise_adagrad", "adam", "partial_rowwise_adam", "lamb", "partial_rowwise_lamb", "lars_sgd",
        "rowwise_rmsprop_ar", "ftrl", "counter_adagrad", "cowclip_adagrad", "global_decay_adagrad"})
    specs.push_back(trained_by(optimizer));
  Outcomes outcomes;
  for (std::uint64_t seed = 0; seed < specs.size() * (TBE_FULL_TESTS ? 20 : 1); ++seed) {
    INFO(specs[seed % specs.size()].name() << ", seed " << seed);
    Walk(specs[seed % specs.size()], seed).run(80, outcomes);
  }
  REQUIRE(std::min({outcomes.refused, outcomes.steps, outcomes.skipped_steps, outcomes.skipped_rows}) > 20);
  REQUIRE(outcomes.reported > 20);
}

}  // namespace finite_walk
}  // namespace test
