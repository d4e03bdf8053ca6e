#pragma once

#include "norm.hpp"

TBE_NAMESPACE_BEGIN

/// SGD with momentum, whose rate for a row is `lr * eta * norm(w) / (norm(g) + weight_decay * norm(w))`. If either side
/// of that ratio is zero, the ratio counts as 1.
struct LarsSgd {
  static constexpr const char* tag = "lars_sgd";  ///< Its name in checkpoints and for Instantiations.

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
    const float norm = norm_of(weights);
    const detail::ScaledNorm pushed = detail::scaled_norm(gradient);
    // An extreme gradient is scaled together with the divisor. Beside a decay a tiny one does not matter.
    const float scale = norm == 0 || (pushed.scale > 1 && (weight_decay != 0 || pushed.scaled == 0)) ? 1 : pushed.scale;
    const float pull = pushed.scaled * (pushed.unit * scale) + weight_decay * (norm * scale);
    const float rate = step.lr * eta * (norm == 0 || pull == 0 ? 1 : norm / pull);
    const auto update = [&](auto& w, auto g, auto& m) TBE_INLINE_LAMBDA {
      m = momentum * m + rate * ((g + weight_decay * w) * scale);
      w -= m;
    };
    for_each(update, weights, gradient, velocity);
  }
};

TBE_NAMESPACE_END
