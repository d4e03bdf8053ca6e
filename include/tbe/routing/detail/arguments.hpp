// The checks that routing operations share.
#pragma once

#include "../../detail/base/arena.hpp"
#include "../../detail/stages/overlap.hpp"
#include "../views.hpp"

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

TBE_DETAIL_NAMESPACE_END
