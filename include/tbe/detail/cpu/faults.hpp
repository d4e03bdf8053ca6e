// The checks of a batch's offsets and lengths, and the way from what a call's tasks found to its result.
#pragma once

#include "../kernels/calls.hpp"
#include "team.hpp"

TBE_CPU_NAMESPACE_BEGIN

TBE_DETAIL_INLINE Status with_step(Fault fault, const TableList& tables) {
  if (tables.step != nullptr) fault.step = __atomic_load_n(&tables.step->step, __ATOMIC_RELAXED);
  return Status(fault);
}

template <class index_t>
TBE_DETAIL_COLD Status failure(Findings findings, const Lookup<index_t>& lookup) {
  if (findings.has_bad_bag()) {
    // The kernels check many offsets at once, so they know that a bag is bad but not which is the first.
    findings = {};
    for (std::int32_t bag = 0; bag < lookup.bags.count && !findings.any(); ++bag) findings.positions_of(lookup, bag);
  }
  return with_step(findings.first(lookup), lookup.tables);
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

/// Refuses the first bag of a sequence feature that is longer than the feature's `max_length`.
template <class index_t>
Status check_lengths(const Lookup<index_t>& lookup) {
  for (int feature = 0; feature < lookup.bags.features; ++feature) {
    if (lookup.tables.poolings[feature] != sequence_kind) continue;
    const std::int32_t max_length = max_length_of(lookup.tables, feature);
    const Range bags = lookup.bags.of(feature);
    for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
      const Fault fault = length_fault(lookup, feature, bag, max_length);
      if (TBE_DETAIL_UNLIKELY(fault.code != Code::ok)) return with_step(fault, lookup.tables);
    }
  }
  return {};
}

template <class offset_t>
bool offsets_rise(const offset_t* offsets, Range bags) {
  // Any value that is negative, or less than the one before, sets the sign bit. This form needs no 64-bit comparison,
  // so it is vectorised on any x86-64.
  using Unsigned = std::make_unsigned_t<offset_t>;
  Unsigned signs = 0;
  for (std::int64_t bag = bags.begin; bag < bags.end; ++bag) {
    const auto end = static_cast<Unsigned>(offsets[bag + 1]);
    signs |= end | (end - static_cast<Unsigned>(offsets[bag]));
  }
  return static_cast<offset_t>(signs) >= 0;
}

template <class index_t>
Status check_offsets(const Lookup<index_t>& lookup, const Team& team) {
  const Range bags{0, lookup.bags.count};
  const void* offsets = lookup.offsets.data();
  const bool rise = all_shares(team, bags, bags.size() * 8, [&](Range share) {
    return lookup.offsets.is_64_bit() ? offsets_rise(static_cast<const std::int64_t*>(offsets), share)
                                      : offsets_rise(static_cast<const std::int32_t*>(offsets), share);
  });
  Findings findings;
  if (!rise || !lookup.holds(lookup.positions_of(bags))) findings.bad_bag(0);
  return report(findings, lookup, nullptr);
}

TBE_CPU_NAMESPACE_END
