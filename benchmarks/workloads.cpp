#include "workloads.hpp"

#include <algorithm>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <map>
#include <numeric>
#include <random>
#include <stdexcept>

namespace bench {
namespace {

Workload alike(std::size_t tables, Feature feature, double zipf = 0, Lengths lengths = Lengths::fixed) {
  return {std::vector<Feature>(tables, feature), zipf, lengths};
}

/// 32 features, of which four have a batch 32 times as large as `feature` has.
Workload variable_batch(Feature feature) {
  Workload workload = alike(32, feature, 1.05);
  for (std::size_t large = 0; large < 4; ++large) workload.features[large].batch_size *= 32;
  return workload;
}

/// MLPerf's DLRM-DCNv2, with its tables capped.
Workload mlperf(std::int64_t most_rows, int batch_size) {
  const std::int64_t rows[] = {40000000, 39060,    17295,    7424,     20265,  3,     7122, 1543, 63,
                               40000000, 3067956,  405282,   10,       2209,   11938, 155,  4,    976,
                               14,       40000000, 40000000, 40000000, 590152, 12973, 108,  36};
  const int lengths[] = {3, 2, 1, 2, 6, 1, 1, 1, 1, 7, 3, 8, 1, 6, 9, 5, 1, 1, 1, 12, 100, 27, 10, 3, 1, 1};
  Workload workload{{}, 1.05};
  for (std::size_t t = 0; t < std::size(rows); ++t)
    workload.features.push_back({std::min(rows[t], most_rows), 128, batch_size, lengths[t]});
  return workload;
}

/// The shape for which NVIDIA's recsys-examples give times on an H100. A cache holds about three batches' rows.
Workload public_shape(std::int64_t rows) {
  Workload workload = alike(10, {rows, 128, 104857, 1, 1 << 17}, 1.05);
  workload.continuous = true;
  return workload;
}

/// Most of these are large enough to fill a GPU, which the others are not.
std::map<std::string, Workload> gpu_workloads() {
  constexpr int million = 1000000;
  const std::vector<Feature> widths{
      {million, 16, 16384, 20}, {300, 36, 16384, 1}, {200000, 256, 16384, 8}, {20000, 100, 16384, 3}};
  std::map<std::string, Workload> workloads{
      {"gpu-uniform", alike(32, {million, 128, 4096, 20})},
      {"gpu-skewed", alike(32, {million, 128, 4096, 20}, 1.15)},
      {"gpu-mlperf", mlperf(4 * million, 8192)},
      {"gpu-narrow", alike(26, {million, 16, 65536, 1}, 1.05)},
      {"gpu-onehot", alike(26, {million, 128, 16384, 1}, 1.05)},
      {"gpu-wide", alike(8, {million, 512, 4096, 16}, 1.05, Lengths::poisson)},
      {"gpu-d256", alike(16, {million, 256, 4096, 20})},
      {"gpu-vbe", variable_batch({million, 64, 512, 10})},
      {"gpu-long", alike(4, {2 * million, 128, 1024, 200}, 1.05, Lengths::poisson)},
      {"gpu-hot", alike(1, {3, 16, 10000, 100})},
      {"gpu-small", alike(8, {100000, 64, 32, 10})},
      {"gpu-host", alike(8, {million, 128, 4096, 20}, 1.05)},
      {"gpu-million", alike(1, {8 * million, 128, 65536, 16}, 1.05)},
      {"gpu-public", public_shape(1677721)},
      {"gpu-public-host", public_shape(26843545)},
      {"gpu-widths", {widths, 1.05, Lengths::poisson}}};
  for (auto& named : workloads) named.second.update_size = million;
  return workloads;
}

/// Draws rank k with probability proportional to k^-exponent. The ranks are shuffled over the rows.
class ZipfRows {
 public:
  ZipfRows(std::int64_t rows, double exponent, std::mt19937_64& engine)
      : cumulative_(static_cast<std::size_t>(rows)), row_of_rank_(cumulative_.size()) {
    double total = 0;
    for (std::size_t rank = 0; rank < cumulative_.size(); ++rank)
      cumulative_[rank] = total += std::pow(static_cast<double>(rank + 1), -exponent);
    std::iota(row_of_rank_.begin(), row_of_rank_.end(), 0);
    std::shuffle(row_of_rank_.begin(), row_of_rank_.end(), engine);
  }

  std::int64_t operator()(std::mt19937_64& engine) const {
    const double draw = std::uniform_real_distribution<double>(0, cumulative_.back())(engine);
    return row_of_rank_[static_cast<std::size_t>(std::lower_bound(cumulative_.begin(), cumulative_.end(), draw) -
                                                 cumulative_.begin())];
  }

 private:
  std::vector<double> cumulative_;
  std::vector<std::int64_t> row_of_rank_;
};

/// Inverts the distribution of a density that falls as x^-exponent from 1 to `rows`.
std::int64_t draw_continuous(std::int64_t rows, double exponent, std::mt19937_64& engine) {
  const double lowest = std::pow(static_cast<double>(rows), 1 - exponent);
  const double drawn = std::pow(std::uniform_real_distribution<double>(lowest, 1)(engine), 1 / (1 - exponent));
  return std::min(static_cast<std::int64_t>(drawn), rows - 1);
}

int draw_length(Lengths lengths, int mean, std::mt19937_64& engine) {
  if (lengths == Lengths::uniform) return std::uniform_int_distribution<int>(0, 2 * mean)(engine);
  return lengths == Lengths::poisson ? std::poisson_distribution<int>(mean)(engine) : mean;
}

Workload whole_workload(const std::string& name) {
  if (const auto large = gpu_workloads(); large.count(name) != 0) return large.at(name);
  if (name == "default") return alike(32, {100000, 128, 512, 20});
  if (name == "skewed") return alike(32, {100000, 128, 512, 20}, 1.15);
  if (name == "dlrm") return alike(8, {1000000, 64, 2048, 100});
  if (name == "mlperf") return mlperf(1000000, 2048);
  if (name == "narrow") return alike(26, {1000000, 16, 16384, 1}, 1.05);
  if (name == "vbe") return variable_batch({100000, 64, 128, 10});
  if (name == "widths") {
    Workload mixed{{}, 0, Lengths::uniform};
    for (const int dim : {4, 8, 12, 16, 24, 36, 64, 100, 128, 200, 256, 512})
      mixed.features.push_back({50000, dim, 512, 10});
    return mixed;
  }
  if (name == "tiny") return {std::vector<Feature>(8, {1000, 64, 1, 10}), 0, Lengths::fixed, 200};
  if (name == "tiny-vbe") return {{{100, 16, 8, 3}, {100, 32, 2, 3}}, 1.05, Lengths::poisson};

  std::size_t tables = 0;
  Feature feature{};
  char rest = 0;
  const int fields = std::sscanf(name.c_str(), "%7zux%10" SCNd64 "x%7dx%9dx%6d%c", &tables, &feature.rows, &feature.dim,
                                 &feature.batch_size, &feature.bag_length, &rest);
  const double bags = static_cast<double>(tables) * feature.batch_size;
  if (fields != 5 || bags < 1 || feature.rows < 1 || feature.bag_length < 0 || bags * (feature.bag_length + 1) > 1e8) {
    throw std::invalid_argument("'" + name +
                                "' is neither a workload's name nor TxExDxBxL with at most 100 million ids");
  }
  return alike(tables, feature, 0, Lengths::uniform);
}

Workload with_fewer_rows(Workload workload, const std::string& divisor_text) {
  int divisor = 0;
  char rest = 0;
  if (std::sscanf(divisor_text.c_str(), "%9d%c", &divisor, &rest) != 1 || divisor < 1)
    throw std::invalid_argument("a workload's rows are divided by a whole number, not by '" + divisor_text + "'");
  for (Feature& feature : workload.features) feature.rows = (feature.rows + divisor - 1) / divisor;
  return workload;
}

}  // namespace

std::vector<tbe::Table> Workload::tables(tbe::Placement placement) const {
  std::vector<tbe::Table> tables;
  for (const Feature& feature : features) {
    tbe::Table& table = tables.emplace_back("table " + std::to_string(tables.size()), feature.rows, feature.dim);
    table.placement = placement;
    if (placement == tbe::Placement::cached)
      table.cache_rows = feature.cache_rows != 0 ? std::min(feature.cache_rows, feature.rows) : (feature.rows + 9) / 10;
  }
  return tables;
}

bool Workload::variable() const {
  return std::any_of(features.begin(), features.end(),
                     [&](const Feature& feature) { return feature.batch_size != features[0].batch_size; });
}

Workload workload_named(const std::string& name) {
  const std::size_t slash = name.find('/');
  const Workload whole = whole_workload(name.substr(0, slash));
  return slash == std::string::npos ? whole : with_fewer_rows(whole, name.substr(slash + 1));
}

std::vector<HostBatch> make_batches(const Workload& workload) {
  std::mt19937_64 engine(1);
  std::vector<HostBatch> batches(batch_count, {{}, {0}});
  for (const Feature& feature : workload.features) {
    const ZipfRows skewed(workload.zipf > 0 && !workload.continuous ? feature.rows : 0, workload.zipf, engine);
    std::uniform_int_distribution<std::int64_t> uniform(0, feature.rows - 1);
    const auto draw = [&] {
      if (workload.continuous) return draw_continuous(feature.rows, workload.zipf, engine);
      return workload.zipf > 0 ? skewed(engine) : uniform(engine);
    };
    for (HostBatch& batch : batches) {
      for (int sample = 0; sample < feature.batch_size; ++sample) {
        for (int left = draw_length(workload.lengths, feature.bag_length, engine); left > 0; --left) {
          batch.indices.push_back(draw());
        }
        batch.offsets.push_back(static_cast<std::int64_t>(batch.indices.size()));
      }
    }
  }
  return batches;
}

std::size_t Workload::output_size() const {
  std::size_t size = 0;
  for (const Feature& feature : features)
    size += static_cast<std::size_t>(feature.batch_size) * static_cast<std::size_t>(feature.dim);
  return size;
}

std::size_t most_ids(const std::vector<HostBatch>& batches) {
  std::size_t ids = 0;
  for (const HostBatch& batch : batches) ids = std::max(ids, batch.indices.size());
  return ids;
}

std::size_t largest_sequence(const Workload& workload, const std::vector<HostBatch>& batches) {
  return most_ids(batches) * static_cast<std::size_t>(workload.features[0].dim);
}

HostUpdate make_update(const Workload& workload, std::size_t size, std::uint64_t seed) {
  std::mt19937_64 engine(seed);
  HostUpdate update;
  for (std::size_t entry = 0; entry < size; ++entry) {
    const std::size_t table = engine() % workload.features.size();
    update.tables.push_back(static_cast<std::int32_t>(table));
    update.rows.push_back(
        static_cast<std::int64_t>(engine() % static_cast<std::uint64_t>(workload.features[table].rows)));
  }
  return update;
}

}  // namespace bench
