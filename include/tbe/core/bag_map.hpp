// From a bag to its feature and its place in the output, for fixed and variable batches alike.
#pragma once

#include "../detail/base/access.hpp"
#include "matrix_view.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Bags whose outputs are evenly spaced.
struct BagBlock {
  Range bags;
  std::int64_t first_element;
  std::int64_t stride;

  TBE_HOST_DEVICE std::int64_t element_of(std::int64_t bag) const {
    return first_element + (bag - bags.begin) * stride;
  }
};

/// The columns that a feature takes in the output of a fixed batch.
struct Columns {
  std::int32_t first;
  std::int32_t count;
};

/// What kernels know of a batch's shape. A fixed batch has one rank and needs no list of blocks.
struct Bags {
  const std::int32_t* bag_starts = nullptr;      // [feature][rank] and a closing entry, on the device
  const std::int64_t* element_starts = nullptr;  // [rank][feature], on the device
  std::int32_t features = 0;
  std::int32_t ranks = 1;
  std::int32_t batch_size = 0;  // Of a variable batch: that of its largest feature.
  std::int32_t count = 0;
  std::int64_t row_stride = 0;  // Of a fixed batch's output or gradient.

  /// `feature` may be the number of features.
  TBE_HOST_DEVICE std::int32_t first_of(int feature) const {
    return bag_starts == nullptr ? feature * batch_size : bag_starts[feature * ranks];
  }

  TBE_HOST_DEVICE Range of(int feature) const {
    if (bag_starts == nullptr) return {feature * batch_size, feature * batch_size + batch_size};
    return {bag_starts[feature * ranks], bag_starts[feature * ranks + ranks]};
  }

  TBE_HOST_DEVICE int feature_of(std::int64_t bag) const {
    if (bag_starts == nullptr) return static_cast<std::int32_t>(bag) / batch_size;
    return first_where(0, features - 1, [&](int feature) { return first_of(feature + 1) > bag; });
  }

  /// Where the output of one of `feature`'s bags starts.
  TBE_HOST_DEVICE std::int64_t element_of(std::int32_t bag, int feature, Columns columns) const {
    if (bag_starts == nullptr) return (bag - feature * batch_size) * row_stride + columns.first;
    return block_of(bag, feature, columns).element_of(bag);
  }

  /// The block of `feature` that holds `bag`.
  TBE_HOST_DEVICE BagBlock block_of(std::int64_t bag, int feature, Columns columns) const {
    if (bag_starts == nullptr) return {of(feature), columns.first, row_stride};
    const std::int32_t* starts = bag_starts + feature * ranks;
    const int rank = first_where(0, ranks - 1, [&](int r) { return starts[r + 1] > bag; });
    return {{starts[rank], starts[rank + 1]}, element_starts[rank * features + feature], columns.count};
  }
};

/// A batch's bags together with the output that they fill.
struct Geometry {
  Bags bags;
  Shape output;
  std::int64_t own_elements = 0;  // Fewer than the output has when other modules share it.
  bool variable = false;
  bool shared = false;
};

}  // namespace detail

/// The sizes of a variable batch in the form that kernels read: a view of the caller's device memory, which
/// `ops::map_bags` fills. The memory must stay as it is until the last operation on the batch, or its plan, has run.
class BagMap {
 public:
  /// A map with no memory, which cannot be filled.
  BagMap() = default;
  /// An empty map in `storage`, which is device memory of at least `ops::map_bytes`.
  explicit BagMap(Span<std::byte> storage) : storage_(storage) {}

 private:
  friend detail::Access;

  Span<std::byte> storage_;
  struct Contents {
    detail::Geometry geometry;
    std::uint64_t layout = 0;  // Its `shape`; 0 until filled.
  } contents_;
};

TBE_NAMESPACE_END
