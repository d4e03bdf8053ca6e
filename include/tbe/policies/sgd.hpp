#pragma once

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// Stochastic gradient descent, with no state: `w -= lr * g`.
struct Sgd {
  static constexpr const char* tag = "sgd";  ///< Its name in checkpoints and for Instantiations.

  float lr = 0.01F;  ///< The first learning rate.

  /// Steps one row on its summed gradient. The library calls this once for each distinct row of an update.
  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient) const {
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w -= step.lr * g; }, weights, gradient);
  }
};

TBE_NAMESPACE_END
