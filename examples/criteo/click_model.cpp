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

ClickModel::ClickModel(int dim, Impressions training, const KeySettings& keys)
    : machine_{static_cast<std::size_t>(dim), log_odds(training)}, keys_(keys) {}

tbe::Layout ClickModel::layout() const {
  std::vector<tbe::Table> tables;
  const auto add_tables = [&](const std::string& name, std::size_t dim, tbe::Uniform first_values) {
    for (std::size_t column = 0; column < click_columns; ++column) {
      tbe::Table& table = tables.emplace_back(name + std::to_string(column), count_rows, dim);
      if (column < count_columns) continue;
      table.rows = keyed() ? keys_.capacity : category_rows;
      if (!keyed()) continue;
      table.keys = tbe::Keys{};
      table.keys->initial = first_values;
      table.keys->admit_after = keys_.admit_after;
    }
  };
  // Most keys are seen once or twice, so a new one should say little about the click until it is trained.
  add_tables("factors_", machine_.dim, {-0.003F, 0.003F});
  add_tables("weights_", 1, {0, 0});
  return tbe::Layout(tables);
}

void ClickModel::fill_bags(Impressions batch, Bags& bags) const {
  // Feature by feature, with one id in each bag. The weights are looked up by the same ids as the factors.
  const std::size_t ids = click_columns * batch.size();
  bags.indices.resize(2 * ids);
  for (std::size_t sample = 0; sample < batch.size(); ++sample) {
    for (std::size_t column = 0; column < click_columns; ++column) {
      bags.indices[column * batch.size() + sample] = batch[sample].id(column, keyed());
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
