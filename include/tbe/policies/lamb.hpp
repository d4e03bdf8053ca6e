#pragma once

#include "../core/config.hpp"
#include "moments.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Steps along `direction`, scaled to the length of the row. If either is all zeros it is not scaled.
template <class Row>
TBE_HOST_DEVICE void step_by_trust(float lr, Row& weights, Row& direction) {
  const float row_norm = sqrt(sum_of_squares(weights));
  const float direction_norm = sqrt(sum_of_squares(direction));
  const float rate = row_norm == 0 || direction_norm == 0 ? lr : lr * row_norm / direction_norm;
  for_each([&](auto& w, auto u) TBE_INLINE_LAMBDA { w -= rate * u; }, weights, direction);
}

}  // namespace detail

/// Adam's direction and settings, with a step of `lr` times the length of the row.
struct Lamb : AdamMoments {
  static constexpr const char* tag = "lamb";

  auto state() const { return State{PerWeight{"first_moment"}, PerWeight{"second_moment"}}; }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, Row& second) const {
    for_each([&](auto w, auto& g, auto& m, auto& v)
                 TBE_INLINE_LAMBDA { g = direction(w, g, m, advance_second(v, g * g)); },
             weights, gradient, first, second);
    detail::step_by_trust(step.lr, weights, gradient);
  }
};

/// LAMB with one second moment for each row.
struct PartialRowwiseLamb : AdamMoments {
  static constexpr const char* tag = "partial_rowwise_lamb";

  auto state() const { return State{PerWeight{"first_moment"}, PerRow{"second_moment"}}; }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, float& second) const {
    const float factor = advance_second(second, sum_of_squares(gradient) / static_cast<float>(step.dim));
    for_each([&](auto w, auto& g, auto& m) TBE_INLINE_LAMBDA { g = direction(w, g, m, factor); }, weights, gradient,
             first);
    detail::step_by_trust(step.lr, weights, gradient);
  }
};

TBE_NAMESPACE_END
