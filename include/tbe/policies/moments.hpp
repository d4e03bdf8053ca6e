// What Adam and LAMB share: running means of the gradient and of its square, and the direction that they give.
#pragma once

#include <array>
#include <cmath>

#include "../core/config.hpp"
#include "../core/status.hpp"
#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN

class AdamMoments {
 public:
  float lr = 0.01F;
  float beta1 = 0.9F;
  float beta2 = 0.999F;
  float eps = 1e-8F;
  float weight_decay = 0;  ///< Decoupled, as in AdamW.

  auto settings() const {
    return std::array{Setting{"beta1", beta1, 1}, Setting{"beta2", beta2, 1}, Setting{"eps", eps},
                      Setting{"weight_decay", weight_decay}};
  }
  Status check() const { return check_settings(settings()); }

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

TBE_NAMESPACE_END
