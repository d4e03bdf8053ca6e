// A keyed table's index, to and from the tensors of a checkpoint.
#pragma once

#include <cstdint>
#include <type_traits>
#include <vector>

#include "../../core/config.hpp"
#include "owner_view.hpp"
#include "saved_file.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

/// Calls `visit(tensor, values)` for each list of a snapshot, until one fails.
template <class Snapshot, class Visit>
FileStatus for_each_list(const SavedTable& table, Snapshot& snapshot, const Visit& visit) {
  TBE_DETAIL_TRY(visit(table.row_keys(), snapshot.keys));
  TBE_DETAIL_TRY(visit(table.last_seen(), snapshot.seen));
  TBE_DETAIL_TRY(visit(table.uses(), snapshot.uses));
  TBE_DETAIL_TRY(visit(table.pending_keys(), snapshot.pending_keys));
  TBE_DETAIL_TRY(visit(table.pending_steps(), snapshot.pending_steps));
  TBE_DETAIL_TRY(visit(table.erased(), snapshot.departed));
  return table.index.plan_words == 0 ? FileStatus() : visit(table.plans(), snapshot.plans);
}

/// Reads each index into the view, and cuts its table short after the last row that has ever had a key.
TBE_DETAIL_COLD inline Status take_snapshots(OwnerView& owner) {
  std::vector<KeySnapshot*> snapshots;
  for (LiveTable& table : owner.tables) {
    if (table.keys) TBE_DETAIL_TRY(owner.read_keys(static_cast<int>(snapshots.size()), table.snapshot));
    snapshots.push_back(table.keys ? &table.snapshot : nullptr);
  }
  TBE_DETAIL_TRY(owner.read_plans(snapshots));
  for (LiveTable& table : owner.tables) {
    if (!table.keys) continue;
    const KeySnapshot& snapshot = table.snapshot;
    table.index = {snapshot.counts,
                   snapshot.clock,
                   snapshot.sample_cursor,
                   snapshot.sweep_cursor,
                   size_of(snapshot.pending_keys),
                   size_of(snapshot.departed),
                   size_of(snapshot.plans),
                   snapshot.evicted_peaks};
    table.stored_rows = table.weight_rows.rows = size_of(snapshot.keys);
    for (ByteRows& slot : table.state_rows) slot.rows = min(slot.rows, table.stored_rows);
    table.changed_bytes.rows = min(table.changed_bytes.rows, table.changed().shape[0]);
  }
  return {};
}

TBE_DETAIL_COLD inline FileStatus write_snapshot(const LiveTable& table, TensorWriter& file) {
  return for_each_list(table, table.snapshot, [&](const Tensor& tensor, const auto& values) {
    return file.append(tensor.name, values.data(), tensor.bytes_needed());
  });
}

/// Reads all of a tensor of one dimension.
template <class T>
FileStatus read_list(const SavedFile& file, const Tensor& tensor, std::vector<T>& values) {
  return file.read(tensor.name, {0, tensor.bytes_needed()}, resized(values, tensor.shape[0]));
}

TBE_DETAIL_COLD inline FileStatus read_snapshot(const SavedFile& file, const SavedTable& table, KeySnapshot& snapshot) {
  snapshot.counts = table.index.counts;
  snapshot.evicted_peaks = table.index.evicted_peaks;
  snapshot.clock = table.index.clock;
  snapshot.sample_cursor = table.index.sample_cursor;
  snapshot.sweep_cursor = table.index.sweep_cursor;
  return for_each_list(table, snapshot,
                       [&](const Tensor& tensor, auto& values) { return read_list(file, tensor, values); });
}

}  // namespace detail::io
TBE_NAMESPACE_END
