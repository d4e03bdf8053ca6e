#pragma once

#include <array>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// How `weight_decay` acts.
enum class Decay {
  l2,         ///< Added to the gradient, and so scaled by the row's rate.
  decoupled,  ///< Shrinks the row by `lr * weight_decay`.
};

/// Adagrad with one accumulator for each row: v += mean(g^2), w -= lr g / (sqrt(v) + eps).
struct RowwiseAdagrad {
  static constexpr const char* tag = "rowwise_adagrad";

  float lr = 0.01F;
  float eps = 1e-8F;
  float weight_decay = 0;
  Decay decay = Decay::l2;
  float max_norm = 0;  ///< A longer row is scaled down to this after its update. 0 means no limit.

  auto state() const { return State{PerRow{"accumulator"}}; }

  auto settings() const {
    return std::array{Setting{"eps", eps}, Setting{"weight_decay", weight_decay},
                      Setting{"decay", decay == Decay::l2 ? 0.0F : 1.0F}, Setting{"max_norm", max_norm}};
  }
  Status check() const { return check_settings(settings()); }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator) const {
    if (weight_decay != 0) {
      if (decay == Decay::l2) {
        for_each([&](auto w, auto& g) TBE_INLINE_LAMBDA { g += weight_decay * w; }, weights, gradient);
      } else {
        for_each([&](auto& w) TBE_INLINE_LAMBDA { w *= 1.0F - step.lr * weight_decay; }, weights);
      }
    }
    // The reciprocal is the same for every row, which takes a division out of the chain that each row waits for.
    accumulator += sum_of_squares(gradient) * (1 / static_cast<float>(step.dim));
    const float rate = quotient_or_zero(step.lr, sqrt(accumulator) + eps);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w -= rate * g; }, weights, gradient);
    if (max_norm > 0) {
      const float norm = sqrt(sum_of_squares(weights));
      if (norm > max_norm) for_each([&](auto& w) TBE_INLINE_LAMBDA { w *= max_norm / norm; }, weights);
    }
  }
};

TBE_NAMESPACE_END
