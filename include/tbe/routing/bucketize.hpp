// Splitting every bag among the ranks that hold its rows.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/ops/upload.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status check_boundaries(const Layout& layout, const RowBlocks& blocks) {
  if (blocks.boundaries.empty()) return {};
  const std::int64_t needed = layout.table_count() * (std::int64_t{blocks.ranks} + 1);
  if (size_of(blocks.boundaries) != needed) {
    return invalid("there are {} boundaries, but {} tables on {} ranks need {}", blocks.boundaries.size(),
                   layout.table_count(), blocks.ranks, needed);
  }
  if (lacks_memory(blocks.boundaries)) return invalid("the boundaries are a null pointer");
  for (int table = 0; table < layout.table_count(); ++table) {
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
    if (feature == bags.features) return {first_bag, 0, 0, 0, nullptr};
    const int table = layout.table_of(static_cast<int>(feature));
    const auto block_rows = static_cast<std::uint32_t>(max<std::int64_t>(1, blocks.first_row(layout, table, 1)));
    return {first_bag, static_cast<std::uint32_t>(layout.table(table).rows), block_rows, UINT64_MAX / block_rows,
            even ? nullptr : scratch.boundaries + feature * stride};
  };
  const auto boundary = [&](std::int64_t index) {
    return static_cast<std::uint32_t>(
        blocks.first_row(layout, layout.table_of(static_cast<int>(index / stride)), static_cast<int>(index % stride)));
  };
  TBE_DETAIL_TRY(upload_each(scratch.features, bags.features + 1, blocks_of, device));
  return upload_each(scratch.boundaries, even ? 0 : bags.features * stride, boundary, device);
}

}  // namespace detail

namespace ops {

/// Makes of each bag one for each rank, with the ids of that rank's block counted from the block's first row, in the
/// order of the input. `layout` has the whole tables. `no_row` goes to rank 0.
///
/// An id outside its table is a fault, and is routed as `no_row`. After bad lengths the output is unspecified.
template <class input_t, class index_t, class length_t, class Device>
Status bucketize(const Layout& layout, const RowBlocks& blocks, const Jagged<input_t, length_t>& input,
                 const Buckets<index_t, length_t>& output, const RoutingWorkspace& workspace, const Device& device) {
  TBE_DETAIL_TRY(layout.status());
  const detail::FeatureBags bags{layout.feature_count(), detail::size_of(input.lengths), blocks.batch_sizes};
  const RoutingLimits sizes{bags.features, bags.bags, detail::size_of(input.indices), blocks.ranks};
  TBE_DETAIL_TRY(detail::check_limits(sizes));
  TBE_DETAIL_TRY(bags.check());
  TBE_DETAIL_TRY(detail::check_boundaries(layout, blocks));
  TBE_DETAIL_TRY(detail::check_jagged<Device>(input, output.bags, bags.bags * blocks.ranks));
  if (output.bags.indices.size() != input.indices.size())
    return detail::invalid("the output has {} indices, but the input has {}", output.bags.indices.size(),
                           sizes.indices);
  if (!output.positions.empty() && output.positions.size() != input.indices.size())
    return detail::invalid("there are {} positions, but {} indices", output.positions.size(), sizes.indices);
  TBE_DETAIL_TRY(detail::check_pointer<Device>(output.positions, "positions"));
  TBE_DETAIL_TRY(detail::check_workspace<detail::BucketScratch, Device>(workspace, sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::BucketScratch>(workspace, sizes);
  TBE_DETAIL_TRY(detail::upload_blocks(layout, blocks, bags, scratch, device));
  return device.run(detail::BucketizeCall<index_t, length_t>{detail::read_only(input), output, bags.features,
                                                             blocks.ranks, scratch, workspace.record});
}

}  // namespace ops
TBE_NAMESPACE_END
