// Recording the first fault from many threads, and reading it without waiting.
#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#include "../../core/records.hpp"
#include "../calls.hpp"
#include "runtime.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The lanes of a warp take turns, so that none spins on a lock that another, which it holds up, would release.
template <class Body>
TBE_DETAIL_DEVICE void with_lock(FaultRecord* record, Body body) {
  for (unsigned waiting = __activemask(); waiting != 0; waiting &= waiting - 1) {
    if (lane_index() != __ffs(static_cast<int>(waiting)) - 1) continue;
    while (atomicCAS(&record->lock, 0U, 1U) != 0) {
    }
    __threadfence();
    body();
    __threadfence();
    atomicExch(&record->lock, 0U);
  }
}

/// Keeps the fault of the earliest step; within a step bad offsets before bad ids, and then the lowest.
TBE_DETAIL_DEVICE void record_fault(FaultRecord* record, Fault fault, const StepRecord* step) {
  fault.step = step == nullptr ? 0 : step->step;
  std::int64_t place = fault.bag;
  if (fault.code == Code::bad_id) place = 0x80000000 + fault.position;
  if (fault.code == Code::bad_gradient) place = min<std::int64_t>(0xc0000001 + fault.position, 0xfffffffe);
  if (fault.code >= Code::bad_table) place = 0xc0000000 + min<std::int64_t>(fault.position, limits::row_ids - 1);
  const unsigned long long precedence =
      ~(static_cast<unsigned long long>(fault.step) << 32 | static_cast<unsigned long long>(place));
  auto* highest = reinterpret_cast<unsigned long long*>(&record->precedence);
  if (atomicMax(highest, precedence) >= precedence) return;
  // Only the few threads that were first for a moment come here.
  with_lock(record, [&] {
    if (atomicMax(highest, 0ULL) == precedence) record->fault = fault;
  });
}

/// What one thread has found wrong with a batch. It reports once, at the kernel's end, to keep the hot loops small.
class Findings {
 public:
  TBE_DETAIL_DEVICE void bad_id(std::uint32_t position) {
    ++bad_ids_;
    first_ = min(first_, position | id_flag);
  }

  TBE_DETAIL_DEVICE void bad_bag(std::int32_t bag) { first_ = min(first_, static_cast<std::uint32_t>(bag)); }

  /// A bag's positions, or none if its offsets are bad.
  template <class index_t>
  TBE_DETAIL_DEVICE Range positions_of(const Lookup<index_t>& lookup, std::int32_t bag) {
    const Range positions = lookup.positions_of({bag, bag + 1});
    if (TBE_DETAIL_LIKELY(lookup.holds(positions))) return positions;
    bad_bag(bag);
    return {};
  }

  /// `skipped` may be null. A plan also gives its own record, as `verdict`.
  template <class index_t>
  TBE_DETAIL_DEVICE void report(const Lookup<index_t>& lookup, std::uint64_t* skipped,
                                FaultRecord* verdict = nullptr) const {
    if (TBE_DETAIL_LIKELY(first_ == nothing)) return;
    if (first_ >= id_flag && lookup.bounds != Bounds::fail) {
      if (skipped != nullptr && lookup.bounds == Bounds::skip)
        atomicAdd(reinterpret_cast<unsigned long long*>(skipped), bad_ids_);
      return;
    }
    const Fault fault = first_ >= id_flag ? lookup.id_fault(first_ - id_flag) : lookup.offsets_fault(first_);
    record_fault(lookup.tables.faults, fault, lookup.tables.step);
    if (verdict != nullptr) record_fault(verdict, fault, nullptr);
  }

 private:
  static constexpr std::uint32_t id_flag = 0x80000000U;
  static constexpr std::uint32_t nothing = 0xffffffffU;

  std::uint32_t first_ = nothing;  // A bag, or a flagged position.
  std::uint32_t bad_ids_ = 0;
};

struct FaultMove {
  FaultRecord* from;
  Fault* to;
};

template <class Move>
TBE_DETAIL_KERNEL void move_fault(const Move move) {
  // Under the lock, since a plan on another stream may be recording one.
  with_lock(move.from, [&] {
    *move.to = move.from->fault;
    if (move.to->code == Code::ok) return;
    move.from->fault = {};
    move.from->precedence = 0;
  });
}

/// Reads a fault record without waiting, through a slot of pinned host memory.
class FaultPoller {
 public:
  FaultPoller() = default;
  FaultPoller(const FaultPoller&) = delete;
  FaultPoller& operator=(const FaultPoller&) = delete;
  ~FaultPoller() {
    if (arrived_ != nullptr) static_cast<void>(cudaEventDestroy(arrived_));
    if (slot_ != nullptr) static_cast<void>(cudaFreeHost(slot_));
  }

  /// Allocates. Call it once, before the others.
  Status open() {
    TBE_DETAIL_TRY(checked(cudaEventCreateWithFlags(&arrived_, cudaEventDisableTiming)));
    return checked(cudaMallocHost(&slot_, sizeof(Fault)));
  }

  /// Returns what the previous poll fetched, if it has arrived, and then queues another fetch.
  template <class Device>
  Status poll(FaultRecord* record, const Device& device) {
    const Status fetched = collect();
    if (pending_ || fetched.code() == Code::device_error) return fetched;
    TBE_DETAIL_TRY(
        Queue<typename Device::Tuning>{device.stream()}.launch(move_fault<FaultMove>, 1, FaultMove{record, slot_}, 1));
    TBE_DETAIL_TRY(checked(cudaEventRecord(arrived_, device.stream())));
    pending_ = true;
    return fetched;
  }

  /// Only the first half of `poll`.
  Status collect() {
    if (!pending_) return {};
    const cudaError_t progress = cudaEventQuery(arrived_);
    if (progress == cudaErrorNotReady) return {};
    pending_ = false;
    TBE_DETAIL_TRY(checked(progress));
    return Status(*slot_);
  }

 private:
  Fault* slot_ = nullptr;
  cudaEvent_t arrived_ = nullptr;
  bool pending_ = false;
};

TBE_CUDA_NAMESPACE_END
