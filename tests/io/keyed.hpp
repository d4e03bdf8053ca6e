// Keyed tables for the tests of files, on any device.
#pragma once

#include "../backend/keyed_tables.hpp"
#include "support.hpp"

namespace test::keyed {

template <class On = Device>
using Trainer = tbe::EmbeddingBags<std::int64_t, float, tbe::Adam, tbe::Sum, On>;
template <class On = Device>
using Server = tbe::QuantizedBags<std::int64_t, tbe::Sum, On>;

inline tbe::Layout layout_of(std::int64_t capacity, int rank = 0, int ranks = 1) {
  tbe::Keys keys;
  keys.initial = tbe::TruncatedNormal{};
  keys.admit_after = 2;
  keys.rank = rank;
  keys.ranks = ranks;
  tbe::Table table = keyed_table(capacity, 3, keys);
  table.id = 0;
  return tbe::Layout({table});
}

/// Each step has some of 60 keys. A shard takes only its own.
template <class Bags>
void train(Bags& bags, int first_step, int steps, bool prefetches = false) {
  const tbe::Keys& shard = *bags.layout().table(0).keys;
  for (int step = first_step; step < first_step + steps; ++step) {
    Random random(static_cast<std::uint64_t>(step));
    Ints keys(12);
    for (std::int64_t& key : keys) {
      key = (random.below(60) - 30) * 0x123456789abcdLL;
      if (tbe::rank_of_key(key, shard.ranks) != shard.rank) key = tbe::no_row;
    }
    if (prefetches) {
      tbe::PlanBuffer plan;
      const KeyedBatch input(singles(keys));
      bags.prefetch(input.batch, plan);
      tbe::check(finished(bags, bags.try_backward(plan, Mirror<float>(random.values(36)).span())));
    } else {
      tbe::check(step_on(bags, singles(keys), random.values(36)));
    }
  }
}

}  // namespace test::keyed
