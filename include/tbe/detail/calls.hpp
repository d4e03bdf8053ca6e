// What an operation hands to its device, once the arguments have been checked. Kernels take these by value.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/bag_map.hpp"
#include "../core/batch.hpp"
#include "../core/config.hpp"
#include "../core/plan.hpp"
#include "../core/span.hpp"
#include "../core/table_set.hpp"
#include "fault.hpp"
#include "pooling.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Where the output of any bag starts.
TBE_HOST_DEVICE std::int64_t element_of(const Bags& bags, const TableList& tables, std::int32_t bag) {
  const int feature = bags.feature_of(bag);
  return bags.element_of(bag, feature, tables.features[feature].columns);
}

/// The whole tables, and the caller's ids. A lookup that has only some of the rows, under other ids, calls the rest
/// bad. So it reaches two kinds of memory, and its usual path knows of one.
template <class index_t>
struct Backing {
  const TableInfo* tables;
  const index_t* ids;

  /// The row of an id that seemed bad, or null. If it is bad indeed it is noted, if `notes` is set.
  TBE_HOST_DEVICE const std::byte* row_at(int table, std::int64_t position, Findings& findings,
                                          bool notes = true) const {
    const Resolved id = tables[table].resolver.resolve(ids[position]);
    if (notes) findings.note(id, position);
    return id.present ? tables[table].row(id.row) : nullptr;
  }
};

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
  Backing<index_t> backing{tables.tables, ids};

  /// The same lookup in the caches, which reaches the rows that have no slot through its `backing`.
  Lookup in_slots(const index_t* slots) const {
    Lookup lookup = *this;
    lookup.tables = tables.in_slots();
    lookup.ids = slots;
    return lookup;
  }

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
    const int feature = bags.feature_of(bag);
    return {Code::bad_offsets, feature,  bag, offsets[bag],
            offsets[bag + 1],  id_count, 0,   tables.features[feature].table};
  }

  TBE_HOST_DEVICE Fault id_fault(std::int64_t position) const {
    const std::int32_t bag = bag_of(position);
    const int feature = bags.feature_of(bag);
    const Resolver& resolver = backing.tables[tables.features[feature].table].resolver;
    const std::int64_t id = backing.ids[position];
    // An id within its table is bad only for where the remapping sends it.
    const bool remapped = !resolver.ids.resolve(id).bad;
    return {Code::bad_id,
            feature,
            bag,
            position,
            remapped ? resolver.remapping[id] : id,
            remapped ? resolver.stored_rows : resolver.ids.rows,
            0,
            tables.features[feature].table};
  }

  TBE_HOST_DEVICE Range positions_of(Range bag_range) const { return values_at(offsets, bag_range); }
};

template <class index_t, class emb_t, class grad_t, class Pooling>
struct WeightGradientCall {
  Lookup<index_t> lookup;
  const grad_t* gradient;
  const std::int32_t* wanted;  // For each feature; null means all.
  std::int64_t gradient_elements;
  float* output;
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

}  // namespace detail

// A device of one's own names these three, but reads them only through the functions of calls.hpp.
namespace calls {

template <class index_t, class emb_t, class out_t, class Pooling>
struct Forward {
  detail::Lookup<index_t> lookup;
  out_t* output;
  std::int64_t output_elements;  // Those that this batch writes.
};

template <class index_t, class Pooling>
struct Plan {
  detail::Lookup<index_t> lookup;
  detail::PlanHeader header;
  Span<std::byte> storage;
  Span<std::byte> scratch;
};

template <class emb_t, class grad_t, class Optimizer>
struct Backward {
  detail::Reduction<grad_t> reduction;
  Optimizer optimizer;
  bool marks_changes;  // Some table records its changed rows.
};

}  // namespace calls

namespace detail {

template <class index_t, class emb_t, class out_t, class Pooling>
using ForwardCall = calls::Forward<index_t, emb_t, out_t, Pooling>;
template <class index_t, class Pooling>
using PlanCall = calls::Plan<index_t, Pooling>;
template <class emb_t, class grad_t, class Optimizer>
using BackwardCall = calls::Backward<emb_t, grad_t, Optimizer>;

template <class grad_t>
struct FiniteCall {
  MatrixView<const grad_t> gradient;
  StepRecord* step;
};

}  // namespace detail
TBE_NAMESPACE_END
