#pragma once

#include "adam.hpp"
#include "norm.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Steps along `direction`, scaled to the length of the row. If either is all zeros it is not scaled.
template <class Row>
TBE_HOST_DEVICE void step_by_trust(float lr, Row& weights, Row& direction) {
  const ScaledNorm row = scaled_norm(weights);
  const ScaledNorm along = scaled_norm(direction);
  const bool unscaled = row.scaled == 0 || along.scaled == 0;
  const float rate = unscaled ? lr : lr * row.scaled / along.scaled * row.unit;
  const float scale = unscaled ? 1 : along.scale;
  for_each([&](auto& w, auto u) TBE_INLINE_LAMBDA { w -= rate * (u * scale); }, weights, direction);
}

}  // namespace detail

/// LAMB on each row: it steps along AdamW's direction, by `lr` times the Euclidean norm of the row. If the row or the
/// direction is all zeros, the step is AdamW's. Its settings are those of AdamMoments.
struct Lamb : AdamMoments {
  static constexpr const char* tag = "lamb";  ///< Its name in checkpoints and for Instantiations.

  /// Two slots, "first_moment" and "second_moment", each with a float for each weight.
  auto state() const { return State{PerWeight{"first_moment"}, PerWeight{"second_moment"}}; }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, Row& second) const {
    for_each([&](auto w, auto& g, auto& m, auto& v)
                 TBE_INLINE_LAMBDA { g = direction(w, g, m, advance_second(v, g * g)); },
             weights, gradient, first, second);
    detail::step_by_trust(step.lr, weights, gradient);
  }
};

/// LAMB with one second moment for each row, which follows the mean square of the row's gradient. Its settings are
/// those of AdamMoments.
struct PartialRowwiseLamb : AdamMoments {
  static constexpr const char* tag = "partial_rowwise_lamb";  ///< Its name in checkpoints and for Instantiations.

  /// Two slots: "first_moment" for each weight, and "second_moment" for each row.
  auto state() const { return State{PerWeight{"first_moment"}, PerRow{"second_moment"}}; }

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient, Row& first, float& second) const {
    const float factor = advance_second(second, sum_of_squares(gradient) / static_cast<float>(step.dim));
    for_each([&](auto w, auto& g, auto& m) TBE_INLINE_LAMBDA { g = direction(w, g, m, factor); }, weights, gradient,
             first);
    detail::step_by_trust(step.lr, weights, gradient);
  }
};

TBE_NAMESPACE_END
