// The arguments of the routing operations.
#pragma once

#include "../core/layout.hpp"
#include "../core/records.hpp"

TBE_NAMESPACE_BEGIN

/// Bags as they travel between ranks: with lengths, which can be cut and joined, where a Batch has offsets.
/// They are ordered by feature, then by sample. `Jagged<const index_t>` is read-only throughout.
template <class index_t, class length_t = std::int32_t>
struct Jagged {
  static_assert(detail::is_index<index_t> && detail::is_index<length_t>,
                "tbe: indices and lengths must be std::int32_t or std::int64_t");

  /// The ids of all bags, back to back. Those after the last bag are spare, and neither read nor written.
  Span<index_t> indices = {};
  /// The number of ids in each bag.
  Span<std::conditional_t<std::is_const_v<index_t>, const length_t, length_t>> lengths = {};
  /// Optional: one for each index.
  Span<std::conditional_t<std::is_const_v<index_t>, const float, float>> weights = {};
};

/// Which features `ops::permute_features` takes. In host memory on every device.
struct FeatureOrder {
  /// Output feature i is input feature `sources[i]`. Features may be repeated or left out.
  Span<const std::int32_t> sources = {};
  int features = 0;                           ///< The number of features in the input.
  Span<const std::int32_t> batch_sizes = {};  ///< Optional, for a variable batch: the bags of each input feature.
};

/// How `ops::bucketize` cuts each table into one block of rows for each rank. In host memory on every device.
struct RowBlocks {
  int ranks = 1;                              ///< The number of ranks, and so of blocks in each table.
  Span<const std::int32_t> batch_sizes = {};  ///< Optional, for a variable batch: the bags of each feature.
  /// Optional, `[table][ranks + 1]`: where the blocks start, from 0 up to the table's rows. By default a block has
  /// `rows / ranks` rows, rounded up, so the last ranks have fewer or none. Those of a keyed table are not used.
  Span<const std::int64_t> boundaries = {};

  /// The first row of a rank's block, which is the `Table::first_row` of its shard. With `rank` equal to `ranks` it is
  /// the table's number of rows.
  std::int64_t first_row(const Layout& layout, int table, int rank) const {
    if (!boundaries.empty()) return boundaries[table * (std::int64_t{ranks} + 1) + rank];
    const std::int64_t rows = layout.table(table).rows;
    return detail::min(rows, rank * detail::divide_up<std::int64_t>(rows, ranks));
  }
};

/// The output of `ops::bucketize`.
template <class index_t, class length_t = std::int32_t>
struct Buckets {
  /// Ordered by rank, feature and sample: as many indices as the input, and its lengths times the ranks.
  Jagged<index_t, length_t> bags = {};
  /// Optional, the permutation that undoes it: input index p is now `bags.indices[positions[p]]`.
  Span<index_t> positions = {};
};

/// A batch in which each feature kept only its distinct bags.
template <class index_t>
struct DistinctBags {
  static_assert(detail::is_index<index_t>, "tbe: inverse indices must be std::int32_t or std::int64_t");

  Span<const std::int32_t> batch_sizes = {};  ///< How many each feature kept, in host memory on every device.
  /// `[feature][sample]`: which of them stands for each sample of the full batch, or `no_row`.
  Span<const index_t> inverse = {};
};

/// Upper bounds on the inputs and outputs of routing operations, for `ops::routing_bytes`.
struct RoutingLimits {
  std::int64_t features = 0;  ///< The most features, in an input or an output.
  std::int64_t bags = 0;      ///< The most bags of an input. For `expand` these are the distinct bags.
  std::int64_t indices = 0;   ///< The most indices, or inverse indices.
  int ranks = 1;              ///< The most ranks of `bucketize`.
};

/// Another name for FaultRecord, in which routing operations keep their faults as a table set does.
using RoutingRecord = FaultRecord;

/// Device memory that routing operations share, as long as they run in order.
struct RoutingWorkspace {
  Span<std::byte> scratch = {};  ///< Device memory of at least `ops::routing_bytes`. Nothing in it outlives a call.
  /// Where the first fault is kept, on a device such as Cuda that runs behind the host. With
  /// `TableSet::fault_record()`, a routing fault stops the next update of those tables, as a bad id does. A zeroed
  /// record of your own stops nothing, and only `ops::synchronize` reads it. Routing operations that overlap on
  /// different streams need a record each.
  FaultRecord* record = nullptr;
};

/// The rank, from 0 to `ranks - 1`, to which `ops::bucketize` sends a key. Any pattern of keys is spread evenly, and
/// the answer is the same on every device and in every release.
TBE_HOST_DEVICE constexpr int rank_of_key(std::int64_t key, int ranks) {
  // With a hash of its own, so that one rank's keys still spread over the whole of that rank's index.
  const std::uint64_t hash = detail::hash_combine(0x72616e6bU, key);
  return static_cast<int>((hash >> 32) * static_cast<std::uint32_t>(ranks) >> 32);
}

namespace detail {

/// The hashes that `rank_of_key` gives to a rank. They say which shards can have keys in common.
inline Range hashes_of_rank(int rank, int ranks) {
  const auto first_of = [&](std::int64_t place) { return divide_up<std::int64_t>(place << 32, ranks); };
  return {first_of(rank), rank + 1 == ranks ? std::int64_t{1} << 32 : first_of(rank + 1)};
}

}  // namespace detail
TBE_NAMESPACE_END
