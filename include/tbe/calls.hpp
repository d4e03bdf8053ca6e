// For a device of your own: the calls that its `run` receives, and what it may read of them.
//
// Sizes and pointers have been checked by then. Ids and offsets have not: that is the device's part.
#pragma once

#include "detail/kernels/calls.hpp"

TBE_NAMESPACE_BEGIN
namespace calls {

/// A lookup, which a device receives as `run(layout, call)`. Its members are not public: read it with the functions of
/// this namespace. Element types are `float`, Half or BFloat16, whatever type the caller has admitted through StoredAs.
/// For quantized tables `emb_t` is Quantized.
template <class index_t, class emb_t, class out_t, class Pooling>
struct Forward;
/// The first half of a backward pass, which has a batch but no gradient. Its members are not public.
template <class index_t, class Pooling>
struct Plan;
/// The second half of a backward pass, which has the plan's storage, the gradient and the optimizer. Its members are
/// not public.
template <class emb_t, class grad_t, class Optimizer>
struct Backward;

// The batch of a Forward or a Plan, fixed or variable.

/// One bag of a call's batch.
struct Bag {
  int feature;         ///< The feature that it belongs to.
  int table;           ///< The table that the feature reads.
  std::int64_t begin;  ///< The place of its first id among the call's ids.
  std::int64_t end;    ///< The place after its last id.
};

/// The number of bags, over all features, in a Forward or a Plan.
template <class Call>
TBE_HOST_DEVICE std::int32_t bag_count(const Call& call) {
  return call.lookup.bags.count;
}

/// One bag of a Forward or a Plan, counted over all features. Its offsets are as the caller gave them, unchecked.
template <class Call>
TBE_HOST_DEVICE Bag bag(const Call& call, std::int32_t number) {
  const int feature = call.lookup.bags.feature_of(number);
  return {feature, call.lookup.tables.features[feature].table, call.lookup.offsets[number],
          call.lookup.offsets[number + 1]};
}

/// All ids of a Forward or a Plan, as a Span of device memory. They are unchecked.
template <class Call>
TBE_HOST_DEVICE auto ids(const Call& call) {
  return Span(call.lookup.ids, call.lookup.id_count);
}

/// The per-sample weights of a Forward or a Plan, one for each id, or null if there are none.
template <class Call>
TBE_HOST_DEVICE const float* weights(const Call& call) {
  return call.lookup.weights;
}

/// What a Forward or a Plan is to do about an id outside its table.
template <class Call>
TBE_HOST_DEVICE Bounds bounds(const Call& call) {
  return call.lookup.bounds;
}

// Forward.

/// The first weight of a row of a table that is not quantized. `id` must be within the table.
template <class index_t, class emb_t, class out_t, class Pooling>
TBE_HOST_DEVICE const emb_t* row(const Forward<index_t, emb_t, out_t, Pooling>& call, int table, std::int64_t id) {
  return call.lookup.tables.tables[table].template row<const emb_t>(id);
}

/// Where the output of bag `number` starts. Under Sequence, `number` is a place among the ids instead.
template <class index_t, class emb_t, class out_t, class Pooling>
TBE_HOST_DEVICE out_t* output(const Forward<index_t, emb_t, out_t, Pooling>& call, std::int32_t number) {
  const detail::Bags& bags = call.lookup.bags;
  return call.output +
         (detail::pools<Pooling> ? detail::element_of(bags, call.lookup.tables, number) : number * bags.row_stride);
}

// Plan and Backward.

/// The memory in which the device leaves its plan, in any form, for the Backward that follows.
template <class index_t, class Pooling>
Span<std::byte> storage(const Plan<index_t, Pooling>& call) {
  return call.storage;
}
/// The memory in which the device left its plan.
template <class emb_t, class grad_t, class Optimizer>
Span<std::byte> storage(const Backward<emb_t, grad_t, Optimizer>& call) {
  return call.reduction.plan_storage;
}

/// Memory that the device may use until the Plan has run.
template <class index_t, class Pooling>
Span<std::byte> scratch(const Plan<index_t, Pooling>& call) {
  return call.scratch;
}
/// Memory that the device may use until the Backward has run.
template <class emb_t, class grad_t, class Optimizer>
Span<std::byte> scratch(const Backward<emb_t, grad_t, Optimizer>& call) {
  return call.reduction.scratch;
}

/// Where the gradient of bag `number` starts. Under Sequence, `number` is a place among the ids instead.
template <class emb_t, class grad_t, class Optimizer>
TBE_HOST_DEVICE const grad_t* gradient(const Backward<emb_t, grad_t, Optimizer>& call, std::int32_t number) {
  const detail::Reduction<grad_t>& own = call.reduction;
  const detail::Bags& bags = own.plan.geometry.bags;
  return own.gradient + (own.plan.pooled ? detail::element_of(bags, own.tables, number) : number * bags.row_stride);
}

/// The first weight of a row that is to be updated. `id` must be within the table.
template <class emb_t, class grad_t, class Optimizer>
TBE_HOST_DEVICE emb_t* row(const Backward<emb_t, grad_t, Optimizer>& call, int table, std::int64_t id) {
  return call.reduction.tables.tables[table].template row<emb_t>(id);
}

/// The first float of one of a table's state slots.
template <class emb_t, class grad_t, class Optimizer>
TBE_HOST_DEVICE float* state(const Backward<emb_t, grad_t, Optimizer>& call, int table, int slot) {
  return call.reduction.tables.tables[table].state[slot];
}

/// The optimizer to step. The rate in force is in the step record.
template <class emb_t, class grad_t, class Optimizer>
TBE_HOST_DEVICE const Optimizer& optimizer(const Backward<emb_t, grad_t, Optimizer>& call) {
  return call.optimizer;
}

/// The step record, in device memory. The device advances its `step`.
template <class emb_t, class grad_t, class Optimizer>
TBE_HOST_DEVICE StepRecord* step_record(const Backward<emb_t, grad_t, Optimizer>& call) {
  return call.reduction.tables.step;
}

}  // namespace calls
TBE_NAMESPACE_END
