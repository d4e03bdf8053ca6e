// A model's calls on whole rows.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device>
Status Model<Device>::scratch(std::size_t bytes, Lease& lease, Span<std::byte>& memory) {
  TBE_DETAIL_TRY(lease.borrow());
  TBE_DETAIL_TRY(lease.workspace().scratch.reserve(bytes, lease.source(), "scratch"));
  memory = lease.workspace().scratch.bytes();
  return {};
}

template <class Device>
Status Model<Device>::write_rows(TableRow first, Span<const float> values, Lease& lease) {
  TBE_DETAIL_TRY(check_table_number(tables_.layout, first.table));
  TBE_DETAIL_TRY(lease.pause());
  if (!values.empty()) TBE_DETAIL_TRY(check_has_had_keys(first.table, lease.device));
  const StoredRange some = rows_from(first, size_of(values) / tables_.layout.table(first.table).dim);
  const auto write = [&] { return write_floats(store_[first.table], tables_.quantized, first, values, lease.device); };
  TBE_DETAIL_TRY(stages::write_on_host(tables_, some, lease.device, write));
  TBE_DETAIL_TRY(forgive_decay(some, lease.device));
  return stages::mark_changed(tables_, first.table, some.rows, lease.device);
}

template <class Device>
Status Model<Device>::forgive_decay(StoredRange some, const Device& device) {
  if (!store_[some.table].step.decay.rule.exists() || some.rows.size() == 0) return {};
  return device.run(ForEachCall<ForgiveDecay>{some.rows.size(), {tables_.list, {some.table, some.rows.begin}}});
}

template <class Device>
Status Model<Device>::read_rows(TableRow first, Span<float> values, Lease& lease) {
  TBE_DETAIL_TRY(check_table_number(tables_.layout, first.table));
  TBE_DETAIL_TRY(lease.read());
  const StoredRange some = rows_from(first, size_of(values) / tables_.layout.table(first.table).dim);
  TBE_DETAIL_TRY(stages::sync_cache(tables_, some, SyncCacheCall::Way::flush, lease.device));
  const StoredTable& table = store_[first.table];
  TBE_DETAIL_TRY(read_floats(table, first, values, lease.device));
  if (!table.step.decay.rule.exists() || !Device::has_data) return {};
  StepRecord record;
  TableStep own;
  TBE_DETAIL_TRY(lease.device.copy(&record, store_.step, sizeof record));
  TBE_DETAIL_TRY(lease.device.copy(&own, store_.table_steps + first.table, sizeof own));
  const OwedDecay owed = owed_decay(own, record);
  const int dim = table.encoding.dim;
  return fetch_rows(table.decay_marks(), some.rows, lease.device, [&](std::int64_t row, const std::byte* mark) {
    const float share = owed.share(load_unaligned<float>(mark));
    for (float& value : Span(&values[(row - first.row) * dim], dim)) value *= share;
  });
}

template <class Device>
Status Model<Device>::gather(const AnyRowIds& ids, const RowValues& values, Lease& lease) {
  Span<std::byte> memory;
  TBE_DETAIL_TRY(stages::check<Device>(tables_, ids));
  lease.keep_apart({ids.rows.data(), values.data});
  const std::size_t for_places = overlay_ == nullptr ? 0 : 8 * ids.rows.size() + Arena::alignment;
  TBE_DETAIL_TRY(scratch(bytes_for<EntryArrays>(entries_within_limit(ids.rows.size())) + for_places, lease, memory));
  if (NamedRows rows; overlay_ != nullptr && !ids.rows.empty()) {
    TBE_DETAIL_TRY(name_rows<Device>(tables_, ids, values, rows));
    return overlay_->gather(rows, memory, origin_of(lease.device));
  }
  TBE_DETAIL_TRY(lease.read());
  return stages::gather(tables_, ids, values, memory, lease.device);
}

template <class Device>
Status Model<Device>::update(const RowUpdate& update, UpdateMemory* memory, Lease& lease) {
  if (memory != nullptr) memory->update = {};
  TBE_DETAIL_TRY(stages::check<Device>(tables_, update.ids));
  if (memory != nullptr) {
    TBE_DETAIL_TRY(memory->storage.reserve(update_bytes(tables_, update), source_, "an update"));
    memory->update = PreparedUpdate(memory->storage.bytes());
    return stages::prepare(tables_, update, memory->update, lease.device);
  }
  Span<std::byte> storage;
  TBE_DETAIL_TRY(scratch(update_bytes(tables_, update), lease, storage));
  return update_in(update, storage, lease);
}

template <class Device>
Status Model<Device>::update_in(const RowUpdate& update, Span<std::byte> storage, Lease& lease) {
  PreparedUpdate prepared(storage);
  TBE_DETAIL_TRY(stages::prepare(tables_, update, prepared, lease.device));
  return commit(prepared, {}, lease);
}

template <class Device>
Status Model<Device>::commit(const PreparedUpdate& update, UpdateSlice slice, Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  if (Range entries; overlay_ != nullptr) {
    TBE_DETAIL_TRY(check_slice(tables_, update, slice, entries));
    return entries.size() <= 0 ? Status{} : overlay_->commit(update, entries);
  }
  if (!is_keyed()) return stages::commit(tables_, update, slice, admission_, lease.device);
  // A server gives up its pins instead.
  if (tables_.quantized) TBE_DETAIL_TRY(release_plans(lease.device));
  TBE_DETAIL_TRY(check_room(keys_in(tables_, update, slice), admission(/*lists_seated=*/true).pinned, lease));
  TBE_DETAIL_TRY(stages::commit(tables_, update, slice, admission(), lease.device));
  return renew_plans(/*gains=*/true, lease.device);
}

template <class Device>
Status Model<Device>::warm(const AnyRowIds& ids, Lease& lease) {
  Span<std::byte> memory;
  TBE_DETAIL_TRY(stages::check<Device>(tables_, ids));
  if (!is_cached()) return {};
  TBE_DETAIL_TRY(scratch(bytes_for<WarmScratch>(tables_.layout, size_of(ids.rows)), lease, memory));
  TBE_DETAIL_TRY(lease.pause());
  return stages::warm_cache(tables_, ids.source(tables_.list), memory, pinned_slots(), lease.device);
}

template <class Device>
Status Model<Device>::find_rows(const RowIds<std::int64_t>& keys, std::vector<std::int64_t>& rows, Lease& lease) {
  if (overlay_ != nullptr)
    return overlay_->find(AnyRowIds(keys).source(tables_.list), resized(rows, size_of(keys.rows)),
                          origin_of(lease.device));
  Span<std::byte> found;
  const std::size_t bytes = keys.rows.size() * sizeof(std::int64_t);
  TBE_DETAIL_TRY(scratch(bytes, lease, found));
  TBE_DETAIL_TRY(lease.read());
  const FindKeysCall find{tables_.indexes, AnyRowIds(keys).source(tables_.list), found.data()};
  TBE_DETAIL_TRY(run_keys(lease.device, find));
  return lease.device.copy(resized(rows, size_of(keys.rows)), find.rows, bytes);
}

template <class Device>
Status Model<Device>::check_has_had_keys(int table, const Device& device) const {
  if (!Device::has_data || !tables_.layout.table(table).keys || store_[table].was_given_keys) return {};
  KeyCounts counts;
  TBE_DETAIL_TRY(key_counts(table, counts));
  if (counts.admitted == 0) TBE_DETAIL_TRY(device.copy(&counts, &index_of(table).state->counts, sizeof counts));
  if (counts.admitted != 0) return {};
  return invalid(
             "it has never had a key, so no lookup would find these rows; use publish or update_rows, or call "
             "set_key_state first")
      .in_table(table);
}

/// Refuses to write more keys than fit beside those of the prefetched batches. Only where their numbers alone do not
/// rule that out does it look at the keys, and so wait for the device.
template <class Device>
Status Model<Device>::check_room(const KeySource& written, Listing<KeySource> pinned, Lease& lease) {
  const Device& device = lease.device;
  std::int64_t ids = written.size();
  for (std::size_t plan = 0; plan < pinned.size(); ++plan) ids += pinned[plan].size();
  if (pinned.size() == 0 || written.size() == 0 || ids <= least_capacity_ || !Device::has_data || lease.is_captured())
    return {};
  // Memory of its own would have to be freed, which waits for every stream.
  TBE_DETAIL_TRY(lease.borrow());
  Buffer& found = lease.workspace().batch;
  TBE_DETAIL_TRY(found.reserve(8 * static_cast<std::size_t>(written.size()), source_, "a list of rows"));
  const FindKeysCall find{tables_.indexes, written, found.bytes().data()};
  std::vector<Position> positions;
  TBE_DETAIL_TRY(run_keys(device, find));
  TBE_DETAIL_TRY(fetch_positions(find, source_, device, positions, &lease.workspace().plan));
  // A key that has a row is named by that alone.
  std::vector<std::tuple<std::int32_t, std::int64_t, std::int64_t>> keys;
  for (const Position& at : positions)
    if (at.table >= 0 && at.key != no_row) keys.emplace_back(at.table, at.row, at.row == no_row ? at.key : 0);
  for (std::size_t plan = 0; plan < pinned.size(); ++plan) {
    const FindKeysCall rows{tables_.indexes, pinned[plan], const_cast<void*>(pinned[plan].ids.data())};
    TBE_DETAIL_TRY(fetch_positions(rows, source_, device, positions, &lease.workspace().plan));
    for (const Position& at : positions)
      if (at.table >= 0 && at.row != no_row) keys.emplace_back(at.table, at.row, 0);
  }
  std::sort(keys.begin(), keys.end());
  keys.erase(std::unique(keys.begin(), keys.end()), keys.end());
  std::vector<std::int64_t> needed(store_.tables.size());
  for (const auto& [table, row, key] : keys) {
    if (const std::int64_t rows = tables_.layout.table(table).rows; ++Span<std::int64_t>{needed}[table] > rows)
      return Status(Code::no_room, "its {} rows are too few for the listed keys and those of the prefetched batches",
                    rows)
          .in_table(table);
  }
  return {};
}

TBE_DETAIL_NAMESPACE_END
