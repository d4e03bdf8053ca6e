// A model's calls on whole rows, and on the rows that have changed.
#pragma once

#include "model.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device>
Status Model<Device>::scratch(std::size_t bytes, Lease& lease, Span<std::byte>& memory) {
  Workspace* workspace = nullptr;
  TBE_DETAIL_TRY(lease.borrow(workspace));
  TBE_DETAIL_TRY(workspace->scratch.reserve(bytes, source_, "scratch"));
  memory = workspace->scratch.bytes();
  return {};
}

template <class Device>
Status Model<Device>::write_rows(TableRow first, Span<const float> values, Lease& lease) {
  TBE_DETAIL_TRY(check_table_number(tables_.layout, first.table));
  TBE_DETAIL_TRY(lease.pause());
  const StoredRange some = rows_from(first, size_of(values) / tables_.layout.table(first.table).dim);
  const auto write = [&] { return write_floats(store_[first.table], tables_.quantized, first, values, lease.device); };
  TBE_DETAIL_TRY(stages::write_on_host(tables_, some, lease.device, write));
  return stages::mark_changed(tables_, first.table, some.rows, lease.device);
}

template <class Device>
Status Model<Device>::read_rows(TableRow first, Span<float> values, Lease& lease) {
  TBE_DETAIL_TRY(check_table_number(tables_.layout, first.table));
  TBE_DETAIL_TRY(lease.read());
  const StoredRange some = rows_from(first, size_of(values) / tables_.layout.table(first.table).dim);
  TBE_DETAIL_TRY(stages::sync_cache(tables_, some, SyncCacheCall::Way::flush, lease.device));
  return read_floats(store_[first.table], first, values, lease.device);
}

template <class Device>
Status Model<Device>::gather(const AnyRowIds& ids, const RowValues& values, Lease& lease) {
  Span<std::byte> memory;
  TBE_DETAIL_TRY(stages::check<Device>(tables_, ids));
  TBE_DETAIL_TRY(scratch(bytes_for<EntryArrays>(entries_within_limit(ids.rows.size())), lease, memory));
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
  PreparedUpdate prepared(storage);
  TBE_DETAIL_TRY(stages::prepare(tables_, update, prepared, lease.device));
  return commit(prepared, {}, lease);
}

template <class Device>
Status Model<Device>::commit(const PreparedUpdate& update, UpdateSlice slice, Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  if (!is_keyed()) return stages::commit(tables_, update, slice, admission_, lease.device);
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

inline Status check_tracking(const TableStore& store) {
  return store.tracks_changes ? Status{} : invalid("these tables were not made with TrainingOptions::track_changes");
}

/// Brings up to date what servers may know of a keyed table. It waits for the device.
template <class Device>
Status Model<Device>::look_at_keys(int table, const Device& device) {
  return tables_.layout.table(table).keys ? Span<PublishedKeys>{published_}[table].look(index_of(table), device)
                                          : Status{};
}

template <class Device>
Status Model<Device>::changed_rows(RowList& list, Lease& lease) {
  list.clear();
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(check_tracking(store_));
  for (int table = 0; table < tables_.layout.table_count(); ++table) {
    const Table& described = tables_.layout.table(table);
    TBE_DETAIL_TRY(look_at_keys(table, lease.device));
    TBE_DETAIL_TRY(list.append(table, described.dim, store_[table].changed,
                               described.keys ? published_.data() + table : nullptr, lease.device));
  }
  return list.upload(source_, lease.device);
}

template <class Device>
Status Model<Device>::mark_published(Lease& lease) {
  TBE_DETAIL_TRY(lease.pause());
  TBE_DETAIL_TRY(check_tracking(store_));
  // Whatever can fail comes first.
  for (int table = 0; table < tables_.layout.table_count(); ++table) TBE_DETAIL_TRY(look_at_keys(table, lease.device));
  if (history_.identity != History::unnamed) {
    StepRecord record;
    TBE_DETAIL_TRY(lease.device.copy(&record, store_.step, sizeof record));
    unsent_until = record.step + history_.writes;
  }
  own_mark = 0;
  for (PublishedKeys& keys : published_) keys.departed.clear();
  for (const StoredTable& table : store_.tables) TBE_DETAIL_TRY(clear_words(table.changed, lease.device));
  return {};
}

TBE_DETAIL_NAMESPACE_END
