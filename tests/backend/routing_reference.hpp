// The routing operations on nested vectors, written for clarity alone.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/core/layout.hpp>
#include <vector>

#include "../support/input.hpp"

namespace test::routing {

struct Entry {
  std::int64_t id;
  float weight;
  std::size_t origin;  // Its position in the first input.
};
using Bag = std::vector<Entry>;
using Feature = std::vector<Bag>;
using Features = std::vector<Feature>;

struct Flat {
  Ints indices;
  Ints lengths;
  Floats weights;
  Ints positions;

  bool operator==(const Flat& other) const {
    return indices == other.indices && lengths == other.lengths && weights == other.weights;
  }
};

inline Flat flatten(const Features& features, bool weighted) {
  Flat flat;
  for (const Feature& feature : features) {
    for (const Bag& bag : feature) {
      flat.lengths.push_back(static_cast<std::int64_t>(bag.size()));
      for (const Entry& entry : bag) {
        if (flat.positions.size() <= entry.origin) flat.positions.resize(entry.origin + 1);
        flat.positions[entry.origin] = static_cast<std::int64_t>(flat.indices.size());
        flat.indices.push_back(entry.id);
        if (weighted) flat.weights.push_back(entry.weight);
      }
    }
  }
  return flat;
}

/// `starts` is `[table][rank]`, with a closing entry for each table.
inline Features split_by_rows(const tbe::Layout& layout, const Features& features, const std::vector<Ints>& starts) {
  Features split;
  for (std::size_t rank = 0; rank + 1 < starts[0].size(); ++rank) {
    for (std::size_t feature = 0; feature < features.size(); ++feature) {
      const Ints& own = starts[static_cast<std::size_t>(layout.table_of(static_cast<int>(feature)))];
      split.emplace_back();
      for (const Bag& bag : features[feature]) {
        Bag& part = split.back().emplace_back();
        for (const Entry& entry : bag) {
          if (entry.id == -1 ? rank == 0 : entry.id >= own[rank] && entry.id < own[rank + 1])
            part.push_back({entry.id - own[rank], entry.weight, entry.origin});
        }
      }
    }
  }
  return split;
}

/// Calls `visit(element of the full batch, element of the distinct bags)` for each pair, in the order of the samples.
template <class Visit>
void each_expanded(const std::vector<int>& dims, const std::vector<std::int32_t>& sizes, const Ints& inverse,
                   Visit visit) {
  const std::size_t samples = inverse.size() / dims.size();
  std::size_t full = 0;
  for (std::size_t sample = 0; sample < samples; ++sample) {
    std::int64_t block = 0;
    for (std::size_t feature = 0; feature < dims.size(); ++feature) {
      const std::int64_t bag = inverse[feature * samples + sample];
      for (int column = 0; column < dims[feature]; ++column, ++full) {
        if (bag >= 0 && bag < sizes[feature])
          visit(full, static_cast<std::size_t>(block + bag * dims[feature] + column));
      }
      block += sizes[feature] * dims[feature];
    }
  }
}

}  // namespace test::routing
