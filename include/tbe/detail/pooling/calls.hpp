// What both devices need for Max and for sequences beside pooled features.
//
// The gradient of Max goes to the rows that hold the maxima, which depend on the tables and so cannot be planned. The
// plan therefore keeps a copy of the batch, and the backward pass looks those rows up again before any of them moves.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/plan.hpp"
#include "../calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Copies a batch to `kept`, and sets its functions.
template <class index_t, class emb_t, class Pooling>
struct KeepCall {
  Lookup<index_t> lookup;
  KeptBatch* kept;  // On the host.
};

/// The batch that a plan has kept. Its faults are the plan's to report.
inline Lookup<std::int64_t> kept_lookup(const TableList& tables, const PlanHeader& plan) {
  const Span<const std::int64_t> offsets(plan.kept.offsets, plan.capacity.bags + 1);
  return {tables, plan.geometry.bags, plan.kept.ids, plan.capacity.indices, offsets, nullptr, Bounds::skip};
}

/// The most ids in a bag of a sequence feature.
TBE_HOST_DEVICE std::int32_t max_length_of(const TableList& tables, int feature) {
  return tables.features[feature].columns.count / tables.table_of(feature).dim;
}

/// The fault of a sequence feature's bag that is too long, if it is. Bad offsets are another's to report.
template <class index_t>
TBE_HOST_DEVICE Fault length_fault(const Lookup<index_t>& lookup, int feature, std::int64_t bag,
                                   std::int32_t max_length) {
  const Range positions = lookup.positions_of({bag, bag + 1});
  if (TBE_DETAIL_LIKELY(!lookup.holds(positions) || positions.size() <= max_length)) return {};
  return {Code::bad_length, feature,    bag, positions.begin,
          positions.size(), max_length, 0,   lookup.tables.features[feature].table};
}

}  // namespace detail
TBE_NAMESPACE_END
