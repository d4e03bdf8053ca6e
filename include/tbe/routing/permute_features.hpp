// Reordering the features of a fixed or variable batch.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../detail/ops/upload.hpp"
#include "detail/arguments.hpp"
#include "detail/calls.hpp"
#include "detail/describe.hpp"
#include "workspace.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The number of lengths that `permute_features` makes of `input_bags`.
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

/// Copies each feature of `order`, with its lengths, indices and weights. The output may have spare indices; too few
/// are a fault, which says how many it takes. So are lengths that are negative or reach past the input's indices.
/// After a fault the output is unspecified.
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
