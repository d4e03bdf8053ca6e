// Recording the first fault from many threads, and reading it without waiting.
#pragma once

#include <atomic>

#include "../kernels/calls.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

TBE_DETAIL_DEVICE bool has_fault(const FaultRecord& record) { return record.fault.code != Code::ok; }

/// The lanes of a warp take turns, so that none spins on a lock that another, which it holds up, would release.
template <class Body>
TBE_DETAIL_DEVICE void with_lock(FaultRecord* record, Body body) {
  for (unsigned waiting = __activemask(); waiting != 0; waiting &= waiting - 1) {
    if (lane_index() != first_lane(waiting)) continue;
    while (atomicCAS(&record->lock, 0U, 1U) != 0) {
    }
    __threadfence();
    body();
    __threadfence();
    atomicExch(&record->lock, 0U);
  }
}

/// Under the lock.
TBE_DETAIL_DEVICE void set_fault(FaultRecord* record, const Fault& fault) {
  record->fault = fault;
  if (record->alarm != nullptr) *static_cast<volatile std::uint32_t*>(record->alarm) = fault.code != Code::ok ? 1 : 0;
}

/// Keeps the fault of the earliest step, and within a step that of the lowest `place`.
TBE_DETAIL_DEVICE void record_fault_at(FaultRecord* record, const Fault& fault, std::int64_t place) {
  const unsigned long long precedence =
      ~((static_cast<unsigned long long>(fault.step) << 32) + static_cast<unsigned long long>(place));
  auto* highest = reinterpret_cast<unsigned long long*>(&record->precedence);
  if (atomicMax(highest, precedence) >= precedence) return;
  // Only the few threads that were first for a moment come here.
  with_lock(record, [&] {
    if (atomicMax(highest, 0ULL) == precedence) set_fault(record, fault);
  });
}

/// The place of the first entry of a list or a plan, which is past those of bags and ids.
inline constexpr std::int64_t first_entry_place = 0xc0000000;

/// Within a step bad offsets come before bad ids, and then the lowest.
TBE_DETAIL_DEVICE void record_fault(FaultRecord* record, Fault fault, const StepRecord* step) {
  fault.step = step == nullptr ? 0 : step->step;
  std::int64_t place = fault.bag;
  if (fault.code == Code::bad_id) place = 0x80000000 + fault.position;
  if (fault.code == Code::bad_gradient) place = min<std::int64_t>(first_entry_place + 1 + fault.entry, 0xfffffffe);

  if (is_about_listed_rows(fault.code))
    place = first_entry_place + min<std::int64_t>(max(fault.entry, 0), limits::row_ids - 1);
  record_fault_at(record, fault, place);
}

/// Records a fault for the tables, and for the later kernels of a call that has a record of its own.
TBE_DETAIL_DEVICE void refuse(const Fault& fault, const TableList& tables, FaultRecord* own_faults = nullptr) {
  record_fault(tables.faults, fault, tables.step);
  if (own_faults != nullptr) record_fault(own_faults, fault, nullptr);
}

/// An earlier fault stays, since it may be the cause of this one; and for the same reason no later one replaces this.
TBE_DETAIL_DEVICE void record_routing_fault(FaultRecord* record, const Fault& fault) {
  with_lock(record, [&] {
    if (record->stops_update.code == Code::ok) record->stops_update = fault;
    if (record->fault.code != Code::ok) return;
    atomicMax(reinterpret_cast<unsigned long long*>(&record->precedence), ~0ULL);
    set_fault(record, fault);
  });
}

/// Whether an update may go ahead: not if its plan has a fault, nor if a routing operation before it had. Either is
/// recorded again, in case it has been read already. One thread calls this, once for each update. The skip flag
/// was meant for this step, so a failure clears it.
TBE_DETAIL_DEVICE bool may_update(const TableList& tables, const FaultRecord& plan_faults) {
  FaultRecord* record = tables.faults;
  const bool routed = record->stops_update.code == Code::ok;
  if (TBE_DETAIL_UNLIKELY(!routed)) {
    record_routing_fault(record, record->stops_update);
    with_lock(record, [&] { record->stops_update.code = Code::ok; });
  }
  const bool planned = plan_faults.fault.code == Code::ok;
  if (TBE_DETAIL_LIKELY(planned && routed)) return true;
  if (!planned) record_fault(record, plan_faults.fault, tables.step);
  if (tables.step != nullptr) tables.step->skip = 0;
  return false;
}

/// A thread reports once, at its kernel's end. `skipped` may be null. A plan also gives its own record.
template <class index_t>
TBE_DETAIL_DEVICE void report(const Findings& findings, const Lookup<index_t>& lookup, std::uint64_t* skipped,
                              FaultRecord* own_faults = nullptr) {
  if (TBE_DETAIL_LIKELY(!findings.any())) return;
  if (!findings.fail(lookup.bounds)) {
    if (skipped != nullptr) atomicAdd(reinterpret_cast<unsigned long long*>(skipped), findings.skipped(lookup.bounds));
    return;
  }
  refuse(findings.first(lookup), lookup.tables, own_faults);
}

/// Whether none of this thread's share of the bags is a sequence that is too long. A plan gives its own record too.
template <class index_t>
TBE_DETAIL_DEVICE bool check_lengths(const Lookup<index_t>& lookup, FaultRecord* own_faults = nullptr) {
  bool good = true;
  for_each_thread(lookup.bags.count, [&](std::int32_t bag) {
    const int feature = lookup.bags.feature_of(bag);
    if (lookup.tables.poolings[feature] != sequence_kind) return;
    const Fault fault = length_fault(lookup, feature, bag, max_length_of(lookup.tables, feature));
    if (TBE_DETAIL_LIKELY(fault.code == Code::ok)) return;
    good = false;
    refuse(fault, lookup.tables, own_faults);
  });
  return good;
}

template <class Call>
TBE_DETAIL_KERNEL void move_fault(const Call call) {
  with_lock(call.record, [&] {
    *call.to = call.record->fault;
    if (call.lets_update) call.record->stops_update = {};
    if (call.record->fault.code == Code::ok) return;
    set_fault(call.record, {});
    call.record->precedence = 0;
  });
}

template <class Tuning>
Status run(const TakeFaultCall& call, const Queue<Tuning>& queue) {
  return queue.with_threads(1).launch(move_fault, 1, call);
}

/// Reads a fault record without waiting, through page-locked host memory.
class FaultPoller {
 public:
  ~FaultPoller() {
    if (landing_ == nullptr) return;
    const AtHome at_home(home_);
    static_cast<void>(checked(cudaFreeHost(landing_)));
  }

  /// Allocates. Call it once, before the others.
  Status open() {
    TBE_DETAIL_TRY(arrived_.open());
    TBE_DETAIL_TRY(checked(cudaMallocHost(&landing_, sizeof(Landing))));
    *landing_ = {};
    home_ = current_gpu();
    return {};
  }

  /// For `FaultRecord::alarm`.
  std::uint32_t* alarm() const { return &landing_->alarm; }
  /// Whether a fault may be in the record or on its way. Any thread may ask at any time.
  bool is_alarmed() const { return pending_ || __atomic_load_n(alarm(), __ATOMIC_RELAXED) != 0; }

  /// Returns what the previous poll fetched, if it has arrived, and then queues another fetch.
  template <class Device>
  Status poll(FaultRecord* record, const Device& device) {
    const Status fetched = collect();
    if (pending_ || fetched.code() == Code::device_error) return fetched;
    const Queue<typename Device::Tuning> queue{device.stream()};
    TBE_DETAIL_TRY(run(TakeFaultCall{record, &landing_->fault, false}, queue));
    TBE_DETAIL_TRY(arrived_.record(device.stream()));
    pending_ = true;
    return fetched;
  }

  /// One half of `poll` or the other, so that nothing is queued unless there is a fault.
  template <class Device>
  Status answer_alarm(FaultRecord* record, const Device& device) {
    const BesideCaptures beside;
    return pending_ ? collect() : poll(record, device);
  }

  /// Only the first half of `poll`.
  Status collect() {
    if (!pending_) return {};
    const cudaError_t progress = arrived_.query();
    if (progress == cudaErrorNotReady) return {};
    pending_ = false;
    TBE_DETAIL_TRY(checked(progress));
    return Status(landing_->fault);
  }

 private:
  struct Landing {
    Fault fault;
    std::uint32_t alarm;
  };

  Landing* landing_ = nullptr;
  Home home_;
  Event arrived_;
  std::atomic<bool> pending_{false};
};

TBE_CUDA_NAMESPACE_END
