// In-place updates of rows in many tables at once, and their inverse. They take training and quantized tables alike.
//
// `values` are the rows back to back, in a Span or, on the CPU, a container: floats, or bytes for encoded rows.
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

/// The storage of a PreparedUpdate, which is also enough scratch for `update_rows`. Only the sizes are read.
template <class emb_t, class index_t, class Values>
std::size_t update_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values) {
  return detail::update_bytes(tables, ids, values, false);
}

/// Checks, deduplicates and encodes an update. It touches no table, so it needs no lock against lookups.
template <class emb_t, class index_t, class Values, class Device>
Status prepare_update(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                      const UpdateOptions& options, PreparedUpdate& result, const Device& device) {
  detail::require_device_memory<Device, Values>();
  detail::Access::contents(result) = {};
  detail::NamedRows rows;
  TBE_DETAIL_TRY(detail::name_rows<Device>(tables, ids, detail::row_values_of(values, options.row_alignment), rows));
  return detail::prepare(tables, rows, options, false, result, device);
}

/// Writes a slice of a prepared update. Slices may run in any order, and again. Nothing in the data can make it fail;
/// on CUDA an update whose preparation found a fault writes nothing.
template <class emb_t, class Device>
Status commit(const TableSet<emb_t>& tables, const PreparedUpdate& update, UpdateSlice slice, const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::check_bound(tables));
  const detail::UpdateHeader& header = detail::Access::contents(update);
  if (header.encodings != detail::Access::contents(tables).encodings.fingerprint)
    return detail::invalid("the update was not filled by a successful prepare_update for these tables");
  if (slice.first < 0 || slice.count < 0)
    return detail::invalid("a slice of an update has first entry {} and count {}", slice.first, slice.count);
  const std::int64_t count = detail::min(slice.count, header.entries - slice.first);
  if (count <= 0) return {};
  detail::Arena arena = detail::arena_on<Device>(detail::Access::storage(update));
  return device.run(detail::CommitCall{
      detail::Access::contents(tables).list, header, {arena, header}, {slice.first, slice.first + count}});
}

/// Overwrites whole rows. The last duplicate wins, and `no_row` and pruned rows are dropped. One bad table, row, size
/// or float refuses the whole call. Encoded rows are stored as they are.
template <class emb_t, class index_t, class Values, class Device>
Status update_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                   const UpdateOptions& options, Span<std::byte> scratch, const Device& device) {
  detail::require_device_memory<Device, Values>();
  detail::NamedRows rows;
  TBE_DETAIL_TRY(detail::name_rows<Device>(tables, ids, detail::row_values_of(values, options.row_alignment), rows));
  PreparedUpdate update(scratch);
  TBE_DETAIL_TRY(detail::prepare(tables, rows, options, true, update, device));
  return commit(tables, update, {}, device);
}

/// The scratch of `gather_rows`.
template <class index_t>
std::size_t gather_bytes(const RowIds<index_t>& ids) {
  return detail::bytes_for<detail::EntryArrays>(detail::entries_within_limit(ids.rows.size()));
}

/// Copies rows out, decoded or, into bytes, as they are stored and with no padding. `no_row` and pruned rows give
/// zeros.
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
