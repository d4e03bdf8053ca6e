// The distributions of initial values.
#pragma once

#include <cmath>
#include <type_traits>

#include "../detail/access.hpp"
#include "../detail/sampler.hpp"
#include "config.hpp"
#include "float16.hpp"
#include "span.hpp"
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

/// Checks a distribution's parameters, and that `Element`, the stored type of a table, holds all of its values.
template <class Element>
Status check_distribution(const Distribution& values) {
  const Sampler& sampler = Access::contents(values);
  if (sampler.kind == Sampler::Kind::invalid) {
    return invalid(
        "a normal distribution needs finite values, a standard deviation that is not negative, and bounds that are in "
        "order and reach within 12 standard deviations of the mean");
  }
  if (sampler.kind == Sampler::Kind::uniform &&
      (!(sampler.low <= sampler.high) || !is_finite(sampler.high - sampler.low)))
    return invalid("a uniform distribution needs finite bounds, with low at most high");
  const bool fits = is_finite(static_cast<Element>(sampler.low)) && is_finite(static_cast<Element>(sampler.high));
  return fits ? Status{} : invalid("the distribution has values that 16-bit weights cannot hold");
}

template <class Element>
Status check_distribution(const Distribution& values, int table) {
  return check_distribution<Element>(values).in_table(table);
}

/// Checks a list that has a distribution for each table.
template <class Element>
Status check_distributions(Span<const Distribution> values, int tables) {
  if (size_of(values) != tables) {
    return invalid("the layout has {} tables, but the list has {} distributions", tables, values.size())
        .in_table(size_of(values) < tables ? static_cast<int>(values.size()) : -1);
  }
  for (int table = 0; table < tables; ++table) TBE_DETAIL_TRY(check_distribution<Element>(values[table], table));
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
