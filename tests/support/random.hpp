// Seeded layouts, batches and values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <random>
#include <string>
#include <tbe/core/layout.hpp>
#include <vector>

#include "input.hpp"

namespace test {

struct BatchShape {
  int batch_size = 5;
  int longest_bag = 6;
  bool weighted = false;
  int ranks = 0;  // A variable batch if not 0, with up to `batch_size` samples in a block.
  bool absent_ids = false;
};

/// One table of each width, with this many rows.
inline tbe::Layout layout_of(const std::vector<int>& dims, std::int64_t rows, std::vector<int> features = {}) {
  std::vector<tbe::Table> tables;
  tables.reserve(dims.size());
  for (const int dim : dims) tables.emplace_back("table " + std::to_string(tables.size()), rows, dim);
  return {std::move(tables), std::move(features)};
}

class Random {
 public:
  explicit Random(std::uint64_t seed = 1) : engine_(seed) {}

  template <class T>
  T below(T limit) {
    return static_cast<T>(engine_() % static_cast<std::uint64_t>(limit));
  }

  bool one_in(int chances) { return below(chances) == 0; }

  /// Multiples of 1/128 in [-1, 1]: every element type holds them exactly, and their sums are exact too.
  Floats values(std::size_t count) {
    Floats drawn(count);
    for (float& value : drawn) value = static_cast<float>(below(257) - 128) / 128;
    return drawn;
  }

  /// Floats with all their bits in use, whose sums depend on the order of the terms.
  Floats rough_values(std::size_t count) {
    Floats drawn(count);
    for (float& value : drawn) value = static_cast<float>(below(2000001) - 1000000) / 1000003;
    return drawn;
  }

  /// Any poolings for a batch whose bags have up to `longest_bag` ids.
  std::vector<Pooled> poolings(const tbe::Layout& layout, int longest_bag) {
    const std::vector<std::string> names{"sum", "mean", "sqrtn", "max", "max", "sequence", "sequence"};
    std::vector<Pooled> drawn(static_cast<std::size_t>(layout.feature_count()));
    for (Pooled& pooled : drawn) pooled = {names[below(names.size())], longest_bag + below(3)};
    return drawn;
  }

  Input batch(const tbe::Layout& layout, const BatchShape& shape = {}) {
    Input input({}, {0});
    input.ranks = shape.ranks;
    for (int feature = 0; feature < layout.feature_count(); ++feature) {
      int samples = shape.ranks == 0 ? shape.batch_size : 0;
      for (int rank = 0; rank < shape.ranks; ++rank)
        samples += input.sizes.emplace_back(one_in(4) ? 0 : below(shape.batch_size + 1));
      const std::int64_t rows = layout.table(layout.table_of(feature)).rows;
      for (int sample = 0; sample < samples; ++sample) {
        for (int length = below(shape.longest_bag + 1); length > 0; --length) {
          input.indices.push_back(shape.absent_ids && one_in(6) ? -1 : below(rows));
        }
        input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
      }
    }
    if (shape.weighted) input.weights = values(input.indices.size());
    return input;
  }

 private:
  std::mt19937_64 engine_;
};

}  // namespace test
