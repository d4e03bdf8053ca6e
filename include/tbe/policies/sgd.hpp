#pragma once

#include "../core/config.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

/// w -= lr g
struct Sgd {
  static constexpr const char* tag = "sgd";

  float lr = 0.01F;

  template <class Row>
  TBE_HOST_DEVICE void operator()(const Step& step, Row& weights, Row& gradient) const {
    for_each([&](auto& w, auto g) TBE_INLINE_LAMBDA { w -= step.lr * g; }, weights, gradient);
  }
};

TBE_NAMESPACE_END
