// The workloads: layouts, and seeded batches for them.
#pragma once

#include <cstdint>
#include <string>
#include <tbe/core/layout.hpp>
#include <vector>

namespace bench {

/// Each feature has a table of its own.
struct Feature {
  std::int64_t rows;
  int dim;
  int batch_size;
  int bag_length;
  std::int64_t cache_rows = 0;  // If its table is cached; 0 for a tenth of its rows.
};

/// How the lengths of a feature's bags lie around its `bag_length`.
enum class Lengths { fixed, uniform, poisson };

struct Workload {
  std::vector<Feature> features;
  double zipf = 0;  // The exponent; 0 for uniform ids.
  Lengths lengths = Lengths::fixed;
  std::size_t update_size = 200'000;  // The rows of an in-place update.
  bool continuous = false;            // Ids follow a continuous power law with that exponent, rounded down.

  std::vector<tbe::Table> tables(tbe::Placement placement) const;
  tbe::Layout layout(tbe::Placement placement = tbe::Placement::device) const { return tbe::Layout(tables(placement)); }
  bool variable() const;
  std::size_t output_size() const;
};

struct HostBatch {
  std::vector<std::int64_t> indices;
  std::vector<std::int64_t> offsets;
};

/// Calls rotate through this many batches, so that uniform rows come from memory rather than the cache.
inline constexpr int batch_count = 8;

inline const std::vector<std::string> standard_workloads{"default", "skewed", "dlrm", "mlperf", "narrow", "vbe"};

/// A standard name; or "TxExDxBxL", such as "8x100000x36x512x20", for uniform ids in ragged bags.
/// Either may end in "/N", which divides every table's rows by N. Throws std::invalid_argument.
Workload workload_named(const std::string& name);

std::vector<HostBatch> make_batches(const Workload& workload);

std::size_t most_ids(const std::vector<HostBatch>& batches);

/// The most values that a lookup without pooling gives for one of the batches.
std::size_t largest_sequence(const Workload& workload, const std::vector<HostBatch>& batches);

/// Rows at random in tables at random.
struct HostUpdate {
  std::vector<std::int32_t> tables;
  std::vector<std::int64_t> rows;
};

HostUpdate make_update(const Workload& workload, std::size_t size, std::uint64_t seed);

}  // namespace bench
