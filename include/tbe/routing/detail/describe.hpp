// Checks the host's description of a routing operation, and uploads it for the kernels.
#pragma once

#include "arguments.hpp"
#include "calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

inline Status check_boundaries(const Layout& layout, const RowBlocks& blocks) {
  if (blocks.boundaries.empty()) return {};
  const std::int64_t needed = layout.table_count() * (std::int64_t{blocks.ranks} + 1);
  if (size_of(blocks.boundaries) != needed) {
    return invalid("there are {} boundaries, but {} tables on {} ranks need {}", blocks.boundaries.size(),
                   layout.table_count(), blocks.ranks, needed);
  }
  if (lacks_memory(blocks.boundaries)) return invalid("the boundaries are a null pointer");
  for (int table = 0; table < layout.table_count(); ++table) {
    if (layout.table(table).keys) continue;
    const auto boundary = [&](int rank) { return blocks.first_row(layout, table, rank); };
    bool rising = boundary(0) == 0 && boundary(blocks.ranks) == layout.table(table).rows;
    for (int rank = 0; rank < blocks.ranks; ++rank) rising = rising && boundary(rank) <= boundary(rank + 1);
    if (!rising)
      return invalid("the boundaries of table {} must rise from 0 to its {} rows", table, layout.table(table).rows);
  }
  return {};
}

template <class Device>
Status upload_blocks(const Layout& layout, const RowBlocks& blocks, const FeatureBags& bags,
                     const BucketScratch& scratch, const Device& device) {
  const std::int64_t stride = std::int64_t{blocks.ranks} + 1;
  const bool even = blocks.boundaries.empty();
  std::int64_t first_bag = 0;
  const auto blocks_of = [&](std::int64_t feature) -> FeatureBlocks {
    if (feature != 0) first_bag += bags.of(feature - 1);
    if (feature == bags.features) return {first_bag, 0, 0, 0, nullptr, false};
    const int table = layout.table_of(static_cast<int>(feature));
    const auto block_rows = static_cast<std::uint32_t>(max<std::int64_t>(1, blocks.first_row(layout, table, 1)));
    return {first_bag,
            static_cast<std::uint32_t>(layout.table(table).rows),
            block_rows,
            UINT64_MAX / block_rows,
            even ? nullptr : scratch.boundaries + feature * stride,
            layout.table(table).keys.has_value()};
  };
  const auto boundary = [&](std::int64_t index) {
    return static_cast<std::uint32_t>(
        blocks.first_row(layout, layout.table_of(static_cast<int>(index / stride)), static_cast<int>(index % stride)));
  };
  TBE_DETAIL_TRY(upload_each(scratch.features, bags.features + 1, blocks_of, device));
  return upload_each(scratch.boundaries, even ? 0 : bags.features * stride, boundary, device);
}

/// The sizes of both sides of an expansion.
struct Expansion {
  RoutingLimits sizes;
  Shape full;
  Shape distinct;

  template <class index_t>
  Status measure(const Layout& layout, const DistinctBags<index_t>& bags) {
    TBE_DETAIL_TRY(layout.status());
    const int features = layout.feature_count();
    sizes = {features, 0, size_of(bags.inverse)};
    TBE_DETAIL_TRY(FeatureBags{features, 0, bags.batch_sizes}.add_up(sizes.bags));
    TBE_DETAIL_TRY(check_limits(sizes));
    full = {features == 0 ? 0 : sizes.indices / features, layout.total_dim()};
    if (full.rows * features != sizes.indices)
      return invalid("there are {} inverse indices, which {} features cannot share equally", sizes.indices, features);
    distinct = {1, 0};
    for (int feature = 0; feature < features; ++feature)
      distinct.cols += std::int64_t{bags.batch_sizes[feature]} * layout.columns_of(feature);
    return {};
  }

  /// Checks the full batch's side, and views it as a matrix.
  template <class T>
  Status fit_full(Values<T> values, const char* name, MatrixView<T>& matrix) const {
    Geometry geometry;
    geometry.output = full;
    values.name = name;
    TBE_DETAIL_TRY(values.fit(geometry));
    matrix = {values.data, full.rows, full.cols, geometry.bags.row_stride};
    return {};
  }

  template <class T>
  Status fit_distinct(Values<T> values, const char* name) const {
    Geometry geometry;
    geometry.output = distinct;
    geometry.variable = true;
    values.name = name;
    return values.fit(geometry);
  }
};

template <class index_t, class Device>
Status upload_inverse(const Layout& layout, const DistinctBags<index_t>& bags, const ExpandScratch& scratch,
                      Inverse<index_t>& inverse, const Device& device) {
  const int features = layout.feature_count();
  inverse = {bags.inverse.data(), scratch.features, features,
             features == 0 ? 0 : static_cast<std::int32_t>(bags.inverse.size()) / features};
  DistinctBlock block{};
  const auto next = [&](std::int64_t feature) {
    return block = {block.first_element + std::int64_t{block.bags} * block.dim, block.first_bag + block.bags,
                    bags.batch_sizes[feature], block.column + block.dim,
                    static_cast<std::int32_t>(layout.columns_of(static_cast<int>(feature)))};
  };
  return upload_each(scratch.features, features, next, device);
}

/// Writes 0, and then the sum of `size_of_item` up to and including each item.
template <class Size, class Device>
Status upload_starts(std::int64_t* starts, std::int64_t items, Size size_of_item, const Device& device) {
  std::int64_t start = 0;
  const auto next = [&](std::int64_t item) { return item == 0 ? 0 : start += size_of_item(item - 1); };
  return upload_each(starts, items + 1, next, device);
}

TBE_DETAIL_NAMESPACE_END
