// Saving the shards of all ranks to a folder that they share, and loading them on any number of ranks.
#pragma once

#include <cstdint>
#include <string>
#include <tbe/embedding_bags.hpp>
#include <tbe/policies/rowwise_adagrad.hpp>

#include "sharded/world.hpp"

namespace example {

using ShardTables = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad>;

#ifdef EXAMPLE_WITH_CHECKPOINTS
inline constexpr bool built_with_checkpoints = true;
#else
inline constexpr bool built_with_checkpoints = false;
#endif

/// `folder/latest` moves to the new files only once every rank has written its own, so a failed save loses nothing.
void save_shards(const ShardTables& shard, const tbe::Layout& model, const std::string& folder, const World& world);

/// Each rank reads only its own rows, from whichever files hold them.
void load_shards(ShardTables& shard, const std::string& folder, const World& world);

}  // namespace example
