#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Momentum SGD whose rate for a row is lr eta |w| / (|g| + weight_decay |w|). A ratio with a zero in it is 1.
struct LarsSgd {
  static constexpr const char* tag = "lars_sgd";

  float lr = 0.01F;
  float momentum = 0.9F;
  float eta = 0.001F;
  float weight_decay = 0;

  auto state() const { return State{PerWeight{"velocity"}}; }

  auto settings() const {
    return std::array{Setting{"momentum", momentum, 1}, Setting{"eta", eta}, Setting{"weight_decay", weight_decay}};
  }
  Status check() const { return check_settings(settings()); }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& velocity) const {
    const float norm = sqrt(sum_of_squares(weights));
    const float pull = sqrt(sum_of_squares(gradient)) + weight_decay * norm;
    const float rate = step.lr * eta * (norm == 0 || pull == 0 ? 1 : norm / pull);
    const auto update = [&](auto& w, auto g, auto& m) TBE_INLINE_LAMBDA {
      m = momentum * m + rate * (g + weight_decay * w);
      w -= m;
    };
    for_each(update, weights, gradient, velocity);
  }
};

TBE_NAMESPACE_END
