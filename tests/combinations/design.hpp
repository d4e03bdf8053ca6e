// A model drawn from a seed, and batches for it.
#pragma once

#include <cstdint>
#include <set>
#include <string>
#include <tbe/core/table.hpp>
#include <utility>
#include <vector>

#include "../support/random.hpp"

namespace test::combinations {

/// A table's place, and an id in that table.
using Name = std::pair<int, std::int64_t>;
using Names = std::set<Name>;

/// The types of owner that are compiled.
enum class Owner {
  int64_fp32,   ///< PerTable and PerFeature.
  uint64_fp16,  ///< The same, with other optimizers.
  int32_summed  ///< One optimizer, and Sum.
};

struct TableDesign {
  tbe::Table shape;
  Spec training;
  /// All ids that batches draw from. A keyed table has more of them than rows.
  Ints ids;

  bool starts_at_zero = false;
};

struct Feature {
  int table = 0;
  Pooled pooling{"sum"};
};

struct Design {
  static constexpr int longest_bag = 3;

  Owner owner = Owner::int64_fp32;
  std::vector<TableDesign> tables;
  std::vector<Feature> features;
  std::uint64_t seed = 0;
  int threads = 1;

  int table_count() const { return static_cast<int>(tables.size()); }
  TableDesign& table(int place) { return tables.at(static_cast<std::size_t>(place)); }
  const TableDesign& table(int place) const { return tables.at(static_cast<std::size_t>(place)); }

  tbe::Layout layout() const;
  /// Plain tables, with a row for each of `TableDesign::ids`.
  tbe::Layout layout_by_place() const;
  /// The floats in these rows together.
  std::size_t width_of(const std::vector<Name>& rows) const;
  std::string description() const;
};

Design draw_design(std::uint64_t seed);
/// The same model on one thread and with no cache. It must give the same bits.
Design simplified(Design design);
/// The first or the second of two shards that make up each table.
Design half_of(Design design, int half);

/// A place in a batch's `indices` that lies in a bag.
struct Occurrence {
  std::size_t position;
  const Feature& feature;
  Name name;
};

/// The feature of each bag.
std::vector<std::size_t> features_of_bags(const Design& design, const Input& input);
std::vector<Occurrence> occurrences_in(const Design& design, const Input& input);

/// A batch with at least one bag. It may be variable or weighted, and may have spare capacity, absent ids, and bad ids
/// that are to be skipped.
Input draw_batch(const Design& design, Random& random);
/// Some rows of any tables, perhaps with repeats.
std::vector<Name> draw_rows(const Design& design, Random& random);

template <class T>
T one_of(Random& random, const std::vector<T>& choices) {
  return choices[random.below(choices.size())];
}

}  // namespace test::combinations
