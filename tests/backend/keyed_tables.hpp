// The owner that the tests of keyed and cached tables use, and one step on it.
#pragma once

#include <map>

#include "row_lists.hpp"

namespace test {

using KeyedBags = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, Device>;
using KeyedBatch = MirroredBatch<std::int64_t>;

inline tbe::Table keyed_table(std::int64_t capacity, int dim, const tbe::Keys& keys = {}) {
  tbe::Table table("keyed", capacity, dim);
  table.keys = keys;
  return table;
}

/// For a layout of one feature: a bag for each id.
inline Input singles(const Ints& ids) {
  Input input(ids, {0});
  for (std::size_t bag = 0; bag < ids.size(); ++bag) input.offsets.push_back(input.offsets.back() + 1);
  return input;
}

template <class Owner>
Floats looked_up(const Owner& bags, const Input& input) {
  const KeyedBatch mirrored(input);
  const Mirror<float> output(bags.output_shape(mirrored.batch).size());
  require_ok(finished(bags, bags.try_forward(mirrored.batch, output.span())));
  return output.floats();
}

/// The gradient is all ones unless it is given.
template <class Owner>
tbe::Status step_on(Owner& bags, const Input& input, Floats gradient = {}) {
  const KeyedBatch mirrored(input);
  gradient.resize(bags.output_shape(mirrored.batch).size(), 1);
  return finished(bags, bags.try_backward(mirrored.batch, Mirror<float>(gradient).span()));
}

/// The keys that a table holds, in order.
template <class Owner>
Ints held_by(const Owner& bags, int table = 0) {
  Ints keys = bags.keys(table);
  keys.erase(std::remove(keys.begin(), keys.end(), tbe::no_row), keys.end());
  std::sort(keys.begin(), keys.end());
  return keys;
}

/// The row of each key that a table holds.
template <class Owner>
std::map<std::int64_t, Floats> rows_by_key(const Owner& bags, int table = 0) {
  const tbe::Table& shape = bags.layout().table(table);
  Floats values(static_cast<std::size_t>(shape.rows * shape.dim));
  bags.read_rows(table, 0, values);
  std::map<std::int64_t, Floats> rows;
  auto row = values.begin();
  for (const std::int64_t key : bags.keys(table)) {
    if (key != tbe::no_row) REQUIRE(rows.emplace(key, Floats(row, row + shape.dim)).second);
    row += shape.dim;
  }
  return rows;
}

}  // namespace test
