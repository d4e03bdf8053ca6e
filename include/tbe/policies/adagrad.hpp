#pragma once

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Adagrad, with an accumulator for each weight: `v += g * g; w -= lr * g / (sqrt(v) + eps)`.
struct Adagrad {
  static constexpr const char* tag = "adagrad";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;               ///< The first learning rate.
  float eps = 1e-8F;              ///< Keeps the divisor away from zero.
  float initial_accumulator = 0;  ///< The value that `v` starts at.

  /// One slot, "accumulator", with a float for each weight.
  auto state() const { return State{PerWeight{"accumulator", initial_accumulator}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const { return std::array{Setting{"eps", eps}, Setting{"initial_accumulator", initial_accumulator}}; }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const { return check_settings(settings()); }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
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
