#pragma once

#include <array>

#include "../core/config.hpp"
#include "moments.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// AdamW on the rows that occur: `w -= lr * (m / (sqrt(v) + eps) + weight_decay * w)`, where `m` and `v` are the
/// bias-corrected moments. Its other settings are those of AdamMoments.
struct Adam : AdamMoments {
  /// Its name in checkpoints and for Instantiations.
  static constexpr const char* tag = "adam";

  /// Corrects a row's bias by the number of its own updates, not by the step.
  bool rowwise_bias_correction = false;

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
  /// Its name in checkpoints and for Instantiations.
  static constexpr const char* tag = "partial_rowwise_adam";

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
