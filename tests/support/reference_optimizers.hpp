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
};

std::vector<ReferenceSlot> reference_slots(const Spec& spec);
void reference_step(const Spec& spec, const ReferenceRow& row);

}  // namespace test
