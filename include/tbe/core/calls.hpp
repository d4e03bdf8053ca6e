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
    return positions.begin >= 0 && positions.begin <= positions.end && positions.end <= id_count;
  }

  TBE_HOST_DEVICE Range positions_of(Range bag_range) const {
    return {offsets[bag_range.begin], offsets[bag_range.end]};
  }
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
