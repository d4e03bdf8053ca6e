// Global decay: what a row owes for the steps in which it has not occurred.
//
// A table has a clock, and a row keeps the time of its last step as its mark. The clock counts steps while the rate is
// the first at which the table decayed, and otherwise runs faster or slower, so a new rate changes only later steps.
#pragma once

#include <cfloat>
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

struct DecayClock {
  double unit = 0;  // The `log_kept` of one unit of time, or 0 before any decay. It is a float.
  double pace = 1;  // Units for each step. So is this.
  double origin = 0;
  DecayRule rule{};

  /// The clock that shows the same time after `steps`, and goes on at the rate `lr`.
  TBE_HOST_DEVICE DecayClock at_rate(std::int64_t steps, float lr) const {
    constexpr float negligible = -1e-18F;  // As a unit, it could make the time overflow.
    const float kept = log_kept(lr * rule.weight_decay);
    DecayClock clock = *this;
    if (unit == 0 && kept < negligible) clock.unit = kept;
    clock.pace = kept < negligible ? kept / static_cast<float>(clock.unit) : 0;
    clock.origin += static_cast<double>(steps) * (pace - clock.pace);
    return clock;
  }

  /// It is never the mark of a row that has not stepped.
  TBE_HOST_DEVICE float time_after(std::int64_t steps) const {
    return max(static_cast<float>(origin + static_cast<double>(steps) * pace), FLT_MIN);
  }

  TBE_HOST_DEVICE bool acts_in(std::int64_t step_number) const {
    return rule.exists() && step_number >= rule.start_iter;
  }

  TBE_HOST_DEVICE OwedDecay owed_after(std::int64_t steps) const {
    return acts_in(steps + 1) ? OwedDecay{time_after(steps), static_cast<float>(unit), rule.lower_bound} : OwedDecay{};
  }
};

TBE_DETAIL_NAMESPACE_END
