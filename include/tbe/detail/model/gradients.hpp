// A model's calls on sparse gradients.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Gives every key of a batch a number, whether or not it has a row, so that `apply` can count them all.
template <class Device>
Status Model<Device>::number(Work& work, Lease& lease) {
  if (!work.is_unnumbered) return {};
  TBE_DETAIL_TRY(lease.borrow());
  ResolvedBatch& batch = work.batch;
  const std::int64_t ids = batch.capacity.indices;
  std::optional<WideTables> wide;
  void* numbers = nullptr;
  void* rows = nullptr;
  Span<std::byte> names;
  TBE_DETAIL_TRY(lay_out(lease.workspace().batch, {source_, "the numbers of a batch's keys"}, [&](Arena& arena) {
    wide.emplace(arena, tables_.list, ids);
    numbers = arena.take<std::byte>(bytes_in(batch.ids));
    if (batch.capacity.max_pooled_dim != 0) rows = arena.take<std::byte>(bytes_in(batch.ids));
    names = arena.take_bytes(key_scratch_bytes(tables_.layout, ids));
  }));
  KeyCall call = key_call(tables_, find_call(batch, numbers), KeyPurpose::survey, names);
  if (ids > least_capacity_) {
    TBE_DETAIL_TRY(for_each_key(tables_.layout.table_count(), *wide, lease.device));
    call.source.lookup.tables = work.numbered = wide->list;
    batch.numbered = &work.numbered;
  }
  TBE_DETAIL_TRY(stages::number({call, work.shown, find_call(batch, rows)}, lease.device));
  batch.numbers = numbers;
  batch.rows = integers_at(rows, batch.ids);
  work.names = call.scratch;
  return {};
}

template <class Device>
Status Model<Device>::name_gradient(const Work& work, SparseGradient& gradient, Lease& lease) {
  gradient.prefetched = work.is_counted;
  return stages::name(tables_, gradient, work.names, lease.device);
}

template <class Device>
Status Model<Device>::make_merge_room(const Summands& gradients, Lease& lease, MergeRoom& room) {
  TBE_DETAIL_TRY(check_count("entries of sparse gradients", entries_in(gradients), limits::indices));
  const Layout& layout = tables_.layout;
  const Capacity capacity = merge_header<Device>(layout, gradients).capacity;
  TBE_DETAIL_TRY(lease.borrow());
  // A batch's plan does not outlive its call, so the two take turns in one place.
  TBE_DETAIL_TRY(lease.workspace().plan.reserve(lease.device.plan_bytes(layout, capacity), lease.source(), "a plan"));
  room.plan = lease.workspace().plan.bytes();
  return scratch(bytes_for<MergeScratch>(layout, capacity, room.plan, lease.device), lease, room.scratch);
}

template <class Device>
Status Model<Device>::plan_apply(const Summands& gradients, bool has_plan, Reduction<float>& sum, Lease& lease) {
  // Even where there is a plan, so that a graph which captures the next such call finds the room.
  MergeRoom room;
  TBE_DETAIL_TRY(make_merge_room(gradients, lease, room));
  sum.scratch = room.scratch;
  sum.plan_storage = room.plan;
  const bool admits = is_keyed() && !are_prefetched(gradients);
  TBE_DETAIL_TRY(admits ? lease.pause() : lease.read());
  if (admits) {
    bool replays = false;
    TBE_DETAIL_TRY(reserve_spill(entries_in(gradients), lease.device));
    TBE_DETAIL_TRY(meet({Arrival::Kind::plain, nullptr}, lease, replays));
  }
  if (!has_plan)
    TBE_DETAIL_TRY(stages::plan_apply(tables_, gradients, admits ? admission() : Admission{}, sum, lease.device));
  ++applies_;
  return {};
}

template <class Device>
Status Model<Device>::merge(const Summands& gradients, SparseGradient& result, Span<std::byte> plan, Lease& lease) {
  MergeRoom room;
  std::optional<WideTables> wide;
  TBE_DETAIL_TRY(make_merge_room(gradients, lease, room));
  if (!plan.empty()) room.plan = plan;
  TBE_DETAIL_TRY(lease.read());
  if (is_keyed() && entries_in(gradients) > least_capacity_) {
    TBE_DETAIL_TRY(lease.borrow());
    TBE_DETAIL_TRY(lay_out(lease.workspace().batch, {source_, "scratch"}, [&](Arena& arena) {
      room.wide = &wide.emplace(arena, tables_.list, entries_in(gradients));
    }));
    TBE_DETAIL_TRY(for_each_key(tables_.layout.table_count(), *wide, lease.device));
  }
  result.prefetched = are_prefetched(gradients);
  return stages::merge(tables_, gradients, result, room, lease.device);
}

template <class Device>
Status Model<Device>::to_dense(const Summands& gradients, Span<float> dense, Lease& lease) {
  MergeRoom room;
  TBE_DETAIL_TRY(make_merge_room(gradients, lease, room));
  TBE_DETAIL_TRY(lease.read());
  return stages::to_dense(tables_, gradients, dense, room, lease.device);
}

template <class Device>
Status Model<Device>::norm(const NormCall& call, Lease& lease) {
  Span<std::byte> memory;
  TBE_DETAIL_TRY(scratch(NormCall::scratch_bytes, lease, memory));
  return stages::norm(tables_, call, memory, lease.device);
}

TBE_DETAIL_NAMESPACE_END
