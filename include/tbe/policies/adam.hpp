#pragma once

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// The settings and the arithmetic that Adam, Lamb and their partial row-wise forms share: running means of the
/// gradient and of its square, and the direction that they give. It is their base, and no optimizer by itself.
class AdamMoments {
 public:
  float lr = 0.01F;        ///< The first learning rate.
  float beta1 = 0.9F;      ///< The share of the first moment that a step keeps. It must be less than 1.
  float beta2 = 0.999F;    ///< The share of the second moment that a step keeps. It must be less than 1.
  float eps = 1e-8F;       ///< Keeps the divisor away from zero.
  float weight_decay = 0;  ///< Decoupled from the gradient, as in AdamW.

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    return std::array{Setting{"beta1", beta1, 1}, Setting{"beta2", beta2, 1}, Setting{"eps", eps},
                      Setting{"weight_decay", weight_decay}};
  }
  /// Refuses, by its name, a setting that is negative, not finite or past its bound.
  Status check() const { return check_settings(settings()); }

  /// Sets the bias correction for this step, once for all rows of a table.
  TBE_HOST_DEVICE void prepare(const Step& step) { correct_for(static_cast<float>(step.number)); }

  /// Sets the bias correction for moments that have seen this many gradients.
  TBE_HOST_DEVICE void correct_for(float count) {
    // 1 - beta^count, without the cancellation.
    unbias1_ = -1 / ::expm1f(count * ::logf(beta1));
    unbias2_ = -1 / ::expm1f(count * ::logf(beta2));
  }

  /// Advances the second moment, of a weight or of a row, and returns what the first is to be multiplied by.
  template <class Value>
  TBE_HOST_DEVICE Value advance_second(Value& v, const Value& square) const {
    v = beta2 * v + (1 - beta2) * square;
    return quotient_or_zero(Value(unbias1_), sqrt(v * unbias2_) + eps);
  }

  /// Advances the first moment, and returns the direction of the step.
  template <class Value, class Factor>
  TBE_HOST_DEVICE Value direction(const Value& w, const Value& g, Value& m, const Factor& factor) const {
    m = beta1 * m + (1 - beta1) * g;
    return m * factor + weight_decay * w;
  }

 private:
  float unbias1_ = 1;
  float unbias2_ = 1;
};

/// AdamW on the rows that occur: `w -= lr * (m / (sqrt(v) + eps) + weight_decay * w)`, where `m` and `v` are the
/// bias-corrected moments. Its other settings are those of AdamMoments.
struct Adam : AdamMoments {
  static constexpr const char* tag = "adam";  ///< Its name in checkpoints and for Instantiations.

  bool rowwise_bias_correction = false;  ///< Corrects a row's bias by the number of its own updates, not by the step.

  /// Three slots: "first_moment" and "second_moment" for each weight, and "updates", a count for each row.
  auto state() const { return State{PerWeight{"first_moment"}, PerWeight{"second_moment"}, PerRow{"updates"}}; }

  /// The settings beside `lr`, which checkpoints keep and compare.
  auto settings() const {
    const auto [first, second, third, fourth] = AdamMoments::settings();
    return std::array{first, second, third, fourth,
                      Setting{"rowwise_bias_correction", rowwise_bias_correction ? 1.0F : 0.0F}};
  }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, Row& second,
                                  float& updates) const {
    AdamMoments moments = *this;
    updates += 1;
    if (rowwise_bias_correction) moments.correct_for(updates);
    const auto update = [&](auto& w, auto g, auto& m, auto& v) TBE_INLINE_LAMBDA {
      w -= step.lr * moments.direction(w, g, m, moments.advance_second(v, g * g));
    };
    for_each(update, weights, gradient, first, second);
  }
};

/// AdamW with one second moment for each row, which follows the mean square of the row's gradient. Its settings are
/// those of AdamMoments.
struct PartialRowwiseAdam : AdamMoments {
  static constexpr const char* tag = "partial_rowwise_adam";  ///< Its name in checkpoints and for Instantiations.

  /// Two slots: "first_moment" for each weight, and "second_moment" for each row.
  auto state() const { return State{PerWeight{"first_moment"}, PerRow{"second_moment"}}; }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, float& second) const {
    const float factor = advance_second(second, sum_of_squares(gradient) / static_cast<float>(step.dim));
    for_each([&](auto& w, auto g, auto& m) TBE_INLINE_LAMBDA { w -= step.lr * direction(w, g, m, factor); }, weights,
             gradient, first);
  }
};

TBE_NAMESPACE_END
