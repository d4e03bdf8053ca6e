#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// v += g^2, w -= lr g / (sqrt(v) + eps), for each weight.
struct Adagrad {
  static constexpr const char* tag = "adagrad";

  float lr = 0.01F;
  float eps = 1e-8F;
  float initial_accumulator = 0;

  auto state() const { return State{PerWeight{"accumulator", initial_accumulator}}; }

  auto settings() const { return std::array{Setting{"eps", eps}, Setting{"initial_accumulator", initial_accumulator}}; }
  Status check() const { return check_settings(settings()); }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& accumulator) const {
    const auto update = [&](auto& w, auto g, auto& v) TBE_INLINE_LAMBDA {
      v += g * g;
      w -= step.lr * quotient_or_zero(g, sqrt(v) + eps);
    };
    for_each(update, weights, gradient, accumulator);
  }
};

TBE_NAMESPACE_END
