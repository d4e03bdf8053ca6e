// A model's calls on the index of a keyed table: erasing keys, growing, and what files keep of it.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Takes from a plan the rows that its keys have lost. If it `gains`, it also gives it those that they have got.
struct RenewRows {
  FindKeysCall found;
  const std::uint32_t* failed;  // Optional. A prefetch that has failed is left without rows.
  bool gains;

  TBE_HOST_DEVICE void operator()(std::int64_t position) const {
    const int table = found.source.table_at(position);
    if (table < 0 || !found.indexes[table].has_index() || (failed != nullptr && *failed != 0)) return;
    if (gains || found.row_at(position) != no_row)
      found.set_row(position, row_or_none(found.indexes[table].index.find(found.source.ids[position])));
  }
};

/// Moves the start of some tables in a dense gradient.
struct ShiftTables {
  const TableInfo* tables;
  std::int64_t weights;

  TBE_HOST_DEVICE void operator()(std::int64_t table) const {
    const_cast<TableInfo&>(tables[table]).weights_before += weights;
  }
};

template <class Device>
Status Model<Device>::key_counts(int table, KeyCounts& counts) const {
  TBE_DETAIL_TRY(check_keyed_table(tables_.layout, table));
  const auto read = [](const std::int64_t& count) { return __atomic_load_n(&count, __ATOMIC_RELAXED); };
  const KeyCounts* kept = store_[table].key_counts;
  counts = !Device::has_data ? KeyCounts{} : KeyCounts{read(kept->held),    read(kept->admitted),  read(kept->evicted),
                                                       read(kept->refused), read(kept->forgotten), read(kept->absent)};
  return {};
}

template <class Device>
Status Model<Device>::list_keys(int table, std::vector<std::int64_t>& by_row, Lease& lease) {
  TBE_DETAIL_TRY(check_keyed_table(tables_.layout, table));
  TBE_DETAIL_TRY(lease.read());
  const KeyIndex index = index_of(table).index;
  const std::vector<KeyRecord> opened = overlay_ != nullptr ? overlay_->records(table) : std::vector<KeyRecord>();
  const Span records = overlay_ != nullptr ? Span(opened) : Span<const KeyRecord>(index.records, index.capacity);
  by_row.assign(max<std::size_t>(index.capacity, records.size()), no_row);
  return fetch_records(records, lease.device, [&](std::int64_t row, const KeyRecord& record) {
    Span<std::int64_t>{by_row}[row] = record.key();
  });
}

template <class Device>
Status Model<Device>::key_state(int table, std::vector<std::int64_t>& words, Lease& lease) {
  KeySnapshot snapshot;
  TBE_DETAIL_TRY(read_index(table, snapshot, lease));
  words = snapshot.words();
  return {};
}

template <class Device>
Status Model<Device>::set_key_state(int table, Span<const std::int64_t> words, Lease& lease) {
  TBE_DETAIL_TRY(check_keyed_table(tables_.layout, table));
  if (overlay_ != nullptr) return refused_when_opened("set_key_state");
  KeySnapshot snapshot;
  KeySnapshot own;
  KeyImage image(store_[table].index.size());
  if (lacks_memory(words) || !snapshot.take_words(words))
    return invalid("these {} words are not the key state of a table", words.size());
  TBE_DETAIL_TRY(lease.pause());
  if (store_.tracks_changes) {
    TBE_DETAIL_TRY(read_index(table, own, lease));
    snapshot.take_as_departed(own);
  }
  TBE_DETAIL_TRY(image.build(tables_.layout.table(table), table, snapshot, source_));
  TBE_DETAIL_TRY(expect_load(table, /*replaces_bits=*/false, lease));
  // In a table that is in use, any row may now be another key's.
  if (!own.keys.empty())
    TBE_DETAIL_TRY(stages::mark_changed(tables_, table, {0, size_of(snapshot.keys)}, lease.device));
  return install(table, std::move(image), lease);
}

template <class Device>
TBE_DETAIL_COLD bool Model<Device>::expect_start(int table) {
  if (!check_table_number(tables_.layout, table).ok()) return false;
  const std::optional<Keys>& keys = tables_.layout.table(table).keys;
  if (!keys || Access::contents(keys->initial).is_chosen) return false;
  own_layout();
  return true;
}

template <class Device>
TBE_DETAIL_COLD Status Model<Device>::suggest_start(int table, const Distribution& values, const Device& device) {
  if (!expect_start(table)) return {};
  Distribution& initial = Span(Access::contents(tables_.layout)->tables)[table].keys->initial = values;
  Access::contents(initial).is_chosen = false;
  return upload(tables_.indexes + table, index_of(table), device);
}

/// Each plan is then as if it had been made by `plan`, and finds its keys again.
template <class Device>
Status Model<Device>::release_plans(const Device& device) {
  for (PlanState* plan : lender_.board->plans) plan->is_pinned = false;
  for (const PlanState* plan : lender_.board->plans) TBE_DETAIL_TRY(renew_seat(*plan, device));
  return {};
}

/// A plan's lookup is that of its batch, so one that has yet to be read must see the keys that have arrived.
template <class Device>
Status Model<Device>::renew_plans(bool gains, const Device& device) {
  if (tables_.quantized) TBE_DETAIL_TRY(release_plans(device));
  for (PlanState* plan : lender_.board->plans) {
    if (!plan->is_pinned || (gains && plan->was_read)) continue;
    plan->is_disturbed = true;
    const RenewRows renew{find_call(plan->batch, plan->batch.rows.data()), plan->kept.failed, gains};
    TBE_DETAIL_TRY(for_each_key(plan->batch.capacity.indices, renew, device));
  }
  return {};
}

template <class Device>
Status Model<Device>::erase(const AnyRowIds& ids, Lease& lease) {
  Span<std::byte> memory;
  TBE_DETAIL_TRY(stages::check<Device>(tables_, ids));
  if (ids.rows.empty()) return {};
  TBE_DETAIL_TRY(scratch(bytes_for<KeyList>(tables_.layout, size_of(ids.rows)), lease, memory));
  return erase_in(ids, memory, lease);
}

template <class Device>
Status Model<Device>::erase_in(const AnyRowIds& ids, Span<std::byte> memory, Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  if (overlay_ != nullptr && is_keyed()) return overlay_->erase(ids);
  TBE_DETAIL_TRY(stages::erase(tables_, ids, memory, lease.device));
  return renew_plans(/*gains=*/false, lease.device);
}

template <class Device>
Status Model<Device>::read_index(int table, KeySnapshot& snapshot, Lease& lease) {
  IndexReader reader;
  TBE_DETAIL_TRY(open_index(table, reader, snapshot, lease));
  return reader.read(lease.device, snapshot);
}

template <class Device>
Status Model<Device>::open_index(int table, IndexReader& reader, KeySnapshot& snapshot, Lease& lease) {
  TBE_DETAIL_TRY(check_keyed_table(tables_.layout, table));
  TBE_DETAIL_TRY(lease.pause());
  KeySpill spill;
  KeySpill::Part part;
  TBE_DETAIL_TRY(lease.device.copy(&spill, store_.spill, sizeof spill));
  TBE_DETAIL_TRY(lease.device.copy(&part, store_.spill_parts + table, sizeof part));
  TBE_DETAIL_TRY(
      reader.open(index_of(table), part.step == spill.step ? part.index : KeyIndex(), lease.device, snapshot));
  if (overlay_ != nullptr) reader.take_rows(overlay_->records(table));
  if (!store_.tracks_changes) return {};
  TBE_DETAIL_TRY(look_at_keys(table, lease));
  const std::array<const Unsent*, 2> unsent{&Span(files_)[table], &Span(lists_.empty() ? files_ : lists_)[table]};
  snapshot.lost_departed = unsent[0]->lost_departed || unsent[1]->lost_departed;
  const std::size_t distinct = unsent[0] == unsent[1] ? 1 : 2;
  return snapshot.lost_departed ? Status{}
                                : find_departed(table, {unsent.data(), distinct}, lease.device, snapshot.departed);
}

template <class Device>
Status Model<Device>::read_plans(Span<KeySnapshot* const> snapshots, Lease& lease) {
  if (!is_keyed() || tables_.quantized) return {};
  TBE_DETAIL_TRY(lease.pause());
  auto* resumed = static_cast<ResumedPlans<Device>*>(resumed_.get());
  bool has_moved_on = false;
  bool pins_any = resumed != nullptr && !resumed->empty();
  if (pins_any) TBE_DETAIL_TRY(resumed->settle(lease.device, has_moved_on));
  for (const PlanState* plan : lender_.board->plans) pins_any |= plan->is_pinned;
  if (!pins_any) return {};

  const auto add = [&](std::size_t table, const SavedPlan& part) {
    if (snapshots[table] == nullptr) return;
    std::vector<std::int64_t>& words = snapshots[table]->plans;
    words.insert(words.end(), {part.digest, size_of(part.rows)});
    words.insert(words.end(), part.rows.begin(), part.rows.end());
  };
  // Those that were loaded are older than the live ones, unless they are still to come.
  const auto add_resumed = [&](bool stepped) {
    for (std::size_t table = 0; resumed != nullptr && table < snapshots.size(); ++table) {
      for (const SavedPlan& part : resumed->plans[table])
        if ((part.digest == SavedPlan::stepped) == stepped) add(table, part);
    }
  };
  add_resumed(true);
  for (const PlanState* plan : lender_.board->plans) {
    if (!plan->has_had_turn && resumed != nullptr) continue;
    std::vector<Position> positions;
    if (plan->is_pinned)
      TBE_DETAIL_TRY(
          fetch_positions(find_call(plan->batch, plan->batch.rows.data()), source_, lease.device, positions));
    std::vector<SavedPlan> parts = parts_of(positions, tables_.layout.table_count());
    for (std::size_t table = 0; table < parts.size(); ++table) {
      if (!plan->is_pinned || plan->stepped_after <= applies_) parts[table].digest = SavedPlan::stepped;
      add(table, parts[table]);
    }
  }
  add_resumed(false);
  return {};
}

template <class Device>
Status Model<Device>::upload_spill(int table, KeySpill::Part& part, const Device& device) {
  KeySpill spill;
  TBE_DETAIL_TRY(device.copy(&spill, store_.spill, sizeof spill));
  part.step = spill.step;
  return device.copy(store_.spill_parts + table, &part, sizeof part);
}

template <class Device>
void Model<Device>::expect_plans() {
  if (resumed_ == nullptr && !tables_.quantized) resumed_ = std::make_unique<ResumedPlans<Device>>(tables_, source_);
}

template <class Device>
Status Model<Device>::install(int table, KeyImage&& image, Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(image.copy_to(index_of(table), lease.device));
  TBE_DETAIL_TRY(upload_spill(table, image.spill, lease.device));
  Span<StoredTable>{store_.tables}[table].spill_storage = std::move(image.spill_storage);
  TBE_DETAIL_TRY(release_plans(lease.device));
  Span<StoredTable>{store_.tables}[table].was_given_keys = true;
  for (PlanState* plan : lender_.board->plans) plan->has_had_turn = false;
  if (store_.tracks_changes) {
    Span<KnownKeys>{known_}[table] = {std::move(image.keys), image.turnover()};
    Unsent& unsent = Span<Unsent>{files_}[table];
    unsent = {std::move(unsent.rows), std::move(image.departed), image.lost_departed};
  }
  if (auto* resumed = static_cast<ResumedPlans<Device>*>(resumed_.get())) {
    Span(resumed->plans)[table] = std::move(image.plans);
    resumed->step = image.spill.step;
    resumed->pins = KeySource::of(tables_.list, nullptr, {});
  }
  return {};
}

/// Every key keeps its row, so the old arrays are the start of the new ones. A cache starts empty.
template <class Device>
Status Model<Device>::prepare_growth(int number, std::int64_t rows, Growth& growth, Lease& lease) {
  const Device& device = lease.device;
  const Layout& layout = tables_.layout;
  TBE_DETAIL_TRY(check_keyed_table(layout, number));
  TBE_DETAIL_TRY(lease.pause());
  growth = {number, rows, {}, {}, {}, edits_};
  Table table = layout.table(number);
  const std::int64_t added = rows - std::exchange(table.rows, rows);
  if (added < 0) return invalid("table {} has {} rows, and cannot shrink to {}", number, rows - added, rows);
  if (added == 0) return {};
  TBE_DETAIL_TRY(check_table(table, number));
  TBE_DETAIL_TRY(check_count("weights in all tables", layout.weights_before(layout.table_count()) + added * table.dim,
                             limits::weights));
  const StoredTable& old = store_[number];
  if (overlay_ != nullptr) return {};
  if (old.is_lent) return invalid("table {} lies in memory that was lent to its owner, so it cannot grow", number);

  // All memory comes first, so that a table which cannot fit is refused before any work.
  StoredTable& grown = growth.storage;
  static_cast<TableShape&>(grown) = TableShape(old.encoding, rows);
  grown.slots = old.slots;
  grown.step = old.step;
  grown.initial_state = old.initial_state;
  grown.is_cached = old.is_cached;
  grown.is_served = old.is_served;
  grown.was_given_keys = old.was_given_keys;
  TBE_DETAIL_TRY(grown.allocate_alone(table, store_.tracks_changes, source_, device));
  if (Device::has_data) {
    KeySnapshot snapshot;
    KeyImage image(grown.index.size());
    TBE_DETAIL_TRY(read_index(number, snapshot, lease));
    TBE_DETAIL_TRY(image.build(table, number, snapshot, source_));
    TBE_DETAIL_TRY(image.copy_to(index_in(table, grown), device));
    growth.spill = image.spill;
    grown.spill_storage = std::move(image.spill_storage);
  }
  grown.key_counts = old.key_counts;

  const auto copy = [&](auto to, auto from) {
    return from.empty() ? Status{} : device.copy(to.data(), from.data(), from.size() * sizeof from[0]);
  };
  TBE_DETAIL_TRY(stages::sync_cache(tables_, {number, all_rows}, SyncCacheCall::Way::flush, device));
  TBE_DETAIL_TRY(grown.clear(source_.allocator().zeroes, device));
  TBE_DETAIL_TRY(copy(grown.words(), old.words()));
  TBE_DETAIL_TRY(copy(grown.changed, old.changed));
  TBE_DETAIL_TRY(copy(counts_in(grown.cache), counts_in(old.cache)));
  for (std::size_t slot = 0; slot < old.slots.size(); ++slot) TBE_DETAIL_TRY(copy(grown.state[slot], old.state[slot]));
  growth.board = lender_.board;
  return {};
}

/// The rows that a table in a file gains are those of its overlay, so only its number of rows changes.
template <class Device>
Status Model<Device>::finish_growth(Growth& growth, Lease& lease) {
  const Device& device = lease.device;
  const int number = growth.table;
  Layout& layout = tables_.layout;
  TBE_DETAIL_TRY(lease.pause());
  const std::int64_t added = (growth.rows - layout.table(number).rows) * layout.table(number).dim;
  if (added <= 0) return {};
  wait_for_save(tables_);
  own_layout();
  if (store_.tracks_changes && Device::has_data)
    Span<KnownKeys>{known_}[number].by_row.resize(static_cast<std::size_t>(growth.rows), no_row);

  StoredTable& table = Span<StoredTable>{store_.tables}[number];
  growth.board.reset();
  if (overlay_ == nullptr) {
    growth.storage.ahead = table.ahead;
    growth.storage.ahead_storage.swap(table.ahead_storage);
    std::swap(table, growth.storage);
    if (Device::has_data) TBE_DETAIL_TRY(upload_spill(number, growth.spill, device));
  }
  table.rows.rows = growth.rows;
  Access::contents(layout)->set_capacity(number, growth.rows);
  for (PlanState* plan : lender_.board->plans) plan->is_disturbed = true;
  TBE_DETAIL_TRY(stages::rebind(tables_, number, table, device));
  TBE_DETAIL_TRY(
      for_each_key(layout.table_count() - number - 1, ShiftTables{tables_.list.tables + number + 1, added}, device));
  return device.copy(nullptr, nullptr, 0);
}

TBE_DETAIL_NAMESPACE_END
