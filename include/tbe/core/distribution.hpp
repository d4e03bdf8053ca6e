// The distributions of initial values.
#pragma once

#include <cmath>
#include <type_traits>

#include "../detail/base/access.hpp"
#include "config.hpp"
#include "detail/sampler.hpp"
#include "float16.hpp"
#include "row_format.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// The uniform distribution between two bounds.
struct Uniform {
  float low = 0;   ///< The lower bound.
  float high = 1;  ///< The upper bound.
};

/// The normal distribution. No value lies more than 6 standard deviations from the mean.
struct Normal {
  float mean = 0;    ///< The mean.
  float stddev = 1;  ///< The standard deviation.
};

/// The normal distribution without its values outside two bounds, as in `torch.nn.init.trunc_normal_`. The bounds are
/// values, not numbers of standard deviations. They may be infinite, but must reach within 12 standard deviations of
/// the mean.
struct TruncatedNormal {
  float mean = 0;    ///< The mean before truncation.
  float stddev = 1;  ///< The standard deviation before truncation.
  float low = -2;    ///< The lower bound.
  float high = 2;    ///< The upper bound.
};

/// Holds a Uniform, a Normal or a TruncatedNormal, each of which converts to it. The call that is given a distribution
/// checks its parameters.
class Distribution {
 public:
  /// The uniform distribution between 0 and 1.
  Distribution() = default;
  /// Holds a uniform distribution.
  Distribution(Uniform values) : contents_{detail::Sampler::Kind::uniform, values.low, values.high} {}
  /// Holds a normal distribution.
  Distribution(Normal values) : Distribution(TruncatedNormal{values.mean, values.stddev, -HUGE_VALF, HUGE_VALF}) {}
  /// Holds a truncated normal distribution.
  Distribution(TruncatedNormal values)
      : contents_(detail::normal_sampler(values.mean, values.stddev, values.low, values.high)) {}

 private:
  friend detail::Access;

  detail::Sampler contents_;
};

namespace detail {

/// Checks a distribution's parameters, and that a table of this format holds all of its values.
TBE_DETAIL_OUT_OF_LINE inline Status check_distribution(const Distribution& values, RowFormat format) {
  const Sampler& sampler = Access::contents(values);
  if (sampler.kind == Sampler::Kind::invalid) {
    return invalid(
        "a normal distribution needs finite values, a standard deviation that is not negative, and bounds that are in "
        "order and reach within 12 standard deviations of the mean");
  }
  if (sampler.kind == Sampler::Kind::uniform &&
      (!(sampler.low <= sampler.high) || !is_finite(sampler.high - sampler.low)))
    return invalid("a uniform distribution needs finite bounds, with low at most high");
  const float largest = max(-sampler.low, sampler.high);
  const bool fits =
      format == RowFormat::fp16 ? is_finite(Half(largest)) : format == RowFormat::fp32 || is_finite(BFloat16(largest));
  return fits ? Status{} : invalid("the distribution has values that 16-bit weights cannot hold");
}

}  // namespace detail
TBE_NAMESPACE_END
