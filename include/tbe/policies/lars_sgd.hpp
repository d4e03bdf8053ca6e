#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// SGD with momentum, whose rate for a row is `lr * eta * norm(w) / (norm(g) + weight_decay * norm(w))`. If either side
/// of that ratio is zero, the ratio counts as 1.
struct LarsSgd {
  /// Its name in checkpoints and for Instantiations.
  static constexpr const char* tag = "lars_sgd";

  float lr = 0.01F;        ///< The first learning rate.
  float momentum = 0.9F;   ///< The share of the velocity that a step keeps. It must be less than 1.
  float eta = 0.001F;      ///< The trust coefficient, which scales every row's rate.
  float weight_decay = 0;  ///< This multiple of the weights is added to the gradient.

  /// One slot, "velocity", with a float for each weight.
  auto state() const { return State{PerWeight{"velocity"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"momentum", momentum, 1}, Setting{"eta", eta}, Setting{"weight_decay", weight_decay}};
  }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const { return check_settings(settings()); }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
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
