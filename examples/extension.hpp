// Extending the library from outside: an optimizer, a pooling and a tuning, each written once for both devices.
#pragma once

#include <tbe/tbe.hpp>

namespace example {

/// Row-wise Adagrad that clips a row's gradient to a share of the row's length, more loosely for frequent rows.
struct CowClip {
  float lr = 0.01F;
  float eps = 1e-8F;
  float norm_share = 0.1F;
  float lower_bound = 0;

  auto state() const { return tbe::State{tbe::PerRow{"accumulator"}, tbe::PerRow{"count"}}; }

  tbe::Status check() const {
    return tbe::check_settings({{"eps", eps}, {"norm_share", norm_share}, {"lower_bound", lower_bound}});
  }

  template <class Row>
  TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient, float& accumulator,
                                  float& count) const {
    count += 1;
    accumulator += tbe::sum_of_squares(gradient) / static_cast<float>(step.dim);
    tbe::limit_norm(gradient, count * tbe::maximum(norm_share * tbe::norm_of(weights), lower_bound));
    const float rate = tbe::quotient_or_zero(step.lr, tbe::sqrt(accumulator) + eps);
    tbe::for_each([&](auto& w, auto g) { w -= rate * g; }, weights, gradient);
  }
};

/// Keeps the variance of a bag's sum the same at every length.
struct SqrtN {
  TBE_HOST_DEVICE static float scale(int length) { return 1 / tbe::sqrt(static_cast<float>(length)); }
};

/// `Base` is `tbe::CpuTuning` or `tbe::CudaTuning`, as in `tbe::BasicCpu<Width16<tbe::CpuTuning>>`.
template <class Base>
struct Width16 : Base {
  using widths = tbe::Widths<16>;
};

}  // namespace example
