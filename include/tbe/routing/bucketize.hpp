// Splitting every bag among the ranks that hold its rows.
#pragma once

#include "../core/config.hpp"
#include "../core/layout.hpp"
#include "../detail/base/arena.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "detail/describe.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Splits every bag among the ranks that hold its rows. Each rank's part keeps the order of the input, and its ids are
/// counted from the first row of that rank's block. `no_row` goes to rank 0. The keys of a keyed table go to
/// `rank_of_key`, as they are.
/// @param layout The whole tables, not their shards, and the features.
/// @param blocks How each table is cut among the ranks.
/// @param input The bags, in device memory.
/// @param output Receives the bags of each rank in turn, and optionally where each id went.
/// @param workspace Scratch of at least `routing_bytes`, and on CUDA the record that keeps a fault.
/// @param device The device to run on.
/// @return An error if a size, a boundary or a pointer is wrong, or the workspace is too small. An id outside its table
///   is a fault, and is routed as `no_row`. Bad lengths are a fault, after which the output is unspecified.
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
