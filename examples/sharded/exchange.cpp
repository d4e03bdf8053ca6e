#include "sharded/exchange.hpp"

#include <algorithm>
#include <numeric>
#include <tbe/cpu/device.hpp>
#include <tbe/error.hpp>
#include <tbe/ops/routing.hpp>

namespace example {
namespace {

template <class Container>
std::int64_t count(const Container& values) {
  return static_cast<std::int64_t>(values.size());
}

/// Routing moves little, beside the lookup.
tbe::Cpu one_thread() { return tbe::Cpu(1); }

/// How many ids each rank's run of `bags` has.
std::vector<std::int64_t> count_ids(const std::vector<std::int32_t>& lengths, const std::vector<std::int64_t>& bags) {
  std::vector<std::int64_t> ids;
  ids.reserve(bags.size());
  auto first = lengths.begin();
  for (const std::int64_t size : bags) {
    ids.push_back(std::accumulate(first, first + size, std::int64_t{0}));
    first += size;
  }
  return ids;
}

}  // namespace

tbe::Jagged<std::int64_t> Exchange::Ids::resized(std::size_t index_count, std::size_t bags) {
  indices.resize(index_count);
  lengths.resize(bags);
  return view();
}

Exchange::Exchange(const ShardPlan& plan, const World& world) : plan_(plan), world_(world) {
  // Under row sharding every shard has every feature.
  for (int rank = 0; rank < (plan.sharding() == Sharding::row ? 1 : plan.ranks()); ++rank)
    feature_order_.insert(feature_order_.end(), plan.shard(rank).features.begin(), plan.shard(rank).features.end());
}

tbe::Batch<std::int64_t> Exchange::send_ids(const Bags& own) {
  sort_by_destination(own);
  const std::vector<std::int64_t> samples = world_.all_gather(count(own_lengths_) / count(feature_order_));
  samples_.assign(samples.begin(), samples.end());

  const Counts bags = plan_.length_counts(world_.rank(), samples_);
  world_.all_to_all(bags, sent_.lengths, received_.lengths);
  const Counts ids{count_ids(sent_.lengths, bags.sent), count_ids(received_.lengths, bags.received)};
  world_.all_to_all(ids, sent_.indices, received_.indices);
  return sort_by_feature();
}

void Exchange::sort_by_destination(const Bags& own) {
  own_lengths_.resize(own.offsets.size() - 1);
  tbe::check(tbe::ops::offsets_to_lengths(own.offsets, own_lengths_, {}, one_thread()));
  const tbe::Span<const std::int64_t> indices(own.indices.data() + own.offsets.front(),
                                              count(own.indices) - own.offsets.front());
  const tbe::Jagged<const std::int64_t> input{indices, own_lengths_};
  const int features = plan_.model().feature_count();
  const tbe::RoutingWorkspace memory = workspace({features, count(own_lengths_), count(indices), plan_.ranks()});
  if (plan_.sharding() == Sharding::row) {
    const std::size_t bags = own_lengths_.size() * static_cast<std::size_t>(plan_.ranks());
    const tbe::Buckets<std::int64_t> output{sent_.resized(indices.size(), bags)};
    tbe::check(tbe::ops::bucketize(plan_.model(), {plan_.ranks()}, input, output, memory, one_thread()));
  } else {
    const tbe::Jagged<std::int64_t> output = sent_.resized(indices.size(), own_lengths_.size());
    tbe::check(tbe::ops::permute_features({feature_order_, features}, input, output, memory, one_thread()));
  }
}

/// Bags arrive by rank and then by feature, but a lookup takes them by feature and then by rank.
tbe::Batch<std::int64_t> Exchange::sort_by_feature() {
  const int features = plan_.shard(world_.rank()).layout.feature_count();
  std::vector<std::int32_t> arrived_sizes;
  for (const std::int32_t size : samples_) arrived_sizes.insert(arrived_sizes.end(), std::size_t(features), size);
  std::vector<std::int32_t> sources;
  shard_sizes_.clear();
  for (int feature = 0; feature < features; ++feature) {
    for (int rank = 0; rank < plan_.ranks(); ++rank) sources.push_back(rank * features + feature);
    shard_sizes_.insert(shard_sizes_.end(), samples_.begin(), samples_.end());
  }
  const tbe::RoutingWorkspace memory = workspace({count(sources), count(received_.lengths)});
  tbe::check(tbe::ops::permute_features({sources, features * plan_.ranks(), arrived_sizes}, received_.view(),
                                        shard_ids_.resized(received_.indices.size(), received_.lengths.size()), memory,
                                        one_thread()));
  offsets_.resize(shard_ids_.lengths.size() + 1);
  tbe::check(tbe::ops::lengths_to_offsets(shard_ids_.lengths, offsets_, memory, one_thread()));
  tbe::Batch<std::int64_t> batch{shard_ids_.indices, offsets_};
  batch.batch_sizes = tbe::BatchSizes{shard_sizes_, plan_.ranks()};
  return batch;
}

void Exchange::send_pooled(const std::vector<float>& shard_output, std::vector<float>& pooled) {
  const Counts counts = plan_.pooled_counts(world_.rank(), samples_);
  if (plan_.sharding() == Sharding::row) {
    world_.reduce_scatter(counts.sent, shard_output, blocks_);
  } else {
    world_.all_to_all(counts, shard_output, blocks_);
  }
  pooled.resize(blocks_.size());
  each_pooled_row([&](std::int64_t in_blocks, std::int64_t in_matrix, int dim) {
    std::copy_n(blocks_.begin() + in_blocks, dim, pooled.begin() + in_matrix);
  });
}

void Exchange::send_gradient(const std::vector<float>& gradient, std::vector<float>& shard_gradient) {
  each_pooled_row([&](std::int64_t in_blocks, std::int64_t in_matrix, int dim) {
    std::copy_n(gradient.begin() + in_matrix, dim, blocks_.begin() + in_blocks);
  });
  const Counts counts = plan_.pooled_counts(world_.rank(), samples_);
  if (plan_.sharding() == Sharding::row) {
    world_.all_gather(counts.sent, blocks_, shard_gradient);
  } else {
    world_.all_to_all({counts.received, counts.sent}, blocks_, shard_gradient);
  }
}

template <class Copy>
void Exchange::each_pooled_row(Copy copy) const {
  const tbe::Layout& model = plan_.model();
  std::int64_t in_blocks = 0;
  for (const int feature : feature_order_) {
    const int dim = model.dim_of(feature);
    for (int sample = 0; sample < tbe::Span(samples_)[world_.rank()]; ++sample, in_blocks += dim)
      copy(in_blocks, sample * model.total_dim() + model.column_of(feature), dim);
  }
}

tbe::RoutingWorkspace Exchange::workspace(const tbe::RoutingLimits& largest) {
  std::size_t bytes = 0;
  tbe::check(tbe::ops::routing_bytes(largest, bytes));
  scratch_.resize(std::max(bytes, scratch_.size()));
  return {scratch_};
}

}  // namespace example
