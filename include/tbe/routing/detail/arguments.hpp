// Checks the arguments of the routing operations, and uploads the host's description of them for the kernels.
#pragma once

#include "../../detail/stages/values.hpp"
#include "calls.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device, class View>
Status check_pointer(const View& view, const char* name) {
  return missing<Device>(view) ? invalid("the {name} are a null pointer").about(name) : Status{};
}

/// How many bags each feature has: `sizes`, or without them an equal share.
struct FeatureBags {
  int features;
  std::int64_t bags;
  Span<const std::int32_t> sizes;

  std::int64_t of(std::int64_t feature) const { return sizes.empty() ? bags / features : sizes[feature]; }

  /// Checks `sizes` alone.
  Status add_up(std::int64_t& total) const {
    if (size_of(sizes) != features) return invalid("there are {} batch sizes, but {} features", sizes.size(), features);
    if (lacks_memory(sizes)) return invalid("the batch sizes are a null pointer");
    total = 0;
    for (int feature = 0; feature < features; ++feature) {
      if (sizes[feature] < 0) return invalid("the batch size of feature {} is {}", feature, sizes[feature]);
      total += sizes[feature];
    }
    return {};
  }

  Status check() const {
    TBE_DETAIL_TRY(check_count("features", features, limits::blocks));
    TBE_DETAIL_TRY(check_count("bags", bags, limits::bags));
    if (sizes.empty()) {
      if (features == 0 ? bags == 0 : bags % features == 0) return {};
      return invalid("there are {} lengths, which {} features cannot share equally", bags, features);
    }
    std::int64_t total = 0;
    TBE_DETAIL_TRY(add_up(total));
    return total == bags ? Status{}
                         : invalid("the batch sizes add up to {} bags, but there are {} lengths", total, bags);
  }
};

/// Checks an input and the output that its indices and weights move to, which must have `output_bags` lengths.
template <class Device, class input_t, class index_t, class length_t>
Status check_jagged(const Jagged<input_t, length_t>& input, const Jagged<index_t, length_t>& output,
                    std::int64_t output_bags, Span<index_t> positions = {}) {
  static_assert(!std::is_const_v<index_t>, "tbe: the output must not be const");
  static_assert(std::is_same_v<const input_t, const index_t>, "tbe: the input and the output must have one index type");
  TBE_DETAIL_TRY(check_count("indices", size_of(output.indices), limits::indices));
  if (size_of(output.lengths) != output_bags)
    return invalid("the output has {} lengths, but needs {}", output.lengths.size(), output_bags);
  if (!input.weights.empty() && input.weights.size() != input.indices.size())
    return invalid("there are {} per-sample weights, but {} indices", input.weights.size(), input.indices.size());
  // With no indices there is no telling whether the input is weighted.
  const std::size_t output_weights = input.weights.empty() ? 0 : output.indices.size();
  if (!input.indices.empty() && output.weights.size() != output_weights)
    return invalid("the output has {} per-sample weights, but needs {}", output.weights.size(), output_weights);
  TBE_DETAIL_TRY(check_pointer<Device>(input.indices, "indices"));
  TBE_DETAIL_TRY(check_pointer<Device>(input.lengths, "lengths"));
  TBE_DETAIL_TRY(check_pointer<Device>(input.weights, "per-sample weights"));
  TBE_DETAIL_TRY(check_pointer<Device>(output.indices, "output's indices"));
  TBE_DETAIL_TRY(check_pointer<Device>(output.lengths, "output's lengths"));
  TBE_DETAIL_TRY(check_pointer<Device>(output.weights, "output's per-sample weights"));
  return check_outputs_apart<Device>({output.indices, output.lengths, output.weights, positions},
                                     {input.indices, input.lengths, input.weights});
}

template <class index_t, class length_t>
Jagged<const index_t, length_t> read_only(const Jagged<index_t, length_t>& bags) {
  return {bags.indices, bags.lengths, bags.weights};
}

inline Status check_limits(const RoutingLimits& sizes) {
  TBE_DETAIL_TRY(check_count("features", sizes.features, limits::blocks));
  TBE_DETAIL_TRY(check_count("bags", sizes.bags, limits::bags));
  TBE_DETAIL_TRY(check_count("indices", sizes.indices, limits::indices));
  if (sizes.ranks < 1) return invalid("there are {} ranks, but the least is 1", sizes.ranks);
  return check_count("blocks (features times ranks)", max<std::int64_t>(sizes.features, 1) * sizes.ranks,
                     limits::blocks);
}

template <class Device>
Status check_record(const RoutingWorkspace& workspace) {
  if (Device::on_host || workspace.record != nullptr) return {};
  return invalid("on this device the workspace needs a record for faults");
}

template <class Scratch, class Device>
Status check_workspace(const RoutingWorkspace& workspace, const RoutingLimits& sizes) {
  TBE_DETAIL_TRY(check_limits(sizes));
  const std::size_t given = missing<Device>(workspace.scratch) ? 0 : workspace.scratch.size();
  TBE_DETAIL_TRY(check_bytes("scratch", given, bytes_for<Scratch>(sizes)));
  return check_record<Device>(workspace);
}

template <class Scratch>
Scratch take_arrays(const RoutingWorkspace& workspace, const RoutingLimits& sizes) {
  Arena arena(workspace.scratch);
  return Scratch(arena, sizes);
}

template <class Device, class Input, class Output>
constexpr void require_integer_views() {
  static_assert(is_index<ElementOf<const Input>> && is_index<ElementOf<Output>>,
                "tbe: lengths and offsets must be std::int32_t or std::int64_t");
  static_assert(can_be_viewed<Output>, "tbe: the output cannot be a temporary container");
  static_assert(!std::is_const_v<ElementOf<Output>>, "tbe: the output must not be const");
  require_device_memory<Device, Output>();
}

template <class Device, class LengthView, class OffsetView>
Status check_lengths_and_offsets(const LengthView& lengths, const OffsetView& offsets) {
  TBE_DETAIL_TRY(check_count("bags", size_of(lengths), limits::bags));
  if (size_of(offsets) != size_of(lengths) + 1)
    return invalid("there are {} offsets, but {} lengths go with {}", offsets.size(), lengths.size(),
                   lengths.size() + 1);
  TBE_DETAIL_TRY(check_pointer<Device>(lengths, "lengths"));
  TBE_DETAIL_TRY(check_pointer<Device>(offsets, "offsets"));
  return check_outputs_apart<Device>({offsets}, {lengths});
}

inline Status check_boundaries(const Layout& layout, const RowBlocks& blocks) {
  if (blocks.boundaries.empty()) return {};
  const std::int64_t needed = layout.table_count() * (std::int64_t{blocks.ranks} + 1);
  if (size_of(blocks.boundaries) != needed)
    return invalid("there are {} boundaries, but {} tables on {} ranks need {}", blocks.boundaries.size(),
                   layout.table_count(), blocks.ranks, needed);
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
    const auto rows = static_cast<std::uint32_t>(layout.table(table).rows);
    const auto block_rows = static_cast<std::uint32_t>(max<std::int64_t>(1, blocks.first_row(layout, table, 1)));
    const std::uint32_t* boundaries = even ? nullptr : scratch.boundaries + feature * stride;
    return {first_bag, rows, block_rows, UINT64_MAX / block_rows, boundaries, layout.table(table).keys.has_value()};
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

  Status fit_distinct(ValueShape values, const char* name) const {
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
