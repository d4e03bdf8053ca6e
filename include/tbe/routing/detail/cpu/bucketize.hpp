// Bucketizing. The input is in the order of its bags already, so this is a stable counting sort by rank alone.
#pragma once

#include "lengths.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// One task's bags.
template <class index_t, class length_t>
class BucketTask {
 public:
  BucketTask(const BucketizeCall<index_t, length_t>& call, std::int64_t task, std::int64_t tasks)
      : call_(call), cursors_(call.scratch.cursors + task * call.scratch.cursor_stride) {
    bags_ = share_by_cost(call.bags(), task, tasks, [&](std::int64_t bag) { return work_before(call, bag); });
  }

  /// In elements written.
  static std::int64_t work_before(const BucketizeCall<index_t, length_t>& call, std::int64_t bag) {
    return call.scratch.offsets[bag] + bag * call.ranks;
  }

  /// Leaves in the cursors how many ids go to each rank. False if any is bad.
  bool count() const {
    std::fill_n(cursors_, call_.ranks, 0);
    bool any_bad = false;
    each_feature([&, ranks = call_.ranks](const FeatureBlocks blocks, Range bags) {
      const std::int64_t first = call_.scratch.offsets[bags.begin];
      for (const index_t id : Span(call_.input.indices.data() + first, call_.scratch.offsets[bags.end] - first)) {
        any_bad |= blocks.is_bad(id);
        ++cursors_[blocks.route(id, ranks).rank];
      }
    });
    return !any_bad;
  }

  /// The cursors now say where this task's ids start, for each rank.
  void scatter() const {
    if (call_.input.weights.empty() && call_.output.positions.empty()) return scatter<false>();
    scatter<true>();
  }

 private:
  template <class Body>
  void each_feature(Body body) const {
    const FeatureBlocks* blocks = call_.scratch.features + call_.feature_of(bags_.begin);
    for (std::int64_t bag = bags_.begin; bag < bags_.end; ++blocks) {
      const std::int64_t end = min(bags_.end, blocks[1].first_bag);
      body(*blocks, Range{std::exchange(bag, end), end});
    }
  }

  template <bool with_extras>
  void scatter() const {
    each_feature([this](const FeatureBlocks blocks, Range bags) {
      // Copies, so that the compiler knows that the stores cannot change them.
      const Jagged<const index_t, length_t> input = call_.input;
      const Buckets<index_t, length_t> output = call_.output;
      const int ranks = call_.ranks;
      const std::int64_t all_bags = call_.bags();
      for (int rank = 0; rank < ranks; ++rank)
        std::fill_n(output.bags.lengths.data() + rank * all_bags + bags.begin, bags.size(), 0);
      std::int64_t position = call_.scratch.offsets[bags.begin];
      for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
        for (const std::int64_t end = position + input.lengths[bag]; position < end; ++position) {
          const Route route = blocks.route(input.indices[position], ranks);
          const std::uint32_t place = cursors_[route.rank]++;
          ++output.bags.lengths[route.rank * all_bags + bag];
          output.bags.indices[place] = static_cast<index_t>(route.row);
          if constexpr (with_extras) {
            if (!input.weights.empty()) output.bags.weights[place] = input.weights[position];
            if (!output.positions.empty()) output.positions[position] = static_cast<index_t>(place);
          }
        }
      }
    });
  }

  const BucketizeCall<index_t, length_t>& call_;
  std::uint32_t* cursors_;
  Range bags_;
};

template <class index_t, class length_t, class Tuning>
Status run(const BucketizeCall<index_t, length_t>& call, const Context<Tuning>& context) {
  using Part = BucketTask<index_t, length_t>;
  const Team& team = context.team;
  TBE_DETAIL_TRY(write_offsets(length_sum_of(call.input, call.scratch.offsets), team));
  const std::int64_t tasks = min(BucketScratch::most_tasks,
                                 team.tasks_for(Part::work_before(call, call.bags()) * std::int64_t{sizeof(index_t)}));
  const bool fine = all_tasks(team, tasks, [&](std::int64_t task) { return Part(call, task, tasks).count(); });
  std::uint32_t start = 0;
  for (int rank = 0; rank < call.ranks; ++rank)
    for (std::int64_t task = 0; task < tasks; ++task)
      start += std::exchange(call.scratch.cursors[task * call.scratch.cursor_stride + rank], start);
  team.run(tasks, [&](std::int64_t task, Worker& /*worker*/) { Part(call, task, tasks).scatter(); });
  return fine ? Status{} : first_routing_fault(call);
}

TBE_CPU_NAMESPACE_END
