// Each optimizer's settings for the click model, on any device. The gradient is that of a batch's sum of losses.
#pragma once

#include <optional>
#include <tbe/tbe.hpp>

namespace example {

inline void set_defaults(tbe::RowwiseAdagrad& adagrad) {
  adagrad.lr = 0.05F;
  // With the usual tiny eps, a value seen once would take a full step, however little it had to do with the click.
  adagrad.eps = 1.0F;
}

inline void set_defaults(tbe::Adam& adam) {
  adam.lr = 0.003F;
  adam.eps = 0.1F;  // Large for the same reason.
}

inline void set_defaults(tbe::Sgd& sgd) { sgd.lr = 0.003F; }

template <class Optimizer>
Optimizer make_optimizer(std::optional<float> lr) {
  Optimizer optimizer;
  set_defaults(optimizer);
  optimizer.lr = lr.value_or(optimizer.lr);
  return optimizer;
}

}  // namespace example
