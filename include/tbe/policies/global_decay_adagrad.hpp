#pragma once

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Row-wise Adagrad whose decoupled decay reaches every row in every step, as a dense optimizer's would. A row makes up
/// for the steps that it missed when it next occurs, and an owner's lookups and servers see it as if it had. It is
/// FBGEMM's mode `DECOUPLE_GLOBAL`, and like that it serves only tables whose rows are added up: not Max or Sequence.
struct GlobalDecayAdagrad {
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

  static constexpr int decay_slot = 1;  ///< The state slot in which the library keeps the time of each row's last step.

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator,
                                  float& /*last_step*/) const {
    const float kept = 1 - step.lr * weight_decay;
    accumulator += sum_of_squares(gradient) * (1 / static_cast<float>(step.dim));
    const float rate = quotient_or_zero(step.lr, sqrt(accumulator) + eps);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w = kept * w - rate * g; }, weights, gradient);
  }
};

TBE_NAMESPACE_END
