// The settings and the counts of a keyed table, whose ids are raw 64-bit keys.
#pragma once

#include "distribution.hpp"

TBE_NAMESPACE_BEGIN

/// Which row a full table gives up for a new one. The choice is made among a repeatable sample of its rows.
enum class Eviction {
  lru,  ///< The one that was used least recently.
  lfu,  ///< The one that was used in the fewest steps, and among those the least recently.
};

/// Makes a table keyed. Its ids are then any integers but `no_row`, and its `rows` are the most keys that it holds. A
/// key that the table does not hold is like `no_row`.
struct Keys {
  /// The values of a new row. They depend only on the seed, the table's id, the key and the column. Unless you set it,
  /// it is what the owner's `initialize` was last given; or else zero under Ftrl, and otherwise `Uniform{-0.05, 0.05}`.
  Distribution initial = detail::default_start();
  int admit_after = 1;  ///< The number of steps that a key must occur in before it gets a row.
  /// With `admit_after` above 1: how many of the latest sightings of keys without a row are remembered. A key's count
  /// starts again once that many others have followed its last, but an owner always keeps it until the next step. 0
  /// stands for half of `rows`, and at least 4096.
  std::int64_t pending = 0;
  Eviction eviction = Eviction::lru;  ///< Which key a full table gives up.
  /// A key unseen for this many steps is evicted when a step next examines its row, even if there is room. 0 is never.
  std::int64_t evict_after = 0;
  /// A shard of a larger table holds the keys for which `rank_of_key(key, ranks)` is this. Only files use it.
  int rank = 0;
  int ranks = 1;  ///< The number of shards of that table.
};

/// What a table knows of a key that it holds. An eviction score is a function of this.
struct KeyUse {
  int table = 0;           ///< The table's place in the layout.
  std::int64_t key = 0;    ///< The key.
  std::int64_t age = 0;    ///< The number of steps since it last occurred.
  std::int64_t steps = 0;  ///< The number of steps that it has occurred in.
};

/// What has become of a table's keys. `held` is always `admitted - evicted`.
struct KeyCounts {
  std::int64_t held = 0;       ///< The keys that have a row now.
  std::int64_t admitted = 0;   ///< The times that a key has been given a row.
  std::int64_t evicted = 0;    ///< The times that a key has lost its row: to another key, to age or to `erase`.
  std::int64_t refused = 0;    ///< The times that a call has had no row for a key, since all were in use.
  std::int64_t forgotten = 0;  ///< The times that a key's count has been dropped before the key got a row.
  /// The times that a lookup has not found a key, since the keys were last loaded. A trainer's prefetched batches do
  /// not count. On CUDA it may lack the latest lookup until `synchronize`.
  std::int64_t absent = 0;
};

TBE_NAMESPACE_END
