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

struct ReferenceRow {
  double* w;
  std::vector<double> g;
  std::array<double*, 4> state;
  double step;
  double lr;
  double max_counter = 1;
};

std::vector<ReferenceSlot> reference_slots(const Spec& spec);
void reference_step(const Spec& spec, const ReferenceRow& row);

/// What global decay has left of a row, last stepped in `last_step`, when `step` starts at this rate.
double reference_share_left(const Settings& settings, double last_step, double step, double lr);

}  // namespace test
