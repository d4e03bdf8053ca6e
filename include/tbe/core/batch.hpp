// The input of a lookup: ids, cut into bags.
#pragma once

#include <optional>

#include "integer_span.hpp"

TBE_NAMESPACE_BEGIN

class BagMap;
class CacheSlots;

/// What to do about an id outside its table.
enum class Bounds {
  fail,   ///< Report the lowest bad position. A step then changes nothing.
  skip,   ///< Treat the id as `no_row`, and count it. Bad offsets still fail.
  trust,  ///< Check nothing. The caller vouches for ids and offsets, and bad ones are undefined behaviour.
};

/// Where each bag starts among the indices, and where the last one ends, as int32 or int64.
using Offsets = IntegerSpan;

/// The sizes of a variable batch (VBE), in host memory on every device.
///
/// Bags are ordered by feature, rank and sample. The output is flat: one dense block for each rank and feature, in
/// that order, so that each rank's share is contiguous.
struct BatchSizes {
  Span<const std::int32_t> sizes;  ///< `[feature][rank]`: how many samples of the feature came from the rank.
  int ranks = 0;                   ///< The number of processes that the samples came from: 1 without sharding.
  /// Optional, `[rank][feature]`: the element at which each block starts in a buffer that several modules share.
  Span<const std::int64_t> block_offsets;

  /// No sizes, which stands for a fixed batch.
  constexpr BatchSizes() = default;

  /// A variable batch with these `sizes`, `ranks` and optional `block_offsets`.
  template <class Ranks = int, std::enable_if_t<std::is_integral_v<Ranks>, int> = 0>
  constexpr BatchSizes(Span<const std::int32_t> samples, Ranks rank_count = 1, Span<const std::int64_t> offsets = {})
      : sizes(samples), ranks(detail::saturate<int>(rank_count)), block_offsets(offsets), given_(true) {}

  /// False only for the default value, which stands for a fixed batch.
  constexpr bool given() const { return given_ || ranks != 0 || !sizes.empty() || !block_offsets.empty(); }

 private:
  bool given_ = false;
};

/// Views of one batch, in device memory, which the library reads as they are and never writes.
///
/// A bag is the list of ids that one sample has for one feature. Bag j holds `indices[offsets[j]]` up to, but not
/// including, `indices[offsets[j + 1]]`. Bags are ordered by feature, then by sample. In a fixed batch every feature
/// has the same number of samples.
template <class index_t>
struct Batch {
  static_assert(detail::is_id<index_t>, "tbe: index_t must be std::int32_t, std::int64_t or std::uint64_t");

  Span<const index_t> indices;  ///< The ids of all bags, back to back. Those outside every bag are never read.
  Offsets offsets;              ///< One entry for each bag, and a closing one. They must not fall.
  Span<const float> weights;    ///< Optional: a factor for each index. `Sequence` does not use them.
  /// Optional, one for each feature: 0 where the gradient of `weights` is not wanted, and is written as zero.
  Span<const std::int32_t> weights_require_grad;
  BatchSizes batch_sizes;  ///< Optional: makes the batch variable.
  /// Optional: the sizes as mapped by `ops::map_bags`, in place of `batch_sizes`. `ops/` takes a variable batch only
  /// in this form; an owner maps `batch_sizes` itself.
  const BagMap* map = nullptr;
  /// Optional: the mode for calls on this batch. Otherwise it is the owner's, or `Bounds::fail`.
  std::optional<Bounds> bounds;
  /// For a lookup of `ops/` in tables that have caches: where the rows are. An owner finds that itself.
  const CacheSlots* slots = nullptr;

  /// A batch with no offsets, which no call takes until they are set.
  constexpr Batch() = default;
  /// A fixed batch with these `indices`, `offsets` and optional per-sample `weights`.
  constexpr Batch(Span<const index_t> ids, Offsets bag_offsets, Span<const float> id_weights = {})
      : indices(ids), offsets(bag_offsets), weights(id_weights) {}
};

TBE_NAMESPACE_END
