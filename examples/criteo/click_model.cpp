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

}  // namespace

ClickModel::ClickModel(int dim, Impressions training) : machine_{static_cast<std::size_t>(dim), log_odds(training)} {}

tbe::Layout ClickModel::layout() const {
  std::vector<tbe::Table> tables;
  const auto add_tables = [&](const std::string& name, std::size_t dim) {
    for (std::size_t column = 0; column < click_columns; ++column) {
      tables.emplace_back(name + std::to_string(column), column < count_columns ? count_rows : category_rows, dim);
    }
  };
  add_tables("factors_", machine_.dim);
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
  gradient.resize(pooled.size());
  std::vector<float> sum(machine_.dim);
  double loss = 0;
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    const std::size_t start = sample * machine_.width();
    loss +=
        machine_.loss_and_gradient(batch[sample].clicked, {&pooled[start], &gradient[start], sum.data()}, OneLane{});
  }
  return loss;
}

double ClickModel::constant_loss(Impressions samples) const {
  double loss = 0;
  for (const Impression& sample : samples) loss += log_loss(machine_.bias, sample.clicked);
  return loss / static_cast<double>(samples.size());
}

}  // namespace example
