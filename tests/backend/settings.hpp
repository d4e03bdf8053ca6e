// From the suite's settings to each optimizer's own.
#pragma once

#include <tbe/tbe.hpp>

#include "../support/input.hpp"

namespace test {

inline tbe::Sgd configured(tbe::Sgd /*type*/, const Settings& s) { return {s.lr}; }

inline tbe::RowwiseAdagrad configured(tbe::RowwiseAdagrad /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.weight_decay, s.decoupled ? tbe::Decay::decoupled : tbe::Decay::l2, s.max_norm};
}

}  // namespace test
