// The distributions of initial values.
#pragma once

#include "../detail/base/access.hpp"
#include "row_format.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

// No two libraries of mathematical functions agree in the last bit, so the normal distribution uses none. Every product
// that is added to is written as fmaf, which leaves a compiler nothing to fuse.

TBE_HOST_DEVICE float polynomial(float /*x*/, float constant) { return constant; }
template <class... Higher>
TBE_HOST_DEVICE float polynomial(float x, float constant, Higher... higher) {
  return ::fmaf(polynomial(x, higher...), x, constant);
}

/// The natural logarithm of a positive, normal float, to a relative error of 1e-6.
TBE_HOST_DEVICE float portable_log(float x) {
  constexpr std::uint32_t root_of_half = 0x3f3504f3U;
  const std::uint32_t above = to_bits(x) - root_of_half;
  const auto exponent = static_cast<float>(static_cast<std::int32_t>(above) >> 23);
  const float f = from_bits((above & 0x7fffffU) + root_of_half) - 1;
  const float ratio =
      polynomial(f, 1.00000098F, -0.500011138F, 0.333144945F, -0.249096836F, 0.20496539F, -0.186686395F, 0.118963308F);
  return ::fmaf(exponent, 0.693147181F, f * ratio);
}

/// The standard normal quantile of `p`, over `2p - 1`: a rational fit with a relative error of 1e-6 for any float.
TBE_HOST_DEVICE float normal_quantile_ratio(float p) {
  const float w = -portable_log(max(4 * p * (1 - p), 0x1p-124F));
  return exact_quotient(polynomial(w, 1.25331479F, 0.48749062F, 0.104624694F, 0.0151189769F, 0.00148847587F,
                                   6.31816327e-05F, 3.32939594e-07F),
                        polynomial(w, 1.0F, 0.127172937F, 0.0371158471F, 0.00336790336F, 0.000277148441F,
                                   4.39889173e-06F, 5.31850421e-09F));
}

/// A distribution in the form that kernels draw from. Every value lies between `low` and `high`.
struct Sampler {
  enum class Kind : std::int32_t { uniform, normal, invalid };

  Kind kind = Kind::uniform;
  float low = 0;
  float high = 1;
  float mean = 0;
  float scale = 0;        // The standard deviation, negated if the bounds have been mirrored about the mean.
  float below = 0;        // The probability of the values below the bounds.
  float centred = 0;      // Twice that, less 1, with the precision that bounds near the mean need.
  float within = 0;       // The probability of those within them.
  bool is_chosen = true;  // It is not just the default start of keys, which an owner may replace.

  TBE_HOST_DEVICE float operator()(std::uint32_t bits) const {
    return kind == Kind::uniform ? uniform(bits) : normal(bits);
  }

  TBE_HOST_DEVICE float uniform(std::uint32_t bits) const {
    // Two 24-bit factors multiply exactly in double, so it does not matter whether the compiler fuses the arithmetic.
    const double unit = static_cast<double>(static_cast<std::int32_t>(bits >> 8)) * 0x1p-24;
    return static_cast<float>(static_cast<double>(low) + unit * static_cast<double>(high - low));
  }

  TBE_HOST_DEVICE float normal(std::uint32_t bits) const {
    const float unit = static_cast<float>(static_cast<std::int32_t>(bits >> 8 | 1U)) * 0x1p-24F;
    const float deviations = ::fmaf(unit, 2 * within, centred) * normal_quantile_ratio(::fmaf(unit, within, below));
    return min(max(::fmaf(deviations, scale, mean), low), high);
  }
};

/// The normal distribution, given that a value lies between two bounds, which may be infinite.
TBE_DETAIL_OUT_OF_LINE inline Sampler normal_sampler(double mean, double stddev, double low, double high) {
  constexpr double largest = 0x1.fffffep127;
  constexpr double reach = 6;      // No draw goes further past the mean, or past the bound that is nearest to it.
  constexpr double farthest = 12;  // Beyond this a float cannot hold the probabilities.
  const bool is_near = low <= mean + farthest * stddev && high >= mean - farthest * stddev;
  if (!(stddev >= 0 && stddev <= largest && low <= high && is_near)) return {Sampler::Kind::invalid};
  const double likeliest = min(max(mean, low), high);
  low = max(low, likeliest - reach * stddev);
  high = min(high, likeliest + reach * stddev);
  if (!(low >= -largest && high <= largest)) return {Sampler::Kind::invalid};
  const auto narrow = [](double value) { return static_cast<float>(value); };
  // Over so short a stretch the density is flat.
  if (high - low <= stddev * 0x1p-24) return {Sampler::Kind::uniform, narrow(low), narrow(high)};
  // Floats are precise near 0 and not near 1, so the bounds are mirrored to the lower tail.
  const double scale = low + high > 2 * mean ? -stddev : stddev;
  const double from = ((scale < 0 ? high : low) - mean) / scale * std::sqrt(0.5);
  const double to = ((scale < 0 ? low : high) - mean) / scale * std::sqrt(0.5);
  const float below = narrow(std::erfc(-from) / 2);
  const float centred = narrow(std::erf(from));
  const float within = narrow((from > -1 ? std::erf(to) - std::erf(from) : std::erfc(-to) - std::erfc(-from)) / 2);
  return {Sampler::Kind::normal, narrow(low), narrow(high), narrow(mean), narrow(scale), below, centred, within};
}

}  // namespace detail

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
/// values, not numbers of deviations. They may be infinite, but must reach within 12 standard deviations of the mean.
struct TruncatedNormal {
  float mean = 0;    ///< The mean before truncation.
  float stddev = 1;  ///< The standard deviation before truncation.
  float low = -2;    ///< The lower bound.
  float high = 2;    ///< The upper bound.
};

/// What a Uniform, a Normal or a TruncatedNormal converts to. The call that is given it checks its parameters.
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

inline Distribution default_start() {
  Distribution start = Uniform{-0.05F, 0.05F};
  Access::contents(start).is_chosen = false;
  return start;
}

/// Checks a distribution's parameters, and that a table of this format holds all of its values.
TBE_DETAIL_OUT_OF_LINE inline Status check_distribution(const Distribution& values, RowFormat format) {
  const Sampler& sampler = Access::contents(values);
  if (sampler.kind == Sampler::Kind::invalid)
    return invalid(
        "a normal distribution needs finite values, a standard deviation that is not negative, and bounds that are in "
        "order and reach within 12 standard deviations of the mean");
  if (sampler.kind == Sampler::Kind::uniform && !(sampler.low <= sampler.high && is_finite(sampler.high - sampler.low)))
    return invalid("a uniform distribution needs finite bounds, with low at most high");
  const float largest = max(-sampler.low, sampler.high);
  const bool fits =
      format == RowFormat::fp16 ? is_finite(Half(largest)) : format == RowFormat::fp32 || is_finite(BFloat16(largest));
  return fits ? Status{} : invalid("the distribution has values that 16-bit weights cannot hold");
}

}  // namespace detail
TBE_NAMESPACE_END
