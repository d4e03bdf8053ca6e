// Updating, gathering and quantizing whole rows, with a warp for each.
//
// The kernels that check write their first fault to a record of the call's own, and those that follow do nothing if
// there is one.
#pragma once

#include "../kernels/row_entries.hpp"
#include "cub.cuh"
#include "faults.cuh"
#include "group.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Calls `body(Unit{})` with the widest unit of a copy that divides `bits`, the union of its addresses and sizes.
template <class Body>
TBE_DETAIL_DEVICE void with_widest_unit(std::uintptr_t bits, Body body) {
  if (bits % sizeof(uint4) == 0) return body(uint4{});
  return bits % sizeof(std::uint32_t) == 0 ? body(std::uint32_t{}) : body(std::uint8_t{});
}

/// See OneLane.
struct WarpLanes {
  static constexpr int count = warp_size;
  int index = lane_index();

  TBE_DETAIL_DEVICE static std::int32_t greatest(std::int32_t value) {
    return largest_of_lanes(value, all_lanes, count);
  }

  TBE_DETAIL_DEVICE void copy(std::byte* to, const std::byte* from, std::int64_t bytes) const {
    const auto size = static_cast<unsigned>(bytes);
    with_widest_unit(address_bits(to) | address_bits(from) | size, [&](auto unit) {
      for (auto i = static_cast<unsigned>(index); i < size / sizeof unit; i += count)
        reinterpret_cast<decltype(unit)*>(to)[i] = reinterpret_cast<const decltype(unit)*>(from)[i];
    });
  }
};

/// Whether there is no fault, for a check that all threads make alike. One of them reports.
TBE_DETAIL_DEVICE bool passes(const Fault& fault, const TableList& tables, FaultRecord* own_faults = nullptr) {
  if (fault.code != Code::ok && thread_index() == 0) refuse(fault, tables, own_faults);
  return fault.code == Code::ok;
}

/// Whether every entry names a row, and the values fit them. All threads agree, whatever else this kernel refuses.
TBE_DETAIL_DEVICE bool entries_hold(const NamedRows& rows, const EntryArrays& arrays) {
  return !has_fault(arrays.own_faults[0]) && passes(size_fault(rows, arrays), rows.tables, arrays.own_faults + 1);
}

template <class Call>
TBE_DETAIL_KERNEL void locate_entries(const TBE_DETAIL_IN_PLACE Call call) {
  const EntryArrays& arrays = call.arrays;
  if (thread_index() == 0) arrays.starts[0] = 0;
  for_each_thread(arrays.count, [&](std::int32_t entry) {
    const Located found = locate(call.rows, entry);
    if (found.code != Code::ok)
      refuse(call.rows.fault(found.code, entry, found.limit), call.rows.tables, arrays.own_faults);
    arrays.entries[entry] = found.entry;
    arrays.starts[1 + entry] = found.value_size;
    arrays.starts[1 + entry + std::int64_t{arrays.count}] = found.encoded_size;
  });
}

template <class Tuning>
Status locate_all(const GatherCall& call, const Queue<Tuning>& queue) {
  const EntryArrays& arrays = call.arrays;
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(arrays.own_faults, 0, 2 * sizeof(FaultRecord), queue.stream)));
  TBE_DETAIL_TRY(queue.launch_threads(locate_entries, arrays.count, call));
  return running_sum(Span(arrays.starts, 2 * std::int64_t{arrays.count} + 1), arrays.for_scan, queue);
}

/// The bucket of the entry's row, which it takes if there is none. A bucket's entry changes, but never its row.
TBE_DETAIL_DEVICE std::int32_t* bucket_of(const UpdateArrays& arrays, std::int32_t entry) {
  for (std::int64_t bucket = arrays.first_bucket(entry);; bucket = arrays.next_bucket(bucket)) {
    const std::int32_t holder = atomicCAS(arrays.buckets + bucket, 0, entry + 1);
    if (holder == 0 || arrays.entries[holder - 1].key() == arrays.entries[entry].key()) return arrays.buckets + bucket;
  }
}

template <class Call>
TBE_DETAIL_KERNEL void stage_entries(const TBE_DETAIL_IN_PLACE Call call) {
  const UpdateArrays& arrays = call.arrays;
  if (!entries_hold(call.rows, arrays)) return;
  for_each_thread(arrays.count, [&](std::int32_t entry) {
    std::int32_t* bucket = bucket_of(arrays, entry);
    atomicMax(bucket, entry + 1);
    // Until all have been seen, only where the winner will be is known.
    arrays.winners[entry] = static_cast<std::int32_t>(bucket - arrays.buckets);
  });
  if (call.header.borrowed != nullptr && !call.header.cached) return;
  for_each_warp(arrays.count, [&](std::int32_t entry) {
    const Fault fault = stage(call, entry, WarpLanes());
    if (fault.code != Code::ok && lane_index() == 0) refuse(fault, call.rows.tables, arrays.own_faults + 1);
  });
}

template <class Tuning>
Status run(const PrepareCall& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Rows{});
  const UpdateArrays& arrays = call.arrays;
  TBE_DETAIL_TRY(locate_all({call.rows, arrays}, queue));
  const auto bucket_bytes = static_cast<std::size_t>(arrays.bucket_count) * sizeof(std::int32_t);
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(arrays.buckets, 0, bucket_bytes, queue.stream)));
  return queue.launch_warps(stage_entries, arrays.count, call);
}

template <class Call>
TBE_DETAIL_KERNEL void commit_entries(const TBE_DETAIL_IN_PLACE Call call) {
  const UpdateArrays& arrays = call.arrays;
  if (has_fault(arrays.own_faults[0]) || has_fault(arrays.own_faults[1])) return;
  for_each_warp(call.entries.size(), [&](std::int64_t i) {
    const auto entry = static_cast<std::int32_t>(call.entries.begin + i);
    if (arrays.entries[entry].row != RowEntry::dropped)
      commit(call, entry, arrays.buckets[arrays.winners[entry]] - 1, WarpLanes());
  });
}

template <class Tuning>
Status run(const CommitCall& call, const Queue<Tuning>& queue) {
  return queue.with(typename Tuning::Rows{}).launch_warps(commit_entries, call.entries.size(), call);
}

template <class Call>
TBE_DETAIL_KERNEL void gather_entries(const TBE_DETAIL_IN_PLACE Call call) {
  if (!entries_hold(call.rows, call.arrays)) return;
  for_each_warp(call.arrays.count, [&](std::int32_t entry) { gather(call, entry, WarpLanes()); });
}

template <class Tuning>
Status run(const GatherCall& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Rows{});
  TBE_DETAIL_TRY(locate_all(call, queue));
  return queue.launch_warps(gather_entries, call.arrays.count, call);
}

template <class T, bool writes>
TBE_DETAIL_KERNEL void quantize_rows(const TBE_DETAIL_IN_PLACE QuantizeCall<T> call) {
  if (!passes(call.range_fault(), call.tables) || (writes && has_fault(*call.own_faults))) return;
  const TableInfo& table = call.info();
  for_each_warp(call.values.rows, [&](std::int64_t row) {
    std::byte* to = writes ? table.row(call.first_row + row) : nullptr;
    if (!encode_row(table.encoding(), call.values.row(row), to, WarpLanes()) && lane_index() == 0)
      refuse(call.fault(row), call.tables, call.own_faults);
  });
}

template <class T, class Tuning>
Status run(const QuantizeCall<T>& call, const Queue<Tuning>& device) {
  const Queue<Tuning> queue = device.with(typename Tuning::Rows{});
  TBE_DETAIL_TRY(checked(cudaMemsetAsync(call.own_faults, 0, sizeof(FaultRecord), queue.stream)));
  TBE_DETAIL_TRY(queue.launch_warps(quantize_rows<T, false>, call.values.rows, call));
  return queue.launch_warps(quantize_rows<T, true>, call.values.rows, call);
}

template <class Call>
TBE_DETAIL_KERNEL void dequantize_rows(const TBE_DETAIL_IN_PLACE Call call) {
  if (!passes(call.range_fault(), call.tables)) return;
  for_each_warp(call.values.rows, [&](std::int64_t row) {
    decode_row(call.info().encoding(), call.info().row(call.first_row + row), call.values.row(row), WarpLanes());
  });
}

template <class Tuning>
Status run(const DequantizeCall& call, const Queue<Tuning>& queue) {
  return queue.with(typename Tuning::Rows{}).launch_warps(dequantize_rows, call.values.rows, call);
}

template <class Call>
TBE_DETAIL_KERNEL void mark_words(const Call call) {
  for_each_thread(call.words().size(), [&](std::int64_t i) { call.mark_word(call.words().begin + i); });
}

template <class Tuning>
Status run(const MarkCall& call, const Queue<Tuning>& queue) {
  return queue.with(typename Tuning::Rows{}).launch_threads(mark_words, call.words().size(), call);
}

TBE_CUDA_NAMESPACE_END
