#pragma once

#include "detail/absence.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Row-wise Adagrad whose decoupled decay reaches every row in every step, as a dense optimizer's would. A row makes up
/// for the steps that it missed when it next occurs, and an owner's lookups see it as if it had. It is FBGEMM's mode
/// `DECOUPLE_GLOBAL`, and like that it serves only tables whose rows are added up: not Max or Sequence.
class GlobalDecayAdagrad {
 public:
  static constexpr const char* tag = "global_decay_adagrad";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;             ///< The first learning rate.
  float eps = 1e-8F;            ///< Keeps the divisor away from zero.
  float weight_decay = 0;       ///< Each step shrinks a row by `lr` times this.
  std::int64_t start_iter = 0;  ///< Before this step only the rows that occur decay.
  float lower_bound = 0;        ///< The least share of a row that one absence leaves. It must be at most 1.

  /// Two slots, "accumulator" and "last_step", each with a float for each row.
  auto state() const { return State{PerRow{"accumulator"}, PerRow{"last_step"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"eps", eps}, Setting{"weight_decay", weight_decay},
                      Setting{"start_iter", static_cast<float>(start_iter)}, Setting{"lower_bound", lower_bound}};
  }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const {
    if (lower_bound > 1) return {Code::invalid_argument, "lower_bound must be at most 1"};
    return check_settings(settings());
  }

  /// Works out what all rows of a table share in this step.
  TBE_HOST_DEVICE void prepare(const Step& step) { missed_ = detail::SteadyDecay(step.lr * weight_decay); }

  static constexpr int share_slot = 1;  ///< The state slot that a lookup gives to `share_left`.

  /// The share of a stored row that is left when `step` starts, after `prepare`. The step's rate stands for the rates
  /// of all that the row missed.
  TBE_HOST_DEVICE float share_left(const Step& step, float last_step) const {
    return acts_in(step) ? maximum(missed_.kept_over(detail::steps_since(last_step, step.number)), lower_bound) : 1;
  }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator,
                                  float& last_step) const {
    const float kept = (1 - step.lr * weight_decay) * share_left(step, last_step);
    if (acts_in(step)) last_step = detail::step_mark(step.number);
    accumulator += sum_of_squares(gradient) * (1 / static_cast<float>(step.dim));
    const float rate = quotient_or_zero(step.lr, sqrt(accumulator) + eps);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w = kept * w - rate * g; }, weights, gradient);
  }

 private:
  TBE_HOST_DEVICE bool acts_in(const Step& step) const { return weight_decay > 0 && step.number >= start_iter; }

  detail::SteadyDecay missed_;
};

TBE_NAMESPACE_END
