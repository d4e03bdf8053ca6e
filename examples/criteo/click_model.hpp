// The maths of a factorisation machine, apart from its tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/core/layout.hpp>
#include <vector>

#include "criteo/click_log.hpp"
#include "criteo/sample_loss.hpp"

namespace example {

/// The input of a lookup, in host memory: see tbe::Batch.
struct Bags {
  std::vector<std::int32_t> indices;
  std::vector<std::int32_t> offsets;
};

/// logit = bias + the sum of the columns' weights + the dot products of all pairs of the columns' factors.
///
/// Each column has two tables, so one lookup gives a sample's 39 factors and then its 39 weights.
class ClickModel {
 public:
  /// The bias is fixed at the log odds of a click in `training`.
  ClickModel(int dim, Impressions training);

  tbe::Layout layout() const;
  const FactorisationMachine& machine() const { return machine_; }

  static void fill_bags(Impressions batch, Bags& bags);

  /// The sum of the batch's log losses, given its pooled rows. Sets `gradient` to that of the sum by `pooled`.
  double loss_and_gradient(Impressions batch, const std::vector<float>& pooled, std::vector<float>& gradient) const;

  /// The mean log loss of the bias alone, which is the figure to beat.
  double constant_loss(Impressions samples) const;

 private:
  FactorisationMachine machine_;
};

}  // namespace example
