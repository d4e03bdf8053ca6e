#pragma once

#include <cfloat>

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// FTRL-Proximal, whose `l1` makes weights exactly zero. Each step starts from the linear term that gives the weight as
/// it is, at the rate in force. So a row that was initialised, written or loaded goes on from its values, and a change
/// of rate changes only the steps that follow. At rate 0 it does nothing.
struct Ftrl {
  static constexpr const char* tag = "ftrl";  ///< Its name in checkpoints and for Instantiations.
  /// A random start would keep the weights of rare keys from zero.
  static constexpr bool keys_start_at_zero = true;

  float lr = 0.01F;  ///< The first learning rate.
  float beta = 1;    ///< Is added to the root of the accumulator, and so damps the first steps.
  float l1 = 0;      ///< The L1 penalty. A weight whose linear term is no larger becomes zero.
  float l2 = 0;      ///< The L2 penalty.

  /// Two slots, "linear" and "accumulator", each with a float for each weight.
  auto state() const { return State{PerWeight{"linear"}, PerWeight{"accumulator"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const { return std::array{Setting{"beta", beta}, Setting{"l1", l1}, Setting{"l2", l2}}; }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const { return check_settings(settings()); }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& linear, Row& accumulator) const {
    if (step.lr < FLT_MIN) return;  // Its reciprocal may not be finite.
    const float per_rate = 1 / step.lr;
    const float damping = beta + l2 * step.lr;
    const auto update = [&](auto& w, auto g, auto& z, auto& n) TBE_INLINE_LAMBDA {
      n += g * g;
      const auto divisor = damping + sqrt(n);
      // The part of the linear term that the penalty holds back. Only at zero does the weight not tell it.
      const auto held = select(abs(w) > 0.0F, -copysign(l1, w), copysign(minimum(abs(z), l1), z));
      // At a rate near zero the term may pass the largest float, and then only its sign matters.
      const auto term = g + held - w * divisor * per_rate;
      z = copysign(minimum(abs(term), FLT_MAX), term);
      // The weight is moved, not formed anew from `z`, so a gradient of zero leaves its bits.
      const auto moved = w - quotient_or_zero(step.lr, divisor) * (g + (held - copysign(l1, z)));
      w = select(abs(z) < l1, 0.0F, moved);
    };
    for_each(update, weights, gradient, linear, accumulator);
  }
};

TBE_NAMESPACE_END
