// From what a call's tasks found to its result.
#pragma once

#include <cstdint>

#include "../../core/status.hpp"
#include "../calls.hpp"
#include "abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class index_t>
TBE_DETAIL_COLD Status failure(Findings findings, const Lookup<index_t>& lookup) {
  if (findings.has_bad_bag()) {
    // The kernels check many offsets at once, so they know that a bag is bad but not which is the first.
    findings = {};
    for (std::int32_t bag = 0; bag < lookup.bags.count && !findings.any(); ++bag) findings.positions_of(lookup, bag);
  }
  Fault fault = findings.first(lookup);
  if (lookup.tables.step != nullptr) fault.step = __atomic_load_n(&lookup.tables.step->step, __ATOMIC_RELAXED);
  return Status(fault);
}

/// Skipped ids are added to `skipped`, unless it is null.
template <class index_t>
// NOLINTNEXTLINE(readability-non-const-parameter): the atomic writes it
Status report(const Findings& findings, const Lookup<index_t>& lookup, std::uint64_t* skipped) {
  if (TBE_DETAIL_LIKELY(!findings.any())) return {};
  if (findings.fail(lookup.bounds)) return failure(findings, lookup);
  if (skipped != nullptr) __atomic_fetch_add(skipped, findings.skipped(lookup.bounds), __ATOMIC_RELAXED);
  return {};
}

TBE_CPU_NAMESPACE_END
