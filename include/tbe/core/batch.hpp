// The input of a lookup: ids, cut into bags.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>
#include <utility>

#include "config.hpp"
#include "integers.hpp"
#include "span.hpp"

TBE_NAMESPACE_BEGIN

class BagMap;

/// What to do about an id outside its table.
enum class Bounds {
  fail,   ///< Report the lowest bad position. A step then changes nothing.
  skip,   ///< Treat the id as `no_row`, and count it. Bad offsets still fail.
  trust,  ///< The caller vouches for ids and offsets; bad ones are undefined behaviour.
};

/// A view of int32 or int64 offsets. Their width is a run-time tag, so it multiplies no kernels.
class Offsets {
 public:
  constexpr Offsets() = default;

  template <class T, class Size, std::enable_if_t<detail::is_index<T>, int> = 0, detail::IfIntegers<Size> = 0>
  constexpr Offsets(const T* data, Size size)
      : data_(data), size_(static_cast<std::size_t>(size)), wide_(sizeof(T) == 8) {}

  template <
      class Container,
      std::enable_if_t<detail::is_index<detail::ElementOf<Container>> && detail::can_be_viewed<Container>, int> = 0>
  constexpr Offsets(Container&& container)  // NOLINT(bugprone-forwarding-reference-overload): Offsets does not match
      : Offsets(container.data(), container.size()) {}

  TBE_HOST_DEVICE const void* data() const { return data_; }
  TBE_HOST_DEVICE std::size_t size() const { return size_; }
  TBE_HOST_DEVICE bool is_64_bit() const { return wide_; }

  /// The offsets at two places.
  TBE_HOST_DEVICE detail::Range between(detail::Range places) const {
    const auto* wide = static_cast<const std::int64_t*>(data_);
    const auto* narrow = static_cast<const std::int32_t*>(data_);
    return wide_ ? detail::Range{wide[places.begin], wide[places.end]}
                 : detail::Range{narrow[places.begin], narrow[places.end]};
  }

  TBE_HOST_DEVICE std::int64_t operator[](std::int64_t index) const {
    return wide_ ? static_cast<const std::int64_t*>(data_)[index] : static_cast<const std::int32_t*>(data_)[index];
  }

 private:
  const void* data_ = nullptr;
  std::size_t size_ = 0;
  bool wide_ = false;
};

/// The sizes of a variable batch (VBE), in host memory on every device.
///
/// Bags are ordered by feature, rank and sample. The output is flat: one dense block for each rank and feature, in
/// that order, so that each rank's share is contiguous.
struct BatchSizes {
  /// `[feature][rank]`: how many samples of the feature came from the rank.
  Span<const std::int32_t> sizes;
  int ranks = 0;
  /// Optional, `[rank][feature]`: where each block starts in a buffer that several modules share.
  Span<const std::int64_t> block_offsets;

  constexpr BatchSizes() = default;

  template <class Ranks = int, detail::IfIntegers<Ranks> = 0>
  constexpr BatchSizes(Span<const std::int32_t> samples, Ranks rank_count = 1, Span<const std::int64_t> offsets = {})
      : sizes(samples), ranks(detail::saturate<int>(rank_count)), block_offsets(offsets), given_(true) {}

  /// False only for the default value, which stands for a fixed batch.
  constexpr bool given() const { return given_ || ranks != 0 || !sizes.empty() || !block_offsets.empty(); }

 private:
  bool given_ = false;
};

/// Views of one batch, which the library reads as they are and never writes.
///
/// Bag j holds `indices[offsets[j]]` up to `indices[offsets[j + 1]]`. Bags are ordered by feature, then by sample.
template <class index_t>
struct Batch {
  static_assert(detail::is_index<index_t>, "tbe: index_t must be std::int32_t or std::int64_t");

  Span<const index_t> indices;
  Offsets offsets;
  /// Optional: a factor for each index. `Sequence` does not use them.
  Span<const float> weights;
  /// Optional, one for each feature: 0 where the gradient of `weights` is not wanted, and is written as zero.
  Span<const std::int32_t> weights_require_grad;
  /// Optional: makes the batch variable.
  BatchSizes batch_sizes;
  /// Optional: the sizes as mapped by `ops::map_bags`, in place of `batch_sizes`. `ops/` takes a variable batch only
  /// in this form; an owner maps `batch_sizes` itself.
  const BagMap* map = nullptr;
  /// Optional: the mode for calls on this batch. Otherwise it is the owner's, or `Bounds::fail`.
  std::optional<Bounds> bounds;

  constexpr Batch() = default;
  constexpr Batch(Span<const index_t> ids, Offsets bag_offsets, Span<const float> id_weights = {})
      : indices(ids), offsets(bag_offsets), weights(id_weights) {}
};

TBE_NAMESPACE_END
