// The click model's maths for one sample, written once for the CPU and the GPU.
#pragma once

#include <cmath>
#include <cstddef>
#include <tbe/core/config.hpp>

#include "criteo/click_log.hpp"

namespace example {

/// The ids of one sample: each column's row among the factors, and again among the weights.
inline constexpr std::size_t ids_per_sample = 2 * click_columns;

TBE_HOST_DEVICE double log_loss(double logit, bool clicked) {
  const double against = clicked ? -logit : logit;
  return (against < 0 ? 0 : against) + std::log1p(std::exp(-std::fabs(against)));
}

/// The lanes that share a sample's work. The CPU has one; a GPU has several, each with its own `index`.
struct OneLane {
  static constexpr std::size_t count = 1;
  static constexpr std::size_t index = 0;
  /// The sum of a value over the lanes.
  static float total(float value) { return value; }
};

struct SampleMemory {
  const float* pooled;
  /// Laid out like `pooled`.
  float* gradient;
  /// Scratch for one factor.
  float* sum;
};

/// The model, apart from its tables.
struct FactorisationMachine {
  std::size_t dim;
  float bias;

  /// The pooled values of one sample: its factors, and then its weights.
  TBE_HOST_DEVICE std::size_t width() const { return click_columns * (dim + 1); }

  /// Returns a sample's log loss, and writes its gradient.
  template <class Lanes>
  TBE_HOST_DEVICE double loss_and_gradient(bool clicked, const SampleMemory& memory, const Lanes& lanes) const {
    const float* const values = memory.pooled;
    float* const slopes = memory.gradient;
    float* const sum = memory.sum;
    const std::size_t first_weight = click_columns * dim;
    const auto for_own = [&](std::size_t count, auto body) {
      for (std::size_t i = lanes.index; i < count; i += Lanes::count) body(i);
    };

    float logit = lanes.index == 0 ? bias : 0;
    for_own(click_columns, [&](std::size_t column) { logit += values[first_weight + column]; });
    // Each factor meets the sum of those before it, which covers every pair once.
    for_own(dim, [&](std::size_t d) { sum[d] = 0; });
    for (std::size_t column = 0; column < click_columns; ++column) {
      const float* const factor = values + column * dim;
      float pairs = 0;
      for_own(dim, [&](std::size_t d) {
        pairs += sum[d] * factor[d];
        sum[d] += factor[d];
      });
      logit += pairs;
    }
    logit = lanes.total(logit);

    const float error = 1 / (1 + std::exp(-logit)) - (clicked ? 1.0F : 0.0F);
    for (std::size_t column = 0; column < click_columns; ++column) {
      const std::size_t start = column * dim;
      for_own(dim, [&](std::size_t d) { slopes[start + d] = error * (sum[d] - values[start + d]); });
    }
    for_own(click_columns, [&](std::size_t column) { slopes[first_weight + column] = error; });
    return log_loss(logit, clicked);
  }
};

}  // namespace example
