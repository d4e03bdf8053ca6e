#include "sharded/shard_plan.hpp"

#include <algorithm>
#include <cmath>
#include <cstdio>
#include <iterator>
#include <numeric>
#include <stdexcept>
#include <tbe/error.hpp>
#include <tbe/routing/views.hpp>
#include <utility>

namespace example {
namespace {

Load operator+(Load a, Load b) { return {a.bytes + b.bytes, a.work + b.work}; }

[[noreturn]] void refuse(const PlanRequest& request, const std::string& what, Load needed, Load total) {
  const auto size = [](std::int64_t bytes) { return describe_bytes(static_cast<double>(bytes)); };
  throw std::runtime_error("the model does not fit: " + what + " needs " + size(needed.bytes) + ", but a rank has " +
                           size(*request.memory_bytes) + "; all tables need " + size(total.bytes) + ", and " +
                           std::to_string(request.ranks) + " ranks have " +
                           size(*request.memory_bytes * request.ranks));
}

/// Gives each table, heaviest first, to the rank with room that has least of what the table needs most.
/// `work_weight` is what a unit of work counts for, in bytes.
std::vector<int> assign(const std::vector<Load>& tables, const PlanRequest& request, double work_weight) {
  const auto overlap = [&](Load a, Load b) {
    return static_cast<double>(a.bytes) * static_cast<double>(b.bytes) + a.work * b.work * work_weight * work_weight;
  };
  std::vector<std::size_t> order(tables.size());
  std::iota(order.begin(), order.end(), 0);
  std::stable_sort(order.begin(), order.end(), [&](std::size_t a, std::size_t b) {
    return overlap(tables[a], tables[a]) > overlap(tables[b], tables[b]);
  });
  std::vector<Load> ranks(static_cast<std::size_t>(request.ranks));
  std::vector<int> owners(tables.size());
  for (const std::size_t table : order) {
    const auto cost = [&](Load rank) {
      const std::int64_t excess = rank.bytes + tables[table].bytes - request.memory_bytes.value_or(INT64_MAX);
      return std::pair(std::max<std::int64_t>(excess, 0), overlap(rank, tables[table]));
    };
    const auto best = std::min_element(ranks.begin(), ranks.end(), [&](Load a, Load b) { return cost(a) < cost(b); });
    *best = *best + tables[table];
    owners[table] = static_cast<int>(best - ranks.begin());
  }
  return owners;
}

const Shard& fullest(const std::vector<Shard>& shards) {
  return *std::max_element(shards.begin(), shards.end(),
                           [](const Shard& a, const Shard& b) { return a.load.bytes < b.load.bytes; });
}

/// A hash gives some rank more than its share of the keys, but hardly ever by six standard deviations.
std::int64_t capacity_of_share(std::int64_t capacity, int ranks) {
  const double share = static_cast<double>(capacity) / ranks;
  return std::min(capacity, static_cast<std::int64_t>(std::ceil(share + 6 * std::sqrt(share))));
}

}  // namespace

Sharding sharding_named(const std::string& name) {
  if (name == "table") return Sharding::table;
  if (name == "row") return Sharding::row;
  throw std::runtime_error("--sharding takes table or row, not '" + name + "'");
}

ShardPlan::ShardPlan(const tbe::Layout& model, PlanRequest request) : model_(model), request_(std::move(request)) {
  tbe::check(model.status());
  if (ranks() < 1) throw std::invalid_argument("a plan needs at least one rank");
  if (request_.lookups.size() != static_cast<std::size_t>(model.feature_count()))
    throw std::invalid_argument("a plan needs the expected lookups of each feature");
  for (int table = 0; table < model.table_count(); ++table) {
    if (model.features_of(table).empty()) throw std::invalid_argument("no feature reads " + model.table(table).name);
  }
  shards_ = sharding() == Sharding::row ? split_rows() : place_tables();

  const Shard& worst = fullest(shards_);
  if (worst.load.bytes <= request_.memory_bytes.value_or(INT64_MAX)) return;
  Load total;
  for (const Shard& each : shards_) total = total + each.load;
  const bool one_table = sharding() == Sharding::table && worst.layout.table_count() == 1;
  refuse(request_, one_table ? "table " + worst.layout.table(0).name + ", unless split by rows," : "the fullest rank",
         worst.load, total);
}

/// Takes a table's lookups to be spread evenly over its rows.
Load ShardPlan::load_of(int table, std::int64_t rows) const {
  const tbe::Table& whole = model_.table(table);
  double lookups = 0;
  for (const int feature : model_.features_of(table)) lookups += tbe::Span(request_.lookups)[feature];
  return {rows * (std::int64_t{whole.dim} * request_.bytes_per_weight + request_.bytes_per_row),
          rows == 0 ? 0 : lookups * whole.dim * static_cast<double>(rows) / static_cast<double>(whole.rows)};
}

/// Each part's `id` is its table's place in the model.
Shard ShardPlan::shard_of(std::vector<tbe::Table> parts) const {
  Shard shard;
  std::vector<int> part_of_table(model_.tables().size(), -1);
  int part_count = 0;
  for (tbe::Table& part : parts) {
    const int table = static_cast<int>(part.id);
    tbe::Span{part_of_table}[table] = part_count++;
    shard.load = shard.load + load_of(table, part.rows);
    if (model_.table(table).id != -1) part.id = model_.table(table).id;
  }
  std::vector<int> feature_parts;
  for (int feature = 0; feature < model_.feature_count(); ++feature) {
    const int part = tbe::Span{part_of_table}[model_.table_of(feature)];
    if (part == -1) continue;
    shard.features.push_back(feature);
    feature_parts.push_back(part);
  }
  shard.layout = tbe::Layout(std::move(parts), std::move(feature_parts));
  return shard;
}

std::vector<Shard> ShardPlan::split_rows() const {
  const tbe::RowBlocks blocks{ranks()};
  std::vector<Shard> shards;
  for (int rank = 0; rank < ranks(); ++rank) {
    std::vector<tbe::Table> parts = model_.tables();
    for (int table = 0; table < model_.table_count(); ++table) {
      tbe::Table& part = tbe::Span{parts}[table];
      const std::int64_t first = blocks.first_row(model_, table, rank);
      part.id = table;
      if (part.keys) {
        part.rows = capacity_of_share(part.rows, ranks());
        part.keys->rank = rank;
        part.keys->ranks = ranks();
        continue;
      }
      part.first_row += first;
      part.rows = blocks.first_row(model_, table, rank + 1) - first;
      part.padding_row -= first;
      if (part.padding_row < 0 || part.padding_row >= part.rows) part.padding_row = tbe::no_row;
    }
    shards.push_back(shard_of(std::move(parts)));
  }
  return shards;
}

std::vector<Shard> ShardPlan::place_tables() const {
  std::vector<Load> loads;
  loads.reserve(model_.tables().size());
  for (int table = 0; table < model_.table_count(); ++table) loads.push_back(load_of(table, model_.table(table).rows));
  const auto place = [&](double work_weight) {
    std::vector<std::vector<tbe::Table>> parts(static_cast<std::size_t>(ranks()));
    int table = 0;
    for (const int owner : assign(loads, request_, work_weight)) {
      tbe::Span{parts}[owner].emplace_back(model_.table(table)).id = table;
      ++table;
    }
    std::vector<Shard> shards;
    std::transform(parts.begin(), parts.end(), std::back_inserter(shards), [&](auto& own) { return shard_of(own); });
    return shards;
  };
  // All the work counts as much as all the memory; but if that leaves no room, memory alone decides.
  const Load total = std::accumulate(loads.begin(), loads.end(), Load{}, operator+);
  std::vector<Shard> balanced = place(total.work > 0 ? static_cast<double>(total.bytes) / total.work : 0);
  if (fullest(balanced).load.bytes <= request_.memory_bytes.value_or(INT64_MAX)) return balanced;
  return place(0);
}

Counts ShardPlan::length_counts(int rank, const std::vector<std::int32_t>& samples) const {
  Counts counts;
  for (int other = 0; other < ranks(); ++other) {
    counts.sent.push_back(std::int64_t{tbe::Span(samples)[rank]} * shard(other).layout.feature_count());
    counts.received.push_back(std::int64_t{tbe::Span(samples)[other]} * shard(rank).layout.feature_count());
  }
  return counts;
}

Counts ShardPlan::pooled_counts(int rank, const std::vector<std::int32_t>& samples) const {
  Counts counts;
  for (int other = 0; other < ranks(); ++other) {
    counts.sent.push_back(tbe::Span(samples)[other] * shard(rank).layout.total_dim());
    counts.received.push_back(tbe::Span(samples)[rank] * shard(other).layout.total_dim());
  }
  return counts;
}

Traffic ShardPlan::traffic() const {
  double integers = std::accumulate(request_.lookups.begin(), request_.lookups.end(), 0.0);
  double floats = 0;
  for (const Shard& each : shards_) {
    integers += each.layout.feature_count();
    floats += static_cast<double>(each.layout.total_dim());
  }
  // What a rank sends to itself does not cross.
  const double crossing = 1 - 1.0 / ranks();
  return {integers * sizeof(std::int32_t) * crossing, floats * sizeof(float) * crossing};
}

std::string describe_bytes(double bytes) {
  const char* unit = "B";
  for (const char* larger : {"KiB", "MiB", "GiB", "TiB"}) {
    if (bytes < 1024) break;
    bytes /= 1024;
    unit = larger;
  }
  char text[32];
  std::snprintf(text, sizeof text, "%.2f %s", bytes, unit);
  return text;
}

}  // namespace example
