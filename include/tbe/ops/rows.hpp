// In-place updates of rows in many tables at once, and their inverse. They take training and quantized tables alike.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../detail/ops/arguments.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The bytes of storage that a PreparedUpdate needs for these ids and values, which are also enough scratch for
/// `update_rows`. It reads only their sizes. The set must be bound.
template <class emb_t, class index_t, class Values>
std::size_t update_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values) {
  return detail::update_bytes(tables, ids, values, false);
}

/// Checks, deduplicates and encodes an in-place update, for `commit` to write. It touches no table, so it needs no lock
/// against lookups.
/// @param tables A bound set of training or quantized tables.
/// @param ids A table and a row for each entry, in any order.
/// @param values The rows, back to back, in a Span or, on the CPU, a container: floats, or bytes for encoded rows.
/// @param options Whether to reset the optimizer state, how encoded rows are padded, and a cache to keep in step.
/// @param result Receives the update. Its storage holds at least `update_bytes`.
/// @param device The device to run on.
/// @return An error if the lists differ in length, an option or a pointer is wrong, or the storage is too small. A bad
///   table, row, cache slot, size or float is a fault, after which `commit` writes nothing.
template <class emb_t, class index_t, class Values, class Device>
Status prepare_update(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                      const UpdateOptions& options, PreparedUpdate& result, const Device& device) {
  detail::require_device_memory<Device, Values>();
  detail::Access::contents(result) = {};
  detail::NamedRows rows;
  TBE_DETAIL_TRY(detail::name_rows<Device>(tables, ids, detail::row_values_of(values, options.row_alignment), rows));
  return detail::prepare(tables, rows, options, false, result, device);
}

/// Writes a prepared update to the tables. Nothing in the data can make it fail. Lookups must not run beside it.
/// A keyed table admits the keys that it lacks at once, evicting others if it is full. That writes to the update's
/// storage, so one such update must not be committed by two calls at a time.
/// @param tables The set that the update was prepared for.
/// @param update What `prepare_update` filled.
/// @param slice The entries to write. Slices may run in any order, and again.
/// @param device The device to run on.
/// @return An error if the update was not prepared successfully for tables like these, or the slice is negative.
template <class emb_t, class Device>
Status commit(const TableSet<emb_t>& tables, const PreparedUpdate& update, UpdateSlice slice, const Device& device) {
  return detail::commit_update(tables, update, slice, {}, device);
}

/// Overwrites the listed rows in place. The last duplicate wins, and `no_row` and pruned rows are dropped.
/// A keyed table admits the keys that it lacks at once, evicting others if it is full.
/// @param tables A bound set of training or quantized tables.
/// @param ids A table and a row for each entry, in any order.
/// @param values The rows, back to back, in a Span or, on the CPU, a container. Floats are encoded in each table's
///   format, and bytes are stored as they are. They may lie in the tables themselves, or in the cache.
/// @param options Whether to reset the optimizer state, how encoded rows are padded, and a cache to keep in step.
/// @param scratch Device memory of at least `update_bytes`.
/// @param device The device to run on.
/// @return An error if the lists differ in length, an option or a pointer is wrong, or the scratch is too small. A bad
///   table, row, cache slot, size or float is a fault, after which no row is written.
template <class emb_t, class index_t, class Values, class Device>
Status update_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                   const UpdateOptions& options, Span<std::byte> scratch, const Device& device) {
  PreparedUpdate update(scratch);
  TBE_DETAIL_TRY(detail::prepare_at_once(tables, ids, values, options, update, device));
  return commit(tables, update, {}, device);
}

/// The bytes of scratch that `gather_rows` needs for these ids. It reads only their number.
template <class index_t>
std::size_t gather_bytes(const RowIds<index_t>& ids) {
  return detail::bytes_for<detail::EntryArrays>(detail::entries_within_limit(ids.rows.size()));
}

/// Copies the listed rows out. `no_row`, pruned rows and keys that are not held give zeros.
/// @param tables A bound set of training or quantized tables.
/// @param ids A table and a row for each entry, in any order.
/// @param values Receives the rows, back to back, in a Span or, on the CPU, a container. Floats receive decoded rows,
///   and bytes receive the rows as they are stored, with no padding.
/// @param scratch Device memory of at least `gather_bytes`.
/// @param device The device to run on.
/// @return An error if the lists differ in length, a pointer is null, or the scratch is too small. A table or row that
///   does not exist, or `values` of the wrong size, are a fault.
template <class emb_t, class index_t, class Output, class Device>
Status gather_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, Output&& values, Span<std::byte> scratch,
                   const Device& device) {
  detail::require_device_memory<Device, Output>();
  static_assert(detail::can_be_viewed<Output>, "tbe: the output cannot be a temporary container");
  static_assert(!std::is_const_v<detail::ElementOf<Output>>, "tbe: the output must not be const");
  detail::NamedRows rows;
  TBE_DETAIL_TRY(detail::name_rows<Device>(tables, ids, detail::row_values_of(values, 1), rows));
  if (ids.rows.empty()) return {};
  detail::Arena arena = detail::arena_on<Device>(scratch);
  const detail::GatherCall call{rows, {arena, static_cast<std::int32_t>(ids.rows.size())}};
  TBE_DETAIL_TRY(arena.check("scratch"));
  return device.run(call);
}

}  // namespace ops
TBE_NAMESPACE_END
