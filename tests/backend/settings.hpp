// From the suite's settings to each optimizer's own.
#pragma once

#include <tbe/tbe.hpp>
#include <type_traits>

#include "../../examples/extension.hpp"
#include "../support/input.hpp"

namespace test {

inline tbe::Sgd configured(tbe::Sgd /*type*/, const Settings& s) { return {s.lr}; }

inline tbe::RowwiseAdagrad configured(tbe::RowwiseAdagrad /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.weight_decay, s.decoupled ? tbe::Decay::decoupled : tbe::Decay::l2, s.max_norm};
}

inline tbe::Adagrad configured(tbe::Adagrad /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.initial_accumulator};
}

/// The Adam and LAMB families.
template <class Optimizer, class = decltype(Optimizer::beta1)>
Optimizer configured(Optimizer optimizer, const Settings& s) {
  optimizer.lr = s.lr;
  optimizer.beta1 = s.beta1;
  optimizer.beta2 = s.beta2;
  optimizer.eps = s.eps;
  optimizer.weight_decay = s.weight_decay;
  if constexpr (std::is_same_v<Optimizer, tbe::Adam>) optimizer.rowwise_bias_correction = s.rowwise_bias_correction;
  return optimizer;
}

inline tbe::LarsSgd configured(tbe::LarsSgd /*type*/, const Settings& s) {
  return {s.lr, s.momentum, s.eta, s.weight_decay};
}

inline tbe::RowwiseRmspropAr configured(tbe::RowwiseRmspropAr /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.ema_beta, s.ar_alpha, s.min_shrinkage};
}

inline tbe::Ftrl configured(tbe::Ftrl /*type*/, const Settings& s) { return {s.lr, s.beta, s.l1, s.l2}; }

inline example::CowClip configured(example::CowClip /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.norm_share, s.lower_bound};
}

}  // namespace test
