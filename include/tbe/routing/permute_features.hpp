// Reordering the features of a fixed or variable batch.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../detail/base/arena.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "detail/describe.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// Counts the bags, and so the lengths, that `permute_features` writes.
/// @param order Which features it takes.
/// @param input_bags The bags of the input, over all features.
/// @param output_bags Receives the result.
/// @return An error if the order names a feature that the input lacks, or the sizes do not fit each other or are past a
///   limit.
inline Status permuted_bags(const FeatureOrder& order, std::int64_t input_bags, std::int64_t& output_bags) {
  const detail::FeatureBags bags{order.features, input_bags, order.batch_sizes};
  TBE_DETAIL_TRY(bags.check());
  TBE_DETAIL_TRY(detail::check_count("features", detail::size_of(order.sources), limits::blocks));
  if (detail::lacks_memory(order.sources)) return detail::invalid("the sources are a null pointer");
  std::int64_t total = 0;
  for (const std::int32_t& source : order.sources) {
    if (source < 0 || source >= order.features) {
      return detail::invalid("output feature {} takes feature {}, but the input has {}", &source - order.sources.data(),
                             source, order.features);
    }
    total += bags.of(source);
  }
  TBE_DETAIL_TRY(detail::check_count("bags", total, limits::bags));
  output_bags = total;
  return {};
}

/// Reorders, repeats or drops the features of a fixed or variable batch, with their lengths, indices and weights.
/// @param order Which features to take.
/// @param input The bags, in device memory.
/// @param output Receives them. It has as many lengths as `permuted_bags` says, and may have spare indices.
/// @param workspace Scratch of at least `routing_bytes`, and on CUDA the record that keeps a fault.
/// @param device The device to run on.
/// @return An error if the order, a size or a pointer is wrong, or the workspace is too small. Too few output indices
///   are a fault that says how many it takes. Lengths that are negative or reach past the input's indices are also a
///   fault. After a fault the output is unspecified.
template <class input_t, class index_t, class length_t, class Device>
Status permute_features(const FeatureOrder& order, const Jagged<input_t, length_t>& input,
                        const Jagged<index_t, length_t>& output, const RoutingWorkspace& workspace,
                        const Device& device) {
  const detail::FeatureBags bags{order.features, detail::size_of(input.lengths), order.batch_sizes};
  std::int64_t output_bags = 0;
  TBE_DETAIL_TRY(permuted_bags(order, bags.bags, output_bags));
  TBE_DETAIL_TRY(detail::check_jagged<Device>(input, output, output_bags));
  const int outputs = static_cast<int>(order.sources.size());
  const RoutingLimits sizes{detail::max(order.features, outputs), bags.bags, detail::size_of(input.indices)};
  TBE_DETAIL_TRY(detail::check_workspace<detail::ReorderScratch, Device>(workspace, sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::ReorderScratch>(workspace, sizes);
  const auto source_of = [&](std::int64_t feature) { return order.sources[feature]; };
  const auto input_size = [&](std::int64_t feature) { return bags.of(feature); };
  const auto output_size = [&](std::int64_t feature) { return bags.of(source_of(feature)); };
  TBE_DETAIL_TRY(detail::upload_each(scratch.sources, outputs, source_of, device));
  TBE_DETAIL_TRY(detail::upload_starts(scratch.input_bag_starts, order.features, input_size, device));
  TBE_DETAIL_TRY(detail::upload_starts(scratch.output_bag_starts, outputs, output_size, device));
  return device.run(detail::PermuteFeaturesCall<index_t, length_t>{detail::read_only(input), output, order.features,
                                                                   outputs, scratch, workspace.record});
}

}  // namespace ops
TBE_NAMESPACE_END
