// What the blocks of the manual take for granted. A context names the rest, includes a block, and checks its effect.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <future>
#include <mutex>
#include <string>
#include <tbe/io/checkpoint.hpp>
#include <tbe/io/delta.hpp>
#include <tbe/io/open.hpp>
#include <tbe/tbe.hpp>
#include <vector>

#include "../support/catch.hpp"
#include "../support/model.hpp"

// The manual leaves out the casts that only Clang's -Wconversion asks for.
#pragma GCC diagnostic ignored "-Wsign-conversion"

// The tests' main asks this. The contexts are compiled as one file, and only where they can run.
std::string test::why_unavailable() { return {}; }  // NOLINT(misc-definitions-in-headers)

namespace docs {

using Floats = std::vector<float>;
template <class index_t, class Optimizer = tbe::Sgd>
using Bags = tbe::EmbeddingBags<index_t, float, Optimizer>;

inline const std::vector<tbe::RowFormat> int8_and_int4{tbe::RowFormat::int8, tbe::RowFormat::int4};

inline tbe::Layout two_tables() { return tbe::Layout({{"user", 1000, 4}, {"item", 5000, 8}}); }

inline bool all_are(const Floats& values, float expected) {
  return std::all_of(values.begin(), values.end(), [&](float value) { return value == Approx(expected); });
}

/// Two tables and a batch of two samples, with a gradient of ones. Each bag has one id, and no two have the same.
template <class index_t>
struct Example {
  tbe::Layout layout = two_tables();
  tbe::RowwiseAdagrad adagrad;
  std::vector<index_t> ids_of_bags{7, 42, 3, 9};
  std::vector<index_t> offsets{0, 1, 2, 3, 4};
  tbe::Batch<index_t> batch{ids_of_bags, offsets};
  Floats out = Floats(24);
  Floats grad = Floats(24, 1);

  template <class Owner>
  Floats lookup(const Owner& bags) const {
    Floats result(bags.output_shape(batch).size());
    bags.forward(batch, result);
    return result;
  }

  /// Whether every output is now `value`.
  template <class Owner>
  bool gives(const Owner& bags, float value) const {
    return all_are(lookup(bags), value);
  }

  /// An owner that tracks changes, after a step that has taken the batch's rows from 0 to -1.
  Bags<index_t> after_a_step() const {
    tbe::TrainingOptions options;
    options.track_changes = true;
    Bags<index_t> bags(layout, tbe::Sgd{1}, options);
    bags.backward(batch, grad);
    return bags;
  }
};
using Example32 = Example<std::int32_t>;
using Example64 = Example<std::int64_t>;

}  // namespace docs
