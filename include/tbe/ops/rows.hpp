// Whole rows: in-place updates and their inverse, quantizing, and random initial values.
#pragma once

#include "../detail/kernels/calls.hpp"
#include "../detail/stages/rows.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN
namespace ops {

/// The bytes of storage that a PreparedUpdate needs for these ids and values, which are also enough scratch for
/// `update_rows`. It reads only their sizes. The set must be bound.
template <class emb_t, class index_t, class Values>
std::size_t update_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values) {
  return detail::update_bytes(detail::bound(tables), {ids, detail::row_values_of<void>(values)});
}

/// Checks, deduplicates and encodes the update of `update_rows` into `result`, for `commit` to write. It touches no
/// table, so it needs no lock against lookups. The storage of `result` holds at least `update_bytes`.
/// @return An error if the lists differ in length, an option or a pointer is wrong, or the storage is too small. A bad
///   table, row, cache slot, size or float is a fault, after which `commit` writes nothing.
template <class emb_t, class index_t, class Values, class Device>
Status prepare_update(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                      const UpdateOptions& options, PreparedUpdate& result, const Device& device) {
  const detail::RowValues rows = detail::row_values_of<Device>(values, options.row_alignment);
  return detail::stages::prepare(detail::bound(tables), {ids, rows, options}, result, device);
}

/// Writes a prepared update to the tables. Nothing in the data can make it fail. Lookups must not run beside it. A
/// keyed table admits the keys that it lacks at once, evicting others if it is full. That writes to the update's
/// storage, so one such update must not be committed by two calls at a time.
/// @param update What `prepare_update` filled for this set.
/// @param slice The entries to write. Slices may run in any order, and again.
/// @return An error if the update was not prepared successfully for tables like these, or the slice is negative.
template <class emb_t, class Device>
Status commit(const TableSet<emb_t>& tables, const PreparedUpdate& update, UpdateSlice slice, const Device& device) {
  return detail::stages::commit(detail::bound(tables), update, slice, detail::Admission::of<emb_t, Device>(), device);
}

/// Overwrites the listed rows of training or quantized tables in place. The last duplicate wins, and `no_row` and
/// pruned rows are dropped. A keyed table admits the keys that it lacks at once, evicting others if it is full.
///
/// The `values` are the rows, back to back, in a Span or, on the CPU, a container. Floats are encoded in each table's
/// format, and bytes are stored as they are. They may lie in the tables themselves, or in the cache. The `options` say
/// whether to reset the optimizer state, how encoded rows are padded, and which cache to keep in step.
/// @return An error if the lists differ in length, an option or a pointer is wrong, or the scratch has less than
///   `update_bytes`. A bad table, row, cache slot, size or float is a fault, after which no row is written.
template <class emb_t, class index_t, class Values, class Device>
Status update_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                   const UpdateOptions& options, Span<std::byte> scratch, const Device& device) {
  PreparedUpdate update(scratch);
  const detail::RowValues rows = detail::row_values_of<Device>(values, options.row_alignment);
  TBE_DETAIL_TRY(
      detail::stages::prepare(detail::bound(tables), {ids, rows, options, /*at_once=*/true}, update, device));
  return commit(tables, update, {}, device);
}

/// The bytes of scratch that `gather_rows` needs for these ids. It reads only their number.
template <class index_t>
std::size_t gather_bytes(const RowIds<index_t>& ids) {
  return detail::bytes_for<detail::EntryArrays>(detail::entries_within_limit(ids.rows.size()));
}

/// Copies the listed rows of training or quantized tables to `values`, back to back. That is a Span or, on the CPU, a
/// container. Floats receive decoded rows, and bytes receive the rows as they are stored, with no padding. `no_row`,
/// pruned rows and keys that are not held give zeros.
/// @return An error if the lists differ in length, a pointer is null, or the scratch has less than `gather_bytes`. A
///   table or row that does not exist, or `values` of the wrong size, are a fault.
template <class emb_t, class index_t, class Output, class Device>
Status gather_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, Output&& values, Span<std::byte> scratch,
                   const Device& device) {
  return detail::stages::gather(detail::bound(tables), ids, detail::row_output_of<Device>(std::forward<Output>(values)),
                                scratch, device);
}

/// Encodes a matrix into consecutive stored rows of a quantized table.
/// @param first The table, and the first stored row to write.
/// @param values Rows of float, Half or BFloat16 in device memory, as wide as the table. They must not lie in it.
/// @return An error if there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
///   lacks, and a value that is not finite or that the format cannot hold, are faults, after which no row is written.
template <class T, class Device>
Status quantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<T> values, const Device& device) {
  const detail::BoundTables& bound = detail::bound(tables);
  TBE_DETAIL_TRY(detail::check_range<Device>(bound, first.table, values));
  using Stored = detail::Stored<std::remove_const_t<T>>;
  const MatrixView<const Stored> stored(reinterpret_cast<const Stored*>(values.data), values.rows, values.cols,
                                        values.stride);
  const detail::QuantizeCall<Stored> call{{bound.list, first.table, first.row, stored}, bound.own_faults};
  const auto write = [&] { return device.run(call); };
  return detail::stages::write_on_host(bound, detail::rows_from(first, values.rows), device, write);
}

/// Decodes consecutive stored rows, from `first` on, to `values`, which is in device memory and as wide as the table.
/// @return An error if there is no such table, or `values` has the wrong width, stride or pointer. A row that the table
///   lacks is a fault.
template <class Device>
Status dequantize(const TableSet<Quantized>& tables, TableRow first, MatrixView<float> values, const Device& device) {
  TBE_DETAIL_TRY(detail::check_range<Device>(detail::bound(tables), first.table, values));
  return device.run(detail::DequantizeCall{{detail::bound(tables).list, first.table, first.row, values}});
}

/// Fills a training table with random values from a Uniform, a Normal, a TruncatedNormal or a Distribution, and its
/// padding row with zeros. A value depends only on the seed, the table's id, the row and the column.
/// @return An error if there is no such table, or the distribution is wrong or too wide for `emb_t`.
template <class emb_t, class Device, class Values = Uniform>
Status initialize(const TableSet<emb_t>& tables, int table, const Values& values, std::uint64_t seed,
                  const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  const Distribution distribution = values;
  TBE_DETAIL_TRY(detail::check_distribution(distribution, detail::format_of<detail::Stored<emb_t>>).in_table(table));
  using Call = detail::InitializeCall<detail::Stored<emb_t>>;
  const Call call{detail::bound(tables).list, table, detail::Access::contents(distribution), seed};
  TBE_DETAIL_TRY(detail::stages::write_on_host(detail::bound(tables), {table, detail::all_rows}, device,
                                               [&] { return device.run(tables.layout(), call); }));
  return detail::stages::mark_changed(detail::bound(tables), table, {0, tables.layout().table(table).rows}, device);
}

/// The bytes of scratch that `initialize_rows` needs for these ids. It reads only their number. The set must be bound.
template <class emb_t, class index_t>
std::size_t initialize_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids) {
  return detail::bytes_for<detail::DrawnRows>(detail::bound(tables), detail::AnyRowIds(ids));
}

/// Starts the listed rows afresh: each gets the values that `initialize` would give it, and its optimizer state goes
/// back to `TableMemory::initial_state`. `no_row` is dropped.
/// @return An error if the lists differ in length, a pointer is null, the scratch has less than `initialize_bytes`, or
///   the distribution is wrong or too wide for `emb_t`. A table or row that does not exist is a fault, after which no
///   row is written.
template <class emb_t, class index_t, class Device, class Values = Uniform>
Status initialize_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                       std::uint64_t seed, Span<std::byte> scratch, const Device& device) {
  PreparedUpdate update(scratch);
  TBE_DETAIL_TRY(detail::stages::draw<emb_t>(detail::bound(tables), ids, values, seed, update, device));
  return commit(tables, update, {}, device);
}

}  // namespace ops
TBE_NAMESPACE_END
