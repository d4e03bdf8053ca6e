// The three exchanges of a step: between a rank's own samples, for all tables, and all samples, for its own shard.
#pragma once

#include <cstddef>
#include <cstdint>
#include <tbe/core/batch.hpp>
#include <tbe/routing/views.hpp>
#include <vector>

#include "criteo/click_model.hpp"
#include "sharded/shard_plan.hpp"
#include "sharded/world.hpp"

namespace example {

/// For sum pooling. Every rank must make each call, with a batch of any size, even of none.
class Exchange {
 public:
  /// Both must outlive it.
  Exchange(const ShardPlan& plan, const World& world);

  /// Takes this rank's fixed batch. Returns the variable batch for its shard, which is valid until the next call.
  tbe::Batch<std::int64_t> send_ids(const Bags& own);

  /// Takes that batch's output as it is. Sets `pooled` to what one lookup in the whole model would have given.
  void send_pooled(const std::vector<float>& shard_output, std::vector<float>& pooled);

  /// The reverse of `send_pooled`.
  void send_gradient(const std::vector<float>& gradient, std::vector<float>& shard_gradient);

 private:
  struct Ids {
    std::vector<std::int64_t> indices;
    std::vector<std::int32_t> lengths;

    tbe::Jagged<std::int64_t> view() { return {indices, lengths}; }
    tbe::Jagged<std::int64_t> resized(std::size_t index_count, std::size_t bags);
  };

  void sort_by_destination(const Bags& own);
  tbe::Batch<std::int64_t> sort_by_feature();
  tbe::RoutingWorkspace workspace(const tbe::RoutingLimits& largest);
  template <class Copy>
  void each_pooled_row(Copy copy) const;

  const ShardPlan& plan_;
  const World& world_;
  std::vector<std::int32_t> feature_order_;  // The model's features, as they are sent and as their rows come back.
  std::vector<std::int32_t> samples_;        // Of each rank.
  std::vector<std::int32_t> own_lengths_;
  Ids sent_;
  Ids received_;
  Ids shard_ids_;
  std::vector<std::int32_t> offsets_;
  std::vector<std::int32_t> shard_sizes_;
  std::vector<float> blocks_;  // [feature][sample][column], for this rank's samples.
  std::vector<std::byte> scratch_;
};

}  // namespace example
