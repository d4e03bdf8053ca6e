#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// FTRL-Proximal, whose `l1` makes weights exactly zero. The rule divides by the rate, so at rate 0 it does nothing.
struct Ftrl {
  /// Its name in checkpoints and for Instantiations.
  static constexpr const char* tag = "ftrl";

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
    if (step.lr == 0) return;
    const float per_rate = 1 / step.lr;
    const auto update = [&](auto& w, auto g, auto& z, auto& n) TBE_INLINE_LAMBDA {
      const auto old_root = sqrt(n);
      n += g * g;
      const auto root = sqrt(n);
      // The difference of the roots, in a form that does not cancel when n is large.
      z += g - w * per_rate * quotient_or_zero(g * g, root + old_root);
      w = select(abs(z) <= l1, 0.0F, quotient_or_zero(copysign(l1, z) - z, (beta + root) * per_rate + l2));
    };
    for_each(update, weights, gradient, linear, accumulator);
  }
};

TBE_NAMESPACE_END
