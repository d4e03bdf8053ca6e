// The optimizers' rules in double precision, one row at a time.
#pragma once

#include <array>
#include <vector>

#include "input.hpp"

namespace test {

struct ReferenceSlot {
  bool per_weight;
  double initial;
};

/// The time of a table under global decay. A step takes 1 at the first rate that decays, and as much as it decays at
/// any.
struct DecayTime {
  double unit = 0;  // The logarithm of what 1 leaves of a row.
  double lag = 0;   // Behind the count of steps.

  void pass_step(const Settings& settings, double lr);
};

struct ReferenceRow {
  double* w;
  std::vector<double> g;
  std::array<double*, 4> state;
  double step;
  double lr;
  double max_counter = 1;
  DecayTime before{};  // This step, and after it.
  DecayTime after{};
};

std::vector<ReferenceSlot> reference_slots(const Spec& spec);
void reference_step(const Spec& spec, const ReferenceRow& row);

/// What global decay has left of a row with this mark, when `step` starts.
double reference_share_left(const Settings& settings, double mark, double step, const DecayTime& time);

}  // namespace test
