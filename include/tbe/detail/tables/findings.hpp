// The one fault protocol. A kernel notes what it finds as it goes, and never stops for it. At its end the first finding
// becomes a Fault, which the CPU returns and a device that runs behind the host keeps in a FaultRecord.
#pragma once

#include "../../core/batch.hpp"
#include "../base/queues.hpp"
#include "descriptors.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A row as an entry of a list or of a sparse gradient names it.
struct NamedRow {
  std::int64_t table;
  std::int64_t row;
  std::int64_t entry;
};

TBE_HOST_DEVICE Fault entry_fault(Code code, const NamedRow& named, std::int64_t value, std::int64_t limit) {
  return {code, 0, 0, 0, value, limit, 0, named.table, named.row, static_cast<std::int32_t>(named.entry)};
}

/// `number` is the limit that the entry breaks, or its cache slot.
TBE_HOST_DEVICE Fault row_fault(Code code, const NamedRow& named, std::int64_t number = 0) {
  return code == Code::bad_slot ? entry_fault(code, named, number, 0) : entry_fault(code, named, 0, number);
}

TBE_HOST_DEVICE Fault size_fault(std::int64_t given, std::int64_t needed) {
  return {Code::bad_size, 0, 0, 0, given, needed};
}

/// `value` is a count, if no entry is named, or else a start that leaves no room for `dim` floats.
TBE_HOST_DEVICE Fault gradient_fault(std::int32_t gradient, const NamedRow& at, std::int64_t value = 0, int dim = 0) {
  Fault fault = entry_fault(Code::bad_gradient, at, value, dim);
  fault.gradient = gradient;
  return fault;
}

struct RoutingNumbers {
  std::int64_t feature;
  std::int64_t bag;
  std::int64_t position;
  std::int64_t value;
  std::int64_t limit;
};

TBE_HOST_DEVICE Fault routing_fault(RoutingCheck check, const RoutingNumbers& at) {
  const Code code = check >= RoutingCheck::bad_id ? Code::bad_id : Code::invalid_argument;
  Fault fault{code, at.feature, at.bag, at.position, at.value, at.limit};
  fault.routing = static_cast<std::int32_t>(check);
  return fault;
}

/// What a thread or a task has found wrong with a batch. It is two words, so that it costs a hot loop next to nothing.
class Findings {
 public:
  TBE_HOST_DEVICE void bad_id(std::int64_t position) {
    ++bad_ids_;
    first_ = min(first_, static_cast<std::uint32_t>(position) | id_flag);
  }
  TBE_HOST_DEVICE void bad_bag(std::int64_t bag) { first_ = min(first_, static_cast<std::uint32_t>(bag)); }

  /// Notes the id at `position` if it is bad.
  TBE_HOST_DEVICE void note(const Resolved& id, std::int64_t position) {
    if (TBE_DETAIL_UNLIKELY(id.bad)) bad_id(position);
  }

  /// A bag's positions, or none if its offsets are bad.
  template <class Lookup>
  TBE_HOST_DEVICE Range positions_of(const Lookup& lookup, std::int32_t bag) {
    const Range positions = lookup.positions_of({bag, bag + 1});
    if (TBE_DETAIL_LIKELY(lookup.holds(positions))) return positions;
    bad_bag(bag);
    return {};
  }

  /// Takes in the findings of a task, while other threads of the host may be doing the same.
  void merge(const Findings& other) {
    if (TBE_DETAIL_LIKELY(!other.any())) return;
    __atomic_fetch_add(&bad_ids_, other.bad_ids_, __ATOMIC_RELAXED);
    lower_to(first_, other.first_);
  }

  TBE_HOST_DEVICE bool any() const { return first_ != nothing; }
  TBE_HOST_DEVICE bool has_bad_bag() const { return first_ < id_flag; }

  /// Bad offsets fail a call under any bounds, since they decide which ids are in a bag at all.
  TBE_HOST_DEVICE bool fail(Bounds bounds) const { return has_bad_bag() || (any() && bounds == Bounds::fail); }

  /// What a call that does not fail adds to SkippedIds.
  TBE_HOST_DEVICE std::uint32_t skipped(Bounds bounds) const { return bounds == Bounds::skip ? bad_ids_ : 0; }

  /// The lowest bad bag, or else the lowest bad id.
  template <class Lookup>
  TBE_HOST_DEVICE Fault first(const Lookup& lookup) const {
    return has_bad_bag() ? lookup.offsets_fault(first_) : lookup.id_fault(first_ - id_flag);
  }

 private:
  static constexpr std::uint32_t id_flag = 0x80000000U;
  static constexpr std::uint32_t nothing = 0xffffffffU;

  std::uint32_t first_ = nothing;  // A bag, or a flagged position.
  std::uint32_t bad_ids_ = 0;
};

/// Moves a record's fault while no kernel is writing it.
struct TakeFaultCall {
  FaultRecord* record;
  Fault* to;
  bool lets_update;  // It also drops `stops_update`.
};

/// Waits for the device, then returns the fault in `record` and clears it. The caller now knows of a routing fault, so
/// that no longer stops the next update.
template <class Device>
Status take_fault(FaultRecord* record, const Device& device) {
  FaultRecord copy;
  TBE_DETAIL_TRY(device.copy(&copy, record, offsetof(FaultRecord, lock)));
  if (copy.fault.code == Code::ok && copy.stops_update.code == Code::ok) return {};
  FaultRecord cleared{};
  if constexpr (has_queues<Device>) {
    // A kernel on another stream may have been writing the first copy, and may write again before the clearing.
    TBE_DETAIL_TRY(device.run(TakeFaultCall{record, &record->taken, true}));
    TBE_DETAIL_TRY(device.copy(&cleared.taken, &record->taken, sizeof(Fault)));
  } else {
    TBE_DETAIL_TRY(device.copy(record, &cleared, offsetof(FaultRecord, lock)));
  }
  return Status(cleared.taken.code != Code::ok ? cleared.taken : copy.fault);
}

/// Lookups on other threads of the host may be counting.
template <class Device>
Status read_skipped(const FaultRecord* record, SkippedIds& skipped, [[maybe_unused]] const Device& device) {
  if constexpr (Device::on_host && Device::has_data) {
    skipped = {__atomic_load_n(&record->skipped.forward, __ATOMIC_RELAXED),
               __atomic_load_n(&record->skipped.backward, __ATOMIC_RELAXED)};
    return {};
  } else {
    return device.copy(&skipped, &record->skipped, sizeof skipped);
  }
}

TBE_DETAIL_NAMESPACE_END
