// The ranks of the job. This class is all that knows of MPI.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <tbe/core/span.hpp>
#include <vector>

#include "sharded/shard_plan.hpp"

namespace example {

/// Every rank must make the same calls, in the same order. Results are resized to fit.
class World {
 public:
  /// Runs `body` on every rank, and returns the exit status. An exception on any rank is printed and ends them all.
  static int run(const char* program, const std::function<void(const World&)>& body);

  int rank() const { return rank_; }
  int size() const { return size_; }
  /// Whether MPI lets a rank run other threads beside the one that calls it.
  bool allows_threads() const { return allows_threads_; }

  /// For work that makes no call of this class, and may well fail on all ranks alike: only the first of them reports.
  /// Returns when all have succeeded.
  void together(const std::function<void()>& work) const;

  /// Every rank's value.
  std::vector<std::int64_t> all_gather(std::int64_t value) const;
  double sum(double value) const;

  void all_to_all(const Counts& counts, tbe::Span<const std::int32_t> sent, std::vector<std::int32_t>& received) const;
  void all_to_all(const Counts& counts, tbe::Span<const std::int64_t> sent, std::vector<std::int64_t>& received) const;
  void all_to_all(const Counts& counts, tbe::Span<const float> sent, std::vector<float>& received) const;

  /// Adds up what all ranks send, and gives each its share of that.
  void reduce_scatter(const std::vector<std::int64_t>& shares, tbe::Span<const float> sent,
                      std::vector<float>& received) const;
  /// The reverse: gives each rank all the shares.
  void all_gather(const std::vector<std::int64_t>& shares, tbe::Span<const float> sent,
                  std::vector<float>& received) const;

 private:
  World();

  int rank_ = 0;
  int size_ = 1;
  bool allows_threads_ = false;
};

}  // namespace example
