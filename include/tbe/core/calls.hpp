// What an operation hands to its device, once the arguments have been checked. Kernels take these by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "bag_map.hpp"
#include "batch.hpp"
#include "config.hpp"
#include "plan.hpp"
#include "span.hpp"
#include "table_set.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A batch, and the tables that it names.
template <class index_t>
struct Lookup {
  TableList tables;
  Bags bags;
  const index_t* ids;
  std::int64_t id_count;
  Offsets offsets;
  const float* weights;
  Bounds bounds;

  /// Whether `positions`, as read from the offsets, is a possible bag or run of bags.
  TBE_HOST_DEVICE bool holds(Range positions) const {
    // As unsigned numbers, negative ones are too large.
    const auto end = static_cast<std::uint64_t>(positions.end);
    return static_cast<std::uint64_t>(positions.begin) <= end && end <= static_cast<std::uint64_t>(id_count);
  }

  /// The positions from the first bag's start to the last bag's end; none if those two offsets are bad.
  TBE_HOST_DEVICE Range used_positions() const {
    const Range used = bags.count == 0 ? Range{} : positions_of({0, bags.count});
    return holds(used) ? used : Range{};
  }

  TBE_HOST_DEVICE bool in_bags(std::int64_t position) const {
    const Range used = used_positions();
    return position >= used.begin && position < used.end;
  }

  /// The bag that holds a position within the bags. With bad offsets it is still some bag.
  TBE_HOST_DEVICE std::int32_t bag_of(std::int64_t position) const {
    return first_where(0, bags.count - 1, [&](std::int32_t bag) { return offsets[bag + 1] > position; });
  }

  /// The step is left at 0.
  TBE_HOST_DEVICE Fault offsets_fault(std::int64_t bag) const {
    return {Code::bad_offsets, bags.feature_of(bag), bag, offsets[bag], offsets[bag + 1], id_count, 0};
  }

  TBE_HOST_DEVICE Fault id_fault(std::int64_t position) const {
    const std::int32_t bag = bag_of(position);
    const int feature = bags.feature_of(bag);
    return {Code::bad_id, feature, bag, position, ids[position], tables.table_of(feature).rule.rows, 0};
  }

  TBE_HOST_DEVICE Range positions_of(Range bag_range) const { return offsets.between(bag_range); }
};

template <class index_t, class emb_t, class out_t, class Pooling>
struct ForwardCall {
  Lookup<index_t> lookup;
  out_t* output;
  std::int64_t output_elements;  // Those that this batch writes.
};

template <class index_t, class emb_t, class grad_t, class Pooling>
struct WeightGradientCall {
  Lookup<index_t> lookup;
  const grad_t* gradient;
  const std::int32_t* wanted;  // For each feature; null means all.
  std::int64_t gradient_elements;
  float* output;
};

template <class index_t, class Pooling>
struct PlanCall {
  Lookup<index_t> lookup;
  PlanHeader header;
  Span<std::byte> storage;
  Span<std::byte> scratch;
};

/// A plan, and the gradient to sum along it.
template <class grad_t>
struct Reduction {
  TableList tables;
  PlanHeader plan;
  Span<std::byte> plan_storage;
  const grad_t* gradient;
  Span<std::byte> scratch;
};

template <class emb_t, class grad_t, class Optimizer>
struct BackwardCall {
  Reduction<grad_t> reduction;
  Optimizer optimizer;
};

template <class emb_t>
struct UniformCall {
  TableList tables;
  int table;
  float low;
  float high;
  std::uint64_t seed;
};

}  // namespace detail
TBE_NAMESPACE_END
