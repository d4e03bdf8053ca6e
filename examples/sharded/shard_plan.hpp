// Which rank holds which rows, and what the ranks then send each other. It knows no transport.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <tbe/core/layout.hpp>
#include <vector>

namespace example {

enum class Sharding {
  table,  ///< Each table is whole, on one rank.
  row,    ///< Each rank has a block of every table's rows.
};

/// Throws unless `name` is "table" or "row".
Sharding sharding_named(const std::string& name);

struct PlanRequest {
  Sharding sharding = Sharding::table;
  int ranks = 1;
  /// For each feature, the ids that a sample is expected to have.
  std::vector<double> lookups = {};
  /// What a rank has room for.
  std::optional<std::int64_t> memory_bytes = {};
  /// Table and optimizer state together. The defaults are those of fp32 under row-wise Adagrad.
  int bytes_per_weight = 4;
  int bytes_per_row = 4;
};

struct Load {
  std::int64_t bytes = 0;
  /// The weights that a sample is expected to read.
  double work = 0;
};

struct Shard {
  /// Its tables keep the id and first row that they have in the model, and so its random numbers.
  tbe::Layout layout;
  /// Which of the model's features it serves, in the order of `layout`.
  std::vector<std::int32_t> features;
  Load load;
};

/// The elements that one rank sends to, and receives from, each rank.
struct Counts {
  std::vector<std::int64_t> sent;
  std::vector<std::int64_t> received;
};

/// The bytes that cross between ranks for one sample, with int32 ids and fp32 rows.
struct Traffic {
  double ids = 0;     ///< With their lengths.
  double pooled = 0;  ///< The gradient takes as many again.
};

/// The same on every rank, since it depends on its arguments alone.
class ShardPlan {
 public:
  /// Throws, with the figures, if the model does not fit.
  ShardPlan(const tbe::Layout& model, PlanRequest request);

  const tbe::Layout& model() const { return model_; }
  Sharding sharding() const { return request_.sharding; }
  int ranks() const { return request_.ranks; }
  const Shard& shard(int rank) const { return tbe::Span(shards_)[rank]; }

  /// `samples` has every rank's batch size. The counts of ids follow from the lengths.
  Counts length_counts(int rank, const std::vector<std::int32_t>& samples) const;
  /// A gradient goes the other way.
  Counts pooled_counts(int rank, const std::vector<std::int32_t>& samples) const;

  Traffic traffic() const;

 private:
  Load load_of(int table, std::int64_t rows) const;
  Shard shard_of(std::vector<tbe::Table> parts) const;
  std::vector<Shard> split_rows() const;
  std::vector<Shard> place_tables() const;

  tbe::Layout model_;
  PlanRequest request_;
  std::vector<Shard> shards_;
};

/// As in "19.22 GiB".
std::string describe_bytes(double bytes);

}  // namespace example
