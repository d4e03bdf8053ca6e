// Each optimizer's settings for the click model, on any device. The gradient is that of a batch's sum of losses.
#pragma once

#include <optional>
#include <tbe/tbe.hpp>
#include <vector>

#include "criteo/click_log.hpp"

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

/// Adagrad for the factors and FTRL for the weights, in one owner.
using FtrlAndAdagrad = tbe::PerTable<tbe::RowwiseAdagrad, tbe::Ftrl>;

template <>
inline FtrlAndAdagrad make_optimizer<FtrlAndAdagrad>(std::optional<float> lr) {
  const auto adagrad = make_optimizer<tbe::RowwiseAdagrad>(lr);
  tbe::Ftrl ftrl;
  ftrl.lr = 1.5F * adagrad.lr;
  ftrl.l1 = 0.1F;
  std::vector<FtrlAndAdagrad::Entry> by_table(click_columns, adagrad);
  by_table.resize(2 * click_columns, ftrl);
  return by_table;
}

}  // namespace example
