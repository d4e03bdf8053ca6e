// The semantics in double precision, as plainly as they can be written. It shares no code with the library.
#pragma once

#include <array>
#include <cstddef>
#include <map>
#include <set>
#include <tbe/core/layout.hpp>
#include <utility>
#include <vector>

#include "reference_optimizers.hpp"

namespace test {

using Doubles = std::vector<double>;

struct ReferenceTable {
  Doubles weights;
  std::array<Doubles, 4> state;  // Empty where the optimizer has no such slot.
  std::set<std::size_t> stepped_rows;
  std::set<std::int64_t> pruned_rows;
  double rate_factor = 1;
  bool frozen = false;
  DecayTime time;
};

/// By table and row.
using RowGradients = std::map<std::pair<int, std::int64_t>, Doubles>;

class Reference {
 public:
  Reference(const tbe::Layout& layout, const Spec& spec);

  std::vector<ReferenceTable> tables;
  std::vector<Pooled> poolings;  // Of each feature.
  std::int64_t step = 0;
  double lr;
  double gradient_scale = 1;
  double max_gradient = 0;
  double max_counter = 1;

  double share_left(std::size_t table, std::int64_t row) const;
  std::size_t output_size(const Input& input) const;
  /// NaN in the elements of a shared buffer that belong to no bag.
  Doubles forward(const Input& input) const;
  Doubles weight_gradient(const Input& input, const Floats& gradient) const;
  RowGradients row_gradients(const Input& input, const Floats& gradient) const;
  void apply(const RowGradients& gradients);
  void backward(const Input& input, const Floats& gradient) { apply(row_gradients(input, gradient)); }

 private:
  struct Bag {
    std::size_t feature;
    std::size_t element;
  };
  /// output[element + d] += scale * weight * table[row][d], for the columns that it `has`.
  struct Term {
    std::size_t position;
    std::size_t feature;
    std::int64_t row;
    std::size_t element;
    double scale;
    double weight;
    std::vector<bool> maxima{};  // Under Max: whether it is the first to hold each column's.

    bool has(std::size_t column) const { return maxima.empty() || maxima[column]; }
  };

  std::vector<Bag> bags_of(const Input& input) const;
  std::vector<Term> terms_of(const Input& input) const;
  void mark_maxima(std::vector<Term>& bag) const;
  std::size_t columns_of(std::size_t feature) const;
  std::size_t table_of(std::size_t feature) const { return feature_tables_[feature]; }
  std::size_t dim_of(std::size_t feature) const { return static_cast<std::size_t>(shapes_[table_of(feature)].dim); }
  double incoming(float gradient) const;
  const double* row_of(const Term& term) const;

  std::vector<tbe::Table> shapes_;
  std::vector<std::size_t> feature_tables_;
  Spec spec_;
};

}  // namespace test
