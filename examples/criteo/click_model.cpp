#include "criteo/click_model.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <string>

namespace example {
namespace {

/// Counts one more of each outcome, so that a log without clicks has finite odds.
float log_odds(Impressions samples) {
  double clicks = 0;
  for (const Impression& sample : samples) clicks += sample.clicked ? 1 : 0;
  return static_cast<float>(std::log((clicks + 1) / (static_cast<double>(samples.size()) - clicks + 1)));
}

double log_loss(double logit, bool clicked) {
  const double against = clicked ? -logit : logit;
  return std::max(against, 0.0) + std::log1p(std::exp(-std::abs(against)));
}

}  // namespace

ClickModel::ClickModel(int dim, Impressions training)
    : dim_(static_cast<std::size_t>(dim)), bias_(log_odds(training)) {}

tbe::Layout ClickModel::layout() const {
  std::vector<tbe::Table> tables;
  const auto add_tables = [&](const std::string& name, std::size_t dim) {
    for (std::size_t column = 0; column < click_columns; ++column) {
      tables.emplace_back(name + std::to_string(column), column < count_columns ? count_rows : category_rows, dim);
    }
  };
  add_tables("factors_", dim_);
  add_tables("weights_", 1);
  return tbe::Layout(tables);
}

void ClickModel::fill_bags(Impressions batch, Bags& bags) {
  // Feature by feature, with one id in each bag. The weights are looked up by the same ids as the factors.
  const std::size_t ids = click_columns * batch.size();
  bags.indices.resize(2 * ids);
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    for (std::size_t column = 0; column < click_columns; ++column) {
      bags.indices[column * batch.size() + sample] = batch[sample].rows[column];
    }
  }
  std::copy_n(bags.indices.data(), ids, bags.indices.data() + ids);
  bags.offsets.resize(2 * ids + 1);
  std::iota(bags.offsets.begin(), bags.offsets.end(), 0);
}

double ClickModel::loss_and_gradient(Impressions batch, const std::vector<float>& pooled,
                                     std::vector<float>& gradient) const {
  const std::size_t first_weight = click_columns * dim_;
  const std::size_t width = first_weight + click_columns;
  gradient.resize(pooled.size());
  std::vector<float> sum(dim_);
  double loss = 0;
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    const float* const values = &pooled[sample * width];
    float* const slopes = &gradient[sample * width];

    // Each factor meets the sum of those before it, which covers every pair once.
    float logit = std::accumulate(values + first_weight, values + width, bias_);
    std::fill(sum.begin(), sum.end(), 0.0F);
    for (std::size_t factor = 0; factor < first_weight; factor += dim_) {
      logit += std::inner_product(sum.begin(), sum.end(), values + factor, 0.0F);
      for (std::size_t d = 0; d < dim_; ++d) sum[d] += values[factor + d];
    }
    loss += log_loss(logit, batch[sample].clicked);

    const float error = 1 / (1 + std::exp(-logit)) - (batch[sample].clicked ? 1.0F : 0.0F);
    for (std::size_t factor = 0; factor < first_weight; factor += dim_) {
      for (std::size_t d = 0; d < dim_; ++d) slopes[factor + d] = error * (sum[d] - values[factor + d]);
    }
    std::fill(slopes + first_weight, slopes + width, error);
  }
  return loss;
}

double ClickModel::constant_loss(Impressions samples) const {
  double loss = 0;
  for (const Impression& sample : samples) loss += log_loss(bias_, sample.clicked);
  return loss / static_cast<double>(samples.size());
}

}  // namespace example
