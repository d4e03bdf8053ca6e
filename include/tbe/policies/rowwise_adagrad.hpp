#pragma once

#include "norm.hpp"

TBE_NAMESPACE_BEGIN

/// How `weight_decay` acts.
enum class Decay {
  l2,         ///< Added to the gradient, and so scaled by the row's rate.
  decoupled,  ///< Shrinks the row by `lr * weight_decay`.
};

/// Adagrad with one accumulator for each row: `v += mean(g * g); w -= lr * g / (sqrt(v) + eps)`.
struct RowwiseAdagrad {
  static constexpr const char* tag = "rowwise_adagrad";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;         ///< The first learning rate.
  float eps = 1e-8F;        ///< Keeps the divisor away from zero.
  float weight_decay = 0;   ///< How strongly the rows that occur are pulled towards zero.
  Decay decay = Decay::l2;  ///< How `weight_decay` acts.
  float max_norm = 0;       ///< A longer row is scaled down to this norm after its update. 0 means no limit.

  /// One slot, "accumulator", with a float for each row.
  auto state() const { return State{PerRow{"accumulator"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"eps", eps}, Setting{"weight_decay", weight_decay},
                      Setting{"decay", decay == Decay::l2 ? 0.0F : 1.0F}, Setting{"max_norm", max_norm}};
  }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const { return check_settings(settings()); }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, float& accumulator) const {
    if (weight_decay != 0) {
      // One pass for both kinds, since each pass is compiled for every width.
      const float added = decay == Decay::l2 ? weight_decay : 0;
      const float kept = decay == Decay::l2 ? 1 : 1.0F - step.lr * weight_decay;
      const auto shrink = [&](auto& w, auto& g) TBE_INLINE_LAMBDA {
        g += added * w;
        w *= kept;
      };
      for_each(shrink, weights, gradient);
    }
    // The reciprocal is the same for every row, which takes a division out of the chain that each row waits for.
    accumulator += sum_of_squares(gradient) * (1 / static_cast<float>(step.dim));
    const float rate = quotient_or_zero(step.lr, sqrt(accumulator) + eps);
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w -= rate * g; }, weights, gradient);
    if (max_norm > 0) limit_norm(weights, max_norm);
  }
};

TBE_NAMESPACE_END
