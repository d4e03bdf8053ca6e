// Global decay: what a row owes for the steps in which it has not occurred.
//
// A table has a clock, and a row keeps the time of its last step as its mark. The clock counts steps while the rate is
// the first at which the table decayed, and otherwise runs faster or slower, so a new rate changes only later steps.
#pragma once

#include <cmath>

#include "../../detail/base/integers.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The logarithm of what a step leaves that takes `share` of a row. `1 - share` would lose a small share to rounding,
/// and the bound keeps 0 steps of a total decay from giving NaN.
TBE_HOST_DEVICE float log_kept(float share) { return share < 1 ? ::log1pf(-share) : -200; }

/// An optimizer's settings of global decay.
struct DecayRule {
  std::int32_t slot = -1;  // The state slot of the marks, or -1 without any decay.
  float weight_decay = 0;
  float lower_bound = 0;
  std::int64_t start_iter = 0;

  TBE_HOST_DEVICE bool exists() const { return slot >= 0 && weight_decay > 0; }
};

/// One table's decay at one moment.
struct OwedDecay {
  float now = 0;
  float unit = 0;
  float lower_bound = 0;

  /// The share of a stored row that is left. A row that has never stepped has the mark 0, and owes nothing.
  TBE_HOST_DEVICE float share(float mark) const {
    return mark == 0 || mark >= now ? 1 : max(::expf((now - mark) * unit), lower_bound);
  }
};

TBE_DETAIL_NAMESPACE_END
