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

inline tbe::CounterAdagrad configured(tbe::CounterAdagrad optimizer, const Settings& s) {
  optimizer.lr = s.lr;
  optimizer.eps = s.eps;
  optimizer.weight_decay = s.weight_decay;
  if (s.decoupled) optimizer.decay = tbe::CounterDecay::decoupled;
  if (s.adagradw) optimizer.decay = tbe::CounterDecay::adagradw;
  optimizer.counter_halflife = s.counter_halflife;
  optimizer.adjustment_iter = s.first_step;
  optimizer.learning_rate_mode = static_cast<tbe::CounterRate>(s.rate_mode + 1);
  optimizer.adjustment_ub = s.adjustment_ub;
  optimizer.tail_id_threshold = s.tail_id_threshold;
  optimizer.threshold_is_ratio = s.threshold_is_ratio;
  optimizer.max_counter_update_freq = s.max_counter_update_freq;
  return optimizer;
}

inline tbe::CowClipAdagrad configured(tbe::CowClipAdagrad /*type*/, const Settings& s) {
  const tbe::Decay decay = s.decoupled ? tbe::Decay::decoupled : tbe::Decay::l2;
  return {s.lr, s.eps, s.weight_decay, decay, s.norm_share, s.lower_bound, s.counter_halflife};
}

inline tbe::GlobalDecayAdagrad configured(tbe::GlobalDecayAdagrad optimizer, const Settings& s) {
  optimizer.lr = s.lr;
  optimizer.eps = s.eps;
  optimizer.weight_decay = s.weight_decay;
  optimizer.start_iter = s.first_step;
  optimizer.lower_bound = s.lower_bound;
  return optimizer;
}

inline example::CowClip configured(example::CowClip /*type*/, const Settings& s) {
  return {s.lr, s.eps, s.norm_share, s.lower_bound};
}

}  // namespace test
