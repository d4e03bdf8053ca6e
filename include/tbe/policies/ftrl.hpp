#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// FTRL-Proximal, whose `l1` makes weights exactly zero. The rule divides by the rate, so at rate 0 it does nothing.
struct Ftrl {
  static constexpr const char* tag = "ftrl";

  float lr = 0.01F;
  float beta = 1;
  float l1 = 0;
  float l2 = 0;

  auto state() const { return State{PerWeight{"linear"}, PerWeight{"accumulator"}}; }

  auto settings() const { return std::array{Setting{"beta", beta}, Setting{"l1", l1}, Setting{"l2", l2}}; }
  Status check() const { return check_settings(settings()); }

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
