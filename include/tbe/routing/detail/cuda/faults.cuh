// Routing kernels only flag their lowest bad place. One thread then describes it, so the record needs no lock.
#pragma once

#include <cstdint>

#include "../../../detail/cuda/runtime.cuh"
#include "../faults.hpp"

TBE_CUDA_NAMESPACE_BEGIN

TBE_DETAIL_DEVICE void flag_place(RoutingRecord* record, std::int64_t place) {
  atomicMax(reinterpret_cast<unsigned long long*>(&record->pending), ~static_cast<unsigned long long>(place));
}

template <class Checks>
struct Inspection {
  Checks checks;
  RoutingRecord* record;
};

template <class Checks>
TBE_DETAIL_KERNEL void flag_faults(const Inspection<Checks> inspection) {
  for_each_thread(inspection.checks.places(), [&](std::int64_t place) {
    if (inspection.checks.fault_at(place).found()) flag_place(inspection.record, place);
  });
}

template <class Checks>
TBE_DETAIL_KERNEL void describe_flagged(const Inspection<Checks> inspection) {
  RoutingRecord& record = *inspection.record;
  if (record.pending == 0) return;
  // An earlier fault stays, since it may be the cause of this one.
  if (!record.fault.found()) record.fault = inspection.checks.fault_at(static_cast<std::int64_t>(~record.pending));
  record.pending = 0;
}

/// Follows a kernel that flags places itself.
template <class Checks, class Tuning>
Status describe(const Checks& checks, RoutingRecord* record, const Queue<Tuning>& queue) {
  return queue.launch(describe_flagged<Checks>, 1, Inspection<Checks>{checks, record}, 1);
}

template <class Checks, class Tuning>
Status inspect(const Checks& checks, RoutingRecord* record, const Queue<Tuning>& queue) {
  TBE_DETAIL_TRY(
      queue.launch(flag_faults<Checks>, queue.blocks_for_threads(checks.places()), Inspection<Checks>{checks, record}));
  return describe(checks, record, queue);
}

TBE_CUDA_NAMESPACE_END
