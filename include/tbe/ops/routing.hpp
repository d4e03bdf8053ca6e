// The operations that sharding needs. None knows of a transport.
//
// None works in place. The CPU returns bad data as an error, and a device that runs behind the host keeps
// it in the workspace's record. Either way nothing outside the arguments is touched.
#pragma once

#include "../routing/detail/arguments.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// @name Routing
/// Lengths, offsets and the bags of an `input` are in device memory. Each operation refuses a size or a pointer that is
/// wrong, and a workspace that is too small for it.
/// @{

/// Works out a size of scratch that serves every routing operation up to some limits, on every device.
/// @return An error if a limit is negative or too large, or there is no rank.
inline Status routing_bytes(const RoutingLimits& largest, std::size_t& bytes) {
  TBE_DETAIL_TRY(detail::check_limits(largest));
  bytes =
      std::max({detail::bytes_for<detail::ReorderScratch>(largest), detail::bytes_for<detail::BucketScratch>(largest),
                detail::bytes_for<detail::ExpandBackwardScratch>(largest)});
  return {};
}

/// Waits for the device, then returns its failure, or the first fault in the workspace's record, which it clears. On
/// the CPU there is none, since every operation returns its own. It refuses a workspace that lacks a record if the
/// device needs one.
template <class Device>
Status synchronize(const RoutingWorkspace& workspace, const Device& device) {
  TBE_DETAIL_TRY(detail::check_record<Device>(workspace));
  return Device::on_host ? Status{} : detail::take_fault(workspace.record, device);
}

/// Turns the lengths of bags into offsets, of which there is one more, so that `[2, 0, 3]` gives `[0, 2, 2, 5]`. Either
/// side may be int32 or int64. A negative length, or a sum that the offsets' type cannot hold, is a fault that leaves
/// them unspecified.
template <class Lengths, class Output, class Device>
Status lengths_to_offsets(const Lengths& lengths, Output&& offsets, const RoutingWorkspace& workspace,
                          const Device& device) {
  detail::require_integer_views<Device, Lengths, Output>();
  using offset_t = detail::ElementOf<Output>;
  const RoutingLimits sizes{0, detail::size_of(lengths)};
  TBE_DETAIL_TRY(detail::check_lengths_and_offsets<Device>(lengths, offsets));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ScanScratch, Device>(workspace, sizes));
  return device.run(detail::LengthsToOffsetsCall<std::remove_const_t<detail::ElementOf<const Lengths>>, offset_t>{
      {lengths, offsets.data(), detail::largest_of<offset_t>, detail::RoutingCheck::past_offset_type},
      detail::take_arrays<detail::ScanScratch>(workspace, sizes),
      workspace.record});
}

/// Turns offsets into the lengths of their bags, so that `[0, 2, 2, 5]` gives `[2, 0, 3]`. They need not start at 0.
/// Either side may be int32 or int64. Of the workspace it uses only the record, which keeps a fault on CUDA. Offsets
/// that are negative or fall, or a length that its type cannot hold, are a fault.
template <class Input, class Output, class Device>
Status offsets_to_lengths(const Input& offsets, Output&& lengths, const RoutingWorkspace& workspace,
                          const Device& device) {
  detail::require_integer_views<Device, Input, Output>();
  TBE_DETAIL_TRY(detail::check_lengths_and_offsets<Device>(lengths, offsets));
  TBE_DETAIL_TRY(detail::check_record<Device>(workspace));
  using offset_t = std::remove_const_t<detail::ElementOf<const Input>>;
  using Call = detail::OffsetsToLengthsCall<offset_t, detail::ElementOf<Output>>;
  return device.run(Call{offsets.data(), lengths, workspace.record});
}

/// Counts the bags, and so the lengths, that `permute_features` writes for an input with `input_bags` in all.
/// @return An error if the order names a feature that the input lacks, or the sizes do not fit each other or are past a
///   limit.
inline Status permuted_bags(const FeatureOrder& order, std::int64_t input_bags, std::int64_t& output_bags) {
  const detail::FeatureBags bags{order.features, input_bags, order.batch_sizes};
  TBE_DETAIL_TRY(bags.check());
  TBE_DETAIL_TRY(detail::check_count("features", detail::size_of(order.sources), limits::blocks));
  if (detail::lacks_memory(order.sources)) return detail::invalid("the sources are a null pointer");
  std::int64_t total = 0;
  for (const std::int32_t& source : order.sources) {
    if (source < 0 || source >= order.features)
      return detail::invalid("output feature {} takes feature {}, but the input has {}", &source - order.sources.data(),
                             source, order.features);
    total += bags.of(source);
  }
  TBE_DETAIL_TRY(detail::check_count("bags", total, limits::bags));
  output_bags = total;
  return {};
}

/// Reorders, repeats or drops the features of a fixed or variable batch, with their lengths, indices and weights.
/// `output` has as many lengths as `permuted_bags` says, and may have spare indices.
/// @return An error if the order is wrong. Too few output indices are a fault that says how many it takes. Lengths that
///   are negative or reach past the input's indices are also a fault. After a fault the output is unspecified.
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

/// Splits every bag among the ranks that hold its rows. Each rank's part keeps the order of the input, and its ids are
/// counted from the first row of that rank's block. `no_row` goes to rank 0. The keys of a keyed table go to
/// `rank_of_key`, as they are. `layout` has the whole tables, not their shards. `output` receives the bags of each rank
/// in turn, and optionally where each id went.
/// @return An error if a boundary is wrong. An id outside its table is a fault, and is routed as `no_row`. Bad lengths
///   are a fault, after which the output is unspecified.
template <class input_t, class index_t, class length_t, class Device>
Status bucketize(const Layout& layout, const RowBlocks& blocks, const Jagged<input_t, length_t>& input,
                 const Buckets<index_t, length_t>& output, const RoutingWorkspace& workspace, const Device& device) {
  TBE_DETAIL_TRY(layout.status());
  const detail::FeatureBags bags{layout.feature_count(), detail::size_of(input.lengths), blocks.batch_sizes};
  const RoutingLimits sizes{bags.features, bags.bags, detail::size_of(input.indices), blocks.ranks};
  TBE_DETAIL_TRY(detail::check_limits(sizes));
  TBE_DETAIL_TRY(bags.check());
  TBE_DETAIL_TRY(detail::check_boundaries(layout, blocks));
  TBE_DETAIL_TRY(detail::check_jagged<Device>(input, output.bags, bags.bags * blocks.ranks, output.positions));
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

/// Works out the shape of `expand`'s output, `[samples of the full batch, total dim]`, from sizes and widths alone.
/// @return An error if the sizes do not fit the layout's features, or are past a limit.
template <class index_t>
Status expanded_shape(const Layout& layout, const DistinctBags<index_t>& bags, Shape& shape) {
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  shape = expansion.full;
  return {};
}

/// Undoes a deduplication: it gives each sample the output of its distinct bag. An inverse index of `no_row` gives
/// zeros. Of the layout, only the widths of the features matter.
///
/// `input` is the flat output of the distinct bags, with one block for each feature, as a variable batch of one rank
/// gives it. `output` receives the full batch's matrix, in the shape of `expanded_shape` and the input's element type.
/// An inverse index outside its feature's bags is a fault, and gives zeros.
template <class index_t, class Input, class Output, class Device>
Status expand(const Layout& layout, const DistinctBags<index_t>& bags, const Input& input, Output&& output,
              const RoutingWorkspace& workspace, const Device& device) {
  const auto distinct = detail::values_of<Device>(input);
  const auto full = detail::output_of<Device>(std::forward<Output>(output));
  using value_t = detail::ValueType<decltype(full)>;
  static_assert(std::is_same_v<detail::ValueType<decltype(distinct)>, value_t>,
                "tbe: expand copies rows, so its input and output must have one element type");
  detail::ExpandCall<index_t, value_t> call{{}, distinct.data, {}, workspace.record};
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  TBE_DETAIL_TRY(expansion.fit_distinct(distinct, "input"));
  TBE_DETAIL_TRY(expansion.fit_full(full, "output", call.full));
  TBE_DETAIL_TRY(detail::check_pointer<Device>(bags.inverse, "inverse indices"));
  TBE_DETAIL_TRY(
      detail::check_outputs_apart<Device>({call.full}, {Span(distinct.data, expansion.distinct.cols), bags.inverse}));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ExpandScratch, Device>(workspace, expansion.sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::ExpandScratch>(workspace, expansion.sizes);
  TBE_DETAIL_TRY(detail::upload_inverse(layout, bags, scratch, call.inverse, device));
  return device.run(call);
}

/// Computes the flat gradient of `expand`'s input, from the same `layout` and `bags` and the gradient of its matrix.
/// Each distinct bag gets the sum of its samples' gradients, or zeros. Sums are in fp32 and in the order of the
/// samples, so all devices give the same bits. An inverse index outside its feature's bags is a fault, and adds
/// nothing.
template <class index_t, class Gradient, class Output, class Device>
Status expand_backward(const Layout& layout, const DistinctBags<index_t>& bags, const Gradient& gradient,
                       Output&& output, const RoutingWorkspace& workspace, const Device& device) {
  const auto full = detail::values_of<Device>(gradient);
  const auto distinct = detail::output_of<Device>(std::forward<Output>(output));
  MatrixView<std::remove_pointer_t<decltype(full.data)>> matrix;
  detail::Expansion expansion;
  TBE_DETAIL_TRY(expansion.measure(layout, bags));
  TBE_DETAIL_TRY(expansion.fit_full(full, "gradient", matrix));
  TBE_DETAIL_TRY(expansion.fit_distinct(distinct, "output"));
  TBE_DETAIL_TRY(detail::check_pointer<Device>(bags.inverse, "inverse indices"));
  const Span sums(distinct.data, expansion.distinct.cols);
  TBE_DETAIL_TRY(detail::check_outputs_apart<Device>({sums}, {matrix, bags.inverse}));
  TBE_DETAIL_TRY(detail::check_workspace<detail::ExpandBackwardScratch, Device>(workspace, expansion.sizes));
  if (!Device::has_data) return {};

  const auto scratch = detail::take_arrays<detail::ExpandBackwardScratch>(workspace, expansion.sizes);
  detail::Inverse<index_t> inverse{};
  TBE_DETAIL_TRY(detail::upload_inverse(layout, bags, scratch, inverse, device));
  using Call =
      detail::ExpandBackwardCall<index_t, detail::ValueType<decltype(full)>, detail::ValueType<decltype(distinct)>>;
  return device.run(
      Call{inverse, matrix, sums, static_cast<std::int32_t>(expansion.sizes.bags), scratch, workspace.record});
}

/// @}

}  // namespace ops
TBE_NAMESPACE_END
