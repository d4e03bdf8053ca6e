// From what the kernels counted to an error. They only notice a fault; a plain scan then finds the first.
#pragma once

#include <atomic>
#include <cstdint>

#include "../../core/status.hpp"
#include "../calls.hpp"
#include "abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// What a kernel found wrong in its share of a batch.
struct Tally {
  std::int64_t bad_ids = 0;
  bool bad_offsets = false;
};

/// Bad offsets come first, since they decide which ids are in a bag at all.
template <class index_t>
TBE_DETAIL_COLD Fault first_fault(const Lookup<index_t>& lookup) {
  for (std::int64_t bag = 0; bag < lookup.bags.count; ++bag) {
    if (!lookup.holds(lookup.positions_of({bag, bag + 1}))) return lookup.offsets_fault(bag);
  }
  for (int feature = 0; feature < lookup.bags.features; ++feature) {
    const Range positions = lookup.positions_of(lookup.bags.of(feature));
    for (std::int64_t position = positions.begin; position < positions.end; ++position) {
      const TableInfo& table = lookup.tables.table_of(feature);
      if (table.storage.pruning.find(table.rule, lookup.ids[position]) == Pruning::bad)
        return lookup.id_fault(position);
    }
  }
  return {};
}

/// The tallies of all of a call's tasks.
class Verdict {
 public:
  void add(const Tally& tally) {
    if (tally.bad_ids != 0) bad_ids_.fetch_add(tally.bad_ids, std::memory_order_relaxed);
    if (tally.bad_offsets) bad_offsets_.store(true, std::memory_order_relaxed);
  }

  /// Skipped ids are added to `skipped`, unless it is null.
  template <class index_t>
  Status status(const Lookup<index_t>& lookup,
                std::uint64_t* skipped) const {  // NOLINT(readability-non-const-parameter)
    const auto bad_ids = static_cast<std::uint64_t>(bad_ids_.load());
    if (bad_offsets_ || (bad_ids != 0 && lookup.bounds == Bounds::fail)) {
      Fault fault = first_fault(lookup);
      if (lookup.tables.step != nullptr) fault.step = __atomic_load_n(&lookup.tables.step->step, __ATOMIC_RELAXED);
      return Status(fault);
    }
    if (bad_ids != 0 && lookup.bounds == Bounds::skip && skipped != nullptr)
      __atomic_fetch_add(skipped, bad_ids, __ATOMIC_RELAXED);
    return {};
  }

 private:
  std::atomic<std::int64_t> bad_ids_{0};
  std::atomic<bool> bad_offsets_{false};
};

TBE_CPU_NAMESPACE_END
