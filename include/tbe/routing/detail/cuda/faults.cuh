// Routing kernels only flag their lowest bad place. One thread then describes it, and records it as any fault.
#pragma once

#include "../../../detail/cuda/faults.cuh"

TBE_CUDA_NAMESPACE_BEGIN

TBE_DETAIL_DEVICE void flag_place(FaultRecord* record, std::int64_t place) {
  atomicMax(reinterpret_cast<unsigned long long*>(&record->pending), ~static_cast<unsigned long long>(place));
}

template <class Checks>
struct Inspection {
  Checks checks;
  FaultRecord* record;
};

template <class Checks>
TBE_DETAIL_KERNEL void flag_faults(const Inspection<Checks> inspection) {
  for_each_thread(inspection.checks.places(), [&](std::int64_t place) {
    if (inspection.checks.fault_at(place).code != Code::ok) flag_place(inspection.record, place);
  });
}

template <class Checks>
TBE_DETAIL_KERNEL void describe_flagged(const Inspection<Checks> inspection) {
  FaultRecord& record = *inspection.record;
  if (record.pending == 0) return;
  record_routing_fault(&record, inspection.checks.fault_at(static_cast<std::int64_t>(~record.pending)));
  record.pending = 0;
}

/// Follows a kernel that flags places itself.
template <class Checks, class Tuning>
Status describe(const Checks& checks, FaultRecord* record, const Queue<Tuning>& queue) {
  return queue.launch(describe_flagged<Checks>, 1, Inspection<Checks>{checks, record}, 1);
}

template <class Checks, class Tuning>
Status inspect(const Checks& checks, FaultRecord* record, const Queue<Tuning>& queue) {
  TBE_DETAIL_TRY(
      queue.launch(flag_faults<Checks>, queue.blocks_for_threads(checks.places()), Inspection<Checks>{checks, record}));
  return describe(checks, record, queue);
}

TBE_CUDA_NAMESPACE_END
