// One list of optimizers for all tests of PerTable, so that its kernels are compiled once.
#pragma once

#include <cstddef>
#include <vector>

#include "../support/trial.hpp"
#include "mirror.hpp"
#include "settings.hpp"

namespace test::per_table {

using Optimizers = tbe::PerTable<tbe::RowwiseAdagrad, tbe::Adam, example::CowClip>;
using Bags = tbe::EmbeddingBags<std::int32_t, float, Optimizers, tbe::Sum, Device>;

inline Optimizers list_of(const std::vector<Spec>& specs) {
  std::vector<Optimizers::Entry> entries;
  for (const Spec& spec : specs) {
    if (spec.optimizer == "adam") {
      entries.emplace_back(configured(tbe::Adam{}, spec.settings));
    } else if (spec.optimizer == "cowclip") {
      entries.emplace_back(configured(example::CowClip{}, spec.settings));
    } else {
      entries.emplace_back(configured(tbe::RowwiseAdagrad{}, spec.settings));
    }
  }
  return entries;
}

template <class Owner>
Floats table_of(const Owner& bags, int table) {
  const tbe::Table& shape = bags.layout().table(table);
  Floats values(static_cast<std::size_t>(shape.rows * shape.dim));
  bags.read_rows(table, 0, values);
  return values;
}

}  // namespace test::per_table
