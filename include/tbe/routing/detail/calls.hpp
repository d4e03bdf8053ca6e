// What a routing operation hands to its device. The checks of its data are here, so that all devices word them alike:
// each has `places()` things to check, and gives `fault_at(place)`. The lowest place with a fault is reported.
#pragma once

#include "../../detail/tables/findings.hpp"
#include "scratch.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class T>
inline constexpr std::int64_t largest_of = std::numeric_limits<T>::max();

template <class T>
TBE_HOST_DEVICE std::int64_t count_of(Span<T> values) {
  return static_cast<std::int64_t>(values.size());
}

/// Lengths and their running sum, which may wrap around after the first fault.
template <class length_t, class offset_t>
struct LengthSum {
  Span<const length_t> lengths;
  offset_t* offsets;
  std::int64_t limit;
  RoutingCheck past_limit;

  TBE_HOST_DEVICE std::int64_t places() const { return count_of(lengths); }

  TBE_HOST_DEVICE Fault fault_at(std::int64_t bag) const {
    const std::int64_t length = lengths[bag];
    const std::int64_t start = offsets[bag];
    if (length < 0) return routing_fault(RoutingCheck::negative_length, {-1, bag, start, length, 0});
    if (start > limit - length) return routing_fault(past_limit, {-1, bag, start, length, limit});
    return {};
  }
};

template <class index_t, class length_t>
LengthSum<length_t, std::int64_t> length_sum_of(const Jagged<const index_t, length_t>& bags, std::int64_t* offsets) {
  return {bags.lengths, offsets, size_of(bags.indices), RoutingCheck::past_indices};
}

template <class length_t, class offset_t>
struct LengthsToOffsetsCall {
  LengthSum<length_t, offset_t> sum;
  ScanScratch scratch;
  FaultRecord* record;
};

template <class offset_t, class length_t>
struct OffsetsToLengthsCall {
  const offset_t* offsets;
  Span<length_t> lengths;
  FaultRecord* record;

  TBE_HOST_DEVICE std::int64_t places() const { return count_of(lengths); }

  /// Wraps around if the offsets are bad.
  TBE_HOST_DEVICE length_t length_of(std::int64_t bag) const {
    return static_cast<length_t>(static_cast<std::uint64_t>(offsets[bag + 1]) -
                                 static_cast<std::uint64_t>(offsets[bag]));
  }

  TBE_HOST_DEVICE Fault fault_at(std::int64_t bag) const {
    const std::int64_t begin = offsets[bag];
    const std::int64_t end = offsets[bag + 1];
    if (begin < 0 || end < begin) return routing_fault(RoutingCheck::bad_offsets, {-1, bag, begin, end, 0});
    if (end - begin > largest_of<length_t>)
      return routing_fault(RoutingCheck::past_length_type, {-1, bag, begin, end, largest_of<length_t>});
    return {};
  }
};

template <class index_t, class length_t>
struct PermuteFeaturesCall {
  Jagged<const index_t, length_t> input;
  Jagged<index_t, length_t> output;
  int input_features;
  int output_features;
  ReorderScratch scratch;
  FaultRecord* record;

  TBE_HOST_DEVICE std::int64_t places() const { return 1; }

  TBE_HOST_DEVICE Fault fault_at(std::int64_t /*place*/) const {
    const std::int64_t needed = scratch.output_starts[output_features];
    if (needed > count_of(output.indices))
      return routing_fault(RoutingCheck::small_output, {-1, -1, -1, needed, count_of(output.indices)});
    return {};
  }
};

template <class index_t, class length_t>
struct BucketizeCall {
  Jagged<const index_t, length_t> input;
  Buckets<index_t, length_t> output;
  int features;
  int ranks;
  BucketScratch scratch;
  FaultRecord* record;

  TBE_HOST_DEVICE std::int64_t bags() const { return count_of(input.lengths); }

  TBE_HOST_DEVICE std::int64_t bag_of(std::int64_t position) const {
    return first_where<std::int64_t>(0, bags() - 1,
                                     [&](std::int64_t bag) { return scratch.offsets[bag + 1] > position; });
  }

  TBE_HOST_DEVICE int feature_of(std::int64_t bag) const {
    return first_where(0, features - 1, [&](int feature) { return scratch.features[feature + 1].first_bag > bag; });
  }

  /// The indices that are in a bag. With bad lengths it is still no more than there are.
  TBE_HOST_DEVICE std::int64_t places() const {
    return max<std::int64_t>(0, min(scratch.offsets[bags()], count_of(input.indices)));
  }

  TBE_HOST_DEVICE Fault fault_at(std::int64_t position) const {
    const std::int64_t bag = bag_of(position);
    const int feature = feature_of(bag);
    const FeatureBlocks& blocks = scratch.features[feature];
    if (!blocks.is_bad(input.indices[position])) return {};
    return routing_fault(RoutingCheck::bad_id, {feature, bag, position, input.indices[position], blocks.rows});
  }
};

/// The inverse indices of a deduplicated batch.
template <class index_t>
struct Inverse {
  const index_t* indices;
  const DistinctBlock* blocks;
  int features;
  std::int32_t samples;

  TBE_HOST_DEVICE const index_t* of(std::int64_t feature) const { return indices + feature * samples; }
  TBE_HOST_DEVICE std::int64_t places() const { return std::int64_t{features} * samples; }

  TBE_HOST_DEVICE Fault fault_at(std::int64_t position) const {
    const std::int32_t feature = static_cast<std::int32_t>(position) / samples;
    if (!blocks[feature].is_bad(indices[position])) return {};
    return routing_fault(RoutingCheck::bad_inverse,
                         {feature, position - feature * samples, position, indices[position], blocks[feature].bags});
  }
};

template <class index_t, class value_t>
struct ExpandCall {
  Inverse<index_t> inverse;
  const value_t* distinct;
  MatrixView<value_t> full;
  FaultRecord* record;
};

template <class index_t, class grad_t, class out_t>
struct ExpandBackwardCall {
  Inverse<index_t> inverse;
  MatrixView<const grad_t> full;
  Span<out_t> distinct;
  std::int32_t distinct_bags;
  ExpandBackwardScratch scratch;
  FaultRecord* record;
};

TBE_DETAIL_NAMESPACE_END
