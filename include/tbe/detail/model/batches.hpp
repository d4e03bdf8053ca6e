// The one way from a batch to its rows, for every call that takes a batch or a plan.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Notes for which ids a lookup has found a row, or takes the rows from those for which it has not.
struct NoteShown {
  FindKeysCall found;
  std::uint8_t* shown;
  bool hides;

  TBE_HOST_DEVICE void operator()(std::int64_t position) const {
    if (!hides) shown[position] = found.row_at(position) != no_row ? 1 : 0;
    if (hides && shown[position] == 0) found.set_row(position, no_row);
  }
};

/// A batch of this size with every optional array, of which only the sizes are read.
inline ResolvedBatch largest_batch(const Layout& layout, const Capacity& capacity, int ranks) {
  ResolvedBatch batch;
  batch.capacity = capacity;
  batch.ids = {reinterpret_cast<const std::int64_t*>(nowhere()), capacity.indices};
  batch.offsets = {reinterpret_cast<const std::int64_t*>(nowhere()), capacity.bags + 1};
  batch.weights = reinterpret_cast<const float*>(nowhere());
  batch.weights_require_grad = {reinterpret_cast<const std::int32_t*>(nowhere()), layout.feature_count()};
  batch.geometry.bags = {batch.weights_require_grad.data(), nullptr, layout.feature_count(), max(ranks, 1)};
  return batch;
}

/// What a call that is given a batch finds for it.
struct LookupArrays : FoundArrays {
  float* factors = nullptr;

  LookupArrays() = default;
  TBE_DETAIL_OUT_OF_LINE LookupArrays(Arena& arena, const BoundTables& tables, const IntegerSpan& ids, bool weighs)
      : FoundArrays(arena, tables, ids, false), factors(arena.take<float>(weighs ? size_of(ids) : 0)) {}
};

template <class Device>
Status Model<Device>::output_shape(const AnyBatch& batch, Shape& shape) const {
  ResolvedBatch measured;
  TBE_DETAIL_TRY(stages::measure(tables_.layout, batch, measured));
  shape = measured.geometry.output;
  return {};
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Model<Device>::check(AnyBatch batch, Buffer* map, ResolvedBatch& result, Lease& lease) {
  BagMap own;
  if (batch.map == nullptr && batch.sizes.given()) {
    if (map == nullptr) TBE_DETAIL_TRY(lease.borrow());
    if (map == nullptr) map = &lease.workspace().map;
    // A wrong count of ranks must be refused for what it is, not first allocated for.
    if (size_of(batch.sizes.sizes) == std::int64_t{tables_.layout.feature_count()} * batch.sizes.ranks)
      TBE_DETAIL_TRY(
          map->reserve(map_bytes(tables_.layout, batch.sizes.ranks), lease.source(), "a variable batch's map"));
    own = BagMap(map->bytes());
    TBE_DETAIL_TRY(fill_map(tables_.layout, batch.sizes, own, lease.device));
    batch.map = &own;
  }
  TBE_DETAIL_TRY(stages::check<Device>(tables_, batch, result));
  return is_keyed() ? check_row_width(tables_, batch.ids) : Status{};
}

/// Starts from what a plan has found. Only while it is pinned on this owner are its rows and slots still the batch's.
template <class Device>
Status Model<Device>::take(const Request& request, Intent intent, Work& work) {
  const PlanState* plan = request.plan;
  const auto refusal = [] {
    return invalid("the plan was not filled by a successful plan or prefetch for this layout");
  };
  if (plan == nullptr || plan->shape != body_of(tables_.layout).shape) return refusal();
  if (has_queues<Device> && plan->workspace.batch.is_foreign(source_))
    return invalid("the plan was filled by an owner on another device");
  work.batch = request.fresh != nullptr ? *request.fresh : plan->batch;
  work.is_counted = plan->is_pinned_on(*lender_.board);
  const bool is_current = work.is_counted && !plan->is_disturbed;
  if (!work.is_counted) work.batch.rows = work.batch.ids;
  if (!is_current) work.batch.slots = nullptr;
  work.is_planned = Access::contents(plan->plan).layout == tables_.layout.fingerprint() && (is_current || !is_keyed());
  if (work.is_planned) work.plan = plan->plan;
  const bool is_alike = plan->batch.first_kind == request.batch.poolings.first_kind() &&
                        plan->batch.ids.is_64_bit() == request.batch.ids.is_64_bit();
  return request.fresh != nullptr || (intent != Intent::read && work.is_planned) ||
                 (is_alike && (Device::on_host || has_queues<Device>))
             ? Status{}
             : refusal();
}

template <class Device>
Status Model<Device>::find(const Request& request, Lease& lease, Work& work) {
  ResolvedBatch& batch = work.batch;
  const bool needs_rows = is_keyed() && !work.is_counted;
  const bool needs_slots = is_cached() && batch.slots == nullptr;
  if (PlanState* plan = request.plan; plan != nullptr) {
    if (plan->was_trained && request.follows_lookup)
      return invalid("weight_gradient must come before the plan's backward, which changes the rows");
    plan->was_trained = false;
    if (work.is_counted) plan->was_read = true;
  }
  if (overlay_ != nullptr) {
    TBE_DETAIL_TRY(lease.borrow());
    return overlay_->resolve(batch, request.has_plan, lease.workspace().batch, origin_of(lease.device));
  }
  if (!needs_rows && !needs_slots && !request.weighs) return {};

  LookupArrays found;
  TBE_DETAIL_TRY(lease.borrow());
  TBE_DETAIL_TRY(lay_out(found, lease.workspace().batch, {lease.source(), "the rows of a batch"}, tables_, batch.ids,
                         request.weighs));
  work.factors = found.factors;
  if (needs_rows || needs_slots) TBE_DETAIL_TRY(lease.read());
  if (needs_rows) {
    FindKeysCall call = find_call(batch, found.rows);
    call.counts_absent = !request.follows_lookup;
    TBE_DETAIL_TRY(run_keys(lease.device, call));
    lease.workspace().looked_up = batch.ids;
    batch.rows = call.result().ids;
    if (PlanState* plan = request.plan; plan != nullptr && !plan->is_pinned && !tables_.quantized) {
      const std::lock_guard<std::mutex> lock(plan->showing);
      const NoteShown note{call, plan->kept.shown, request.follows_lookup && plan->is_shown};
      TBE_DETAIL_TRY(for_each_key(batch.capacity.indices, note, lease.device));
      plan->is_shown = true;
    }
  }
  if (!needs_slots) return {};
  TBE_DETAIL_TRY(stages::find_slots(tables_, batch.source(tables_.list, batch.rows), found.slots, lease.device));
  return stages::take_slots(tables_, &found.slots, batch);
}

/// All that the stages of a step need, so that none of them can run out of memory once a key has been admitted.
template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Model<Device>::make_room(const Capacity& capacity, bool plans, Workspace& workspace,
                                                       const Device& device) {
  const Layout& layout = tables_.layout;
  std::size_t bytes = tables_.quantized ? 0 : device.scratch_bytes(layout, capacity);
  if (is_keyed() && !tables_.quantized) bytes = max(bytes, key_scratch_bytes(layout, capacity.indices));
  if (is_cached()) bytes = max(bytes, bytes_for<WarmScratch>(layout, capacity.indices));
  if (plans) TBE_DETAIL_TRY(workspace.plan.reserve(device.plan_bytes(layout, capacity), source_, "a plan"));
  return workspace.scratch.reserve(bytes, source_, "scratch");
}

/// Earlier steps' counts may lie in the old memory, so it is kept.
template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Model<Device>::reserve_spill(std::int64_t ids, const Device& device) {
  if (ids <= max(least_ring_, spill_room_)) return {};
  const std::int64_t room = min(max(ids, 2 * spill_room_), limits::indices);
  KeyIndex halves[2];
  const auto take_halves = [&](Arena&& arena) {
    for (KeyIndex& side : halves) {
      side.buckets = arena.take<KeyBucket>(room / KeyIndex::rows_per_bucket + tables_.layout.table_count());
      side.records = arena.take<KeyRecord>(room);
    }
    return arena.bytes();
  };
  TBE_DETAIL_TRY(spill_.outgrow(take_halves(Arena()), source_, "pending counts"));
  take_halves(Arena(spill_.bytes()));
  TBE_DETAIL_TRY(device.upload(&tables_.spill->halves, halves, sizeof halves));
  spill_room_ = room;
  return {};
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Model<Device>::meet(const Arrival& arrival, Lease& lease, bool& replays) {
  if (resumed_ == nullptr) return {};
  TBE_DETAIL_TRY(resumed_->meet(arrival, lease, replays));
  if (resumed_->empty() && !lease.is_captured()) resumed_ = nullptr;
  return {};
}

template <class Device>
KeySource Model<Device>::PinnedRows::operator()(std::size_t index) const {
  if (index == model.pinned_.size()) return model.resumed_->pins;
  const ResolvedBatch& batch = model.pinned_[index]->batch;
  return batch.source(model.tables_.list, batch.rows);
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Admission Model<Device>::admission(bool lists_seated) {
  pinned_.clear();
  for (const PlanState* plan : lender_.board->plans)
    if (plan->is_pinned && (lists_seated || tables_.seats == nullptr)) pinned_.push_back(plan);
  Admission how = admission_;
  how.pinned = {pinned_.size() + (resumed_ != nullptr && resumed_->pins.size() != 0 ? 1 : 0), pinned_rows_};
  return how;
}

template <class Device>
Listing<CacheSlots> Model<Device>::pinned_slots() {
  pinned_.clear();
  for (const PlanState* plan : lender_.board->plans)
    if (plan->is_pinned && !plan->is_disturbed && tables_.seats == nullptr) pinned_.push_back(plan);
  return {pinned_.size(), pinned_slots_};
}

template <class Device>
Status Model<Device>::renew_seat([[maybe_unused]] const PlanState& plan, [[maybe_unused]] const Device& device) {
  if constexpr (has_queues<Device>) {
    if (plan.board != lender_.board) return {};
    const std::lock_guard<std::recursive_mutex> lock(lender_.board->turn);
    return lender_.graphs->renew(plan, device);
  } else {
    return {};
  }
}

template <class Device>
TBE_DETAIL_OUT_OF_LINE Status Model<Device>::resolve(const Request& request, Intent intent, Lease& lease, Work& work) {
  const Device& device = lease.device;
  ResolvedBatch& batch = work.batch;
  if (request.has_plan) {
    TBE_DETAIL_TRY(take(request, intent, work));
  } else {
    TBE_DETAIL_TRY(check(request.batch, nullptr, batch, lease));
  }
  TBE_DETAIL_TRY(request.values->fit(batch.geometry));
  if (intent == Intent::read) return find(request, lease, work);

  TBE_DETAIL_TRY(lease.borrow());
  TBE_DETAIL_TRY(make_room(batch.capacity, !work.is_planned, lease.workspace(), device));
  if (!work.is_planned) work.plan = Plan(lease.workspace().plan.bytes());
  work.scratch = lease.workspace().scratch.bytes();
  if (!lender_.has_turns || batch.capacity.bags == 0) return {};
  if (work.is_counted) return request.scans || (is_cached() && batch.slots == nullptr) ? lease.read() : Status{};

  TBE_DETAIL_TRY(lease.pause());
  if (is_keyed()) {
    const std::uint8_t* shown = request.plan != nullptr && request.plan->is_shown ? request.plan->kept.shown : nullptr;
    FoundArrays found;
    TBE_DETAIL_TRY(
        lay_out(found, lease.workspace().batch, {source_, "the rows of a batch"}, tables_, batch.ids, false));
    FindKeysCall keys = find_call(batch, found.rows);
    const IntegerSpan last = std::exchange(lease.workspace().looked_up, {});
    keys.has_guesses = last.data() == batch.ids.data() && bytes_in(last) == bytes_in(batch.ids);
    batch.rows = keys.result().ids;
    if (intent == Intent::train) TBE_DETAIL_TRY(reserve_spill(batch.capacity.indices, device));
    TBE_DETAIL_TRY(meet({Arrival::Kind::plain, &keys}, lease, work.is_counted));
    work.shown = shown;
    work.is_unnumbered = !work.is_counted && intent == Intent::sum;
    if (work.is_unnumbered) return {};
    if (!work.is_counted)
      TBE_DETAIL_TRY(stages::admit_after_lookup(
          tables_, {key_call(tables_, keys, KeyPurpose::update, work.scratch), batch.weights, shown}, admission(),
          device));
  }
  if (!is_cached() || intent == Intent::sum) return {};
  return stages::warm_cache(tables_, batch.source(tables_.list, batch.rows), work.scratch, pinned_slots(), device);
}

template <class Device>
Status Model<Device>::open(const AnyBatch& batch, Intent intent, PlanState& plan, Lease& lease) {
  const bool pins = intent == Intent::prefetch && lender_.has_turns && overlay_ == nullptr;
  const bool came_round = plan.board == lender_.board && plan.has_had_turn;
  // Queued admissions may yet read the rows that it pins.
  if (pins || (plan.is_pinned && !Device::on_host)) TBE_DETAIL_TRY(lease.pause());
  plan.clear(/*empties_seat=*/plan.board != lender_.board);
  if (pins) plan.join(lender_.board, true);
  if constexpr (has_queues<Device>) {
    if (pins) TBE_DETAIL_TRY(lender_.graphs->admit(plan));
  }
  TBE_DETAIL_TRY(renew_seat(plan, lease.device));
  plan.came_round = came_round;

  Status status = check(batch, &plan.workspace.map, plan.batch, lease);
  if (status.ok()) status = make_room(plan.batch.capacity, !tables_.quantized, plan.workspace, lease.device);
  if (status.ok()) status = lay_out(plan.kept, plan.workspace.batch, {source_, "a plan's batch"}, tables_, plan.batch);
  if (status.ok()) plan.shape = body_of(tables_.layout).shape;
  bool replays = false;
  if (pins && !status.ok() && !came_round) TBE_DETAIL_TRY(meet({Arrival::Kind::first_turn, nullptr}, lease, replays));
  return status;
}

template <class Device>
Status Model<Device>::prepare(const AnyBatch& given, Intent intent, PlanState& plan, Lease& lease, Work& work) {
  TBE_DETAIL_TRY(open(given, intent, plan, lease));
  const Device& device = lease.device;
  ResolvedBatch& batch = plan.batch;
  const bool has_bags = batch.capacity.bags != 0;
  // Only the plan of Cuda itself is known to make the copy, which saves a launch.
  const bool is_plain = has_bags && !lender_.has_turns && !tables_.quantized && batch.capacity.max_pooled_dim == 0;
  const bool copies_later = is_plain && has_queues<Device> && has_side_queue<Device>;
  (work.batch = batch).copy = copies_later ? &plan.kept.copy : nullptr;
  // Only a device of the library's own is known to copy within its memory.
  if (Device::on_host || has_queues<Device>) {
    if (!copies_later) TBE_DETAIL_TRY(run_copy(plan.kept.copy, device));
    batch = plan.kept.batch;
  }
  plan.plan = Plan(plan.workspace.plan.bytes());
  work.scratch = plan.workspace.scratch.bytes();
  if (intent == Intent::plan && is_keyed()) {
    // Rows change hands between such a plan and its backward, so its keys can only be checked.
    work.is_planned = true;
    return has_bags ? run_keys(device, find_call(batch, nullptr)) : Status{};
  }
  if (overlay_ != nullptr) overlay_->request(batch.source(tables_.list, batch.ids));
  if (intent == Intent::plan || !lender_.has_turns || overlay_ != nullptr) return {};

  FindKeysCall keys = find_call(batch, plan.kept.found.rows);
  keys.counts_absent = tables_.quantized;
  bool replays = false;
  if (is_keyed() && !tables_.quantized) {
    TBE_DETAIL_TRY(reserve_spill(batch.capacity.indices, device));
    TBE_DETAIL_TRY(
        meet({plan.came_round ? Arrival::Kind::later_turn : Arrival::Kind::first_turn, &keys}, lease, replays));
  }
  pinned_.reserve(lender_.board->plans.size());
  TBE_DETAIL_TRY(lease.exclude());
  if (is_keyed()) {
    batch.rows = keys.result().ids;
    const bool admits = !replays && !tables_.quantized && has_bags;
    KeyCall call = key_call(tables_, keys, KeyPurpose::prefetch, work.scratch);
    call.failed = plan.kept.failed = admits && !Device::on_host ? plan.kept.failed : nullptr;
    if (!replays) TBE_DETAIL_TRY(admits ? stages::admit(tables_, call, admission(), device) : run_keys(device, keys));
  }
  if (is_cached()) {
    CacheSlots& slots = plan.kept.found.slots;
    TBE_DETAIL_TRY(stages::fill_cache(tables_, batch.source(tables_.list, batch.rows),
                                      {slots, work.scratch, pinned_slots()}, device));
    TBE_DETAIL_TRY(stages::take_slots(tables_, &slots, batch));
  }
  plan.is_pinned = true;
  TBE_DETAIL_TRY(renew_seat(plan, device));
  return lease.let_read();
}

template <class Device>
Status Model<Device>::reserve(const Request& request, const BatchLimits& largest, Lease& lease) {
  Capacity capacity;
  TBE_DETAIL_TRY(stages::measure(tables_.layout, request.batch.poolings, largest, capacity));
  const ResolvedBatch batch = largest_batch(tables_.layout, capacity, largest.ranks);
  PlanState* plan = request.plan;
  TBE_DETAIL_TRY(lease.pause());
  if (plan == nullptr) {
    TBE_DETAIL_TRY(lease.borrow());
  } else {
    plan->clear(/*empties_seat=*/plan->board != lender_.board);
    TBE_DETAIL_TRY(renew_seat(*plan, lease.device));
    if (lender_.has_turns && plan->board != lender_.board) plan->join(lender_.board, false);
    pinned_.reserve(lender_.board->plans.size());
  }
  Workspace& workspace = plan == nullptr ? lease.workspace() : plan->workspace;
  TBE_DETAIL_TRY(make_room(capacity, true, workspace, lease.device));
  TBE_DETAIL_TRY(workspace.map.reserve(map_bytes(tables_.layout, largest.ranks), source_, "a variable batch's map"));
  if (is_keyed()) TBE_DETAIL_TRY(reserve_spill(capacity.indices, lease.device));
  const std::size_t bytes = plan != nullptr ? bytes_for<BatchCopy>(tables_, batch)
                                            : bytes_for<LookupArrays>(tables_, batch.ids, request.weighs);
  const bool needs_any = plan != nullptr || lender_.has_turns || request.weighs;
  return workspace.batch.reserve(needs_any ? round_up(bytes, sizeof(float)) : 0, source_,
                                 plan != nullptr ? "a plan's batch" : "the rows of a batch");
}

template <class Device>
void Model<Device>::note_step(PlanState* plan, Intent intent) {
  if (plan != nullptr && intent == Intent::train) plan->was_trained = true;
  // A caller who never applies its sparse gradients can hear of a fault only from its lookups.
  if (has_queues<Device> && (intent == Intent::train || applies_ != 0)) follows_gradient_ = true;
  if (plan != nullptr && plan->is_pinned_on(*lender_.board))
    plan->stepped_after = min<std::uint64_t>(plan->stepped_after.load(), intent == Intent::sum ? applies_ + 1 : 0);
}

TBE_DETAIL_NAMESPACE_END
