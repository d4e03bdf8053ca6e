#pragma once

#include <array>

#include "../core/config.hpp"
#include "moments.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// AdamW on the rows that occur. Its settings are `lr`, `beta1`, `beta2`, `eps` and `weight_decay`.
struct Adam : AdamMoments {
  static constexpr const char* tag = "adam";

  /// Corrects a row's bias by the number of its own updates, not by the step.
  bool rowwise_bias_correction = false;

  auto state() const { return State{PerWeight{"first_moment"}, PerWeight{"second_moment"}, PerRow{"updates"}}; }

  auto settings() const {
    const auto [first, second, third, fourth] = AdamMoments::settings();
    return std::array{first, second, third, fourth,
                      Setting{"rowwise_bias_correction", rowwise_bias_correction ? 1.0F : 0.0F}};
  }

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

/// Adam with one second moment for each row.
struct PartialRowwiseAdam : AdamMoments {
  static constexpr const char* tag = "partial_rowwise_adam";

  auto state() const { return State{PerWeight{"first_moment"}, PerRow{"second_moment"}}; }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, float& second) const {
    const float factor = advance_second(second, sum_of_squares(gradient) / static_cast<float>(step.dim));
    for_each([&](auto& w, auto g, auto& m) TBE_INLINE_LAMBDA { w -= step.lr * direction(w, g, m, factor); }, weights,
             gradient, first);
  }
};

TBE_NAMESPACE_END
