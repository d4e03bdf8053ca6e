#pragma once

#include "detail/absence.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Row-wise RMSprop with adaptive regularisation: the longer a row was absent, the more it shrinks.
struct RowwiseRmspropAr {
  static constexpr const char* tag = "rowwise_rmsprop_ar";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;            ///< The first learning rate.
  float eps = 1e-8F;           ///< Keeps the divisor away from zero.
  float ema_beta = 0.99F;      ///< The share of the running mean square that a step keeps. It must be less than 1.
  float ar_alpha = 0;          ///< A row shrinks by `lr` times this for each step since its last update.
  float min_shrinkage = 0.1F;  ///< The least share of a row that shrinking keeps. It must be at most 1.

  /// Two slots, "mean_square" and "last_step", each with a float for each row.
  auto state() const { return State{PerRow{"mean_square"}, PerRow{"last_step"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"eps", eps}, Setting{"ema_beta", ema_beta, 1}, Setting{"ar_alpha", ar_alpha},
                      Setting{"min_shrinkage", min_shrinkage}};
  }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const {
    if (min_shrinkage > 1) return {Code::invalid_argument, "min_shrinkage must be at most 1"};
    return check_settings(settings());
  }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& mean_square,
                                  float& last_step) const {
    const float gap = detail::advance_mark(last_step, step.number);
    mean_square = ema_beta * mean_square + (1 - ema_beta) * sum_of_squares(gradient) / static_cast<float>(step.dim);
    const float rate = quotient_or_zero(step.lr, sqrt(mean_square) + eps);
    const float keep = maximum(min_shrinkage, 1 - step.lr * ar_alpha * gap);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w = keep * w - rate * g; }, weights, gradient);
  }
};

TBE_NAMESPACE_END
