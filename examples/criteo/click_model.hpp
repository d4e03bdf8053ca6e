// The maths of a factorisation machine, apart from its tables.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/core/distribution.hpp>
#include <tbe/core/layout.hpp>
#include <vector>

#include "criteo/click_log.hpp"
#include "criteo/sample_loss.hpp"

namespace example {

inline constexpr tbe::Uniform initial_values{-0.01F, 0.01F};

/// The input of a lookup, in host memory: see tbe::Batch.
struct Bags {
  std::vector<std::int64_t> indices;
  std::vector<std::int32_t> offsets;
};

/// Keyed tables for the categories, in place of rows that they are hashed to.
struct KeySettings {
  bool used = false;
  /// The most keys of each column.
  std::int64_t capacity = category_rows;
  int admit_after = 1;
};

/// logit = bias + the sum of the columns' weights + the dot products of all pairs of the columns' factors.
///
/// Each column has two tables, so one lookup gives a sample's 39 factors and then its 39 weights.
class ClickModel {
 public:
  /// The bias is fixed at the log odds of a click in `training`.
  ClickModel(int dim, Impressions training, const KeySettings& keys = {});

  tbe::Layout layout() const;
  const FactorisationMachine& machine() const { return machine_; }

  bool keyed() const { return keys_.used; }

  void fill_bags(Impressions batch, Bags& bags) const;

  /// The sum of the batch's log losses, given its pooled rows. Sets `gradient` to that of the sum by `pooled`.
  double loss_and_gradient(Impressions batch, const std::vector<float>& pooled, std::vector<float>& gradient) const;

  /// The mean log loss of the bias alone, which is the figure to beat.
  double constant_loss(Impressions samples) const;

 private:
  FactorisationMachine machine_;
  KeySettings keys_;
};

}  // namespace example
