// Random initial values.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../cache/detail/operations.hpp"
#include "../core/config.hpp"
#include "../core/distribution.hpp"
#include "../core/float16.hpp"
#include "../detail/calls.hpp"
#include "../detail/ops/rows.hpp"
#include "../detail/rows/calls.hpp"
#include "../detail/rows/initial_values.hpp"
#include "bind.hpp"
#include "rows.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Room to draw rows in, as the encoded values of an update. Each takes as much as the widest.
template <class emb_t, class index_t>
RowValues take_drawn_rows(Arena& arena, const TableSet<emb_t>& tables, const RowIds<index_t>& ids) {
  const auto row_bytes = max<std::int64_t>(Access::contents(tables).encodings.widest_row, 1);
  const std::int64_t bytes = entries_within_limit(ids.rows.size()) * row_bytes;
  return {arena.take<std::byte>(bytes), bytes, static_cast<int>(row_bytes)};
}

struct SeededDistribution {
  Distribution values;
  std::uint64_t seed;
};

/// Draws the listed rows, and prepares the update that writes them. There is none for an empty list.
template <class emb_t, class index_t, class Device>
Status prepare_drawn_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const SeededDistribution& drawn,
                          Span<std::byte> scratch, PreparedUpdate& update, const Device& device) {
  TBE_DETAIL_TRY(check_distribution<Stored<emb_t>>(drawn.values));
  NamedRows rows;
  TBE_DETAIL_TRY(name_rows<Device>(tables, ids, {}, rows));
  if (ids.rows.empty()) return {};
  Arena arena = arena_on<Device>(scratch);
  rows.values = take_drawn_rows(arena, tables, ids);
  update = PreparedUpdate(
      arena.take_bytes(ops::update_bytes(tables, ids, Span<const std::byte>(nullptr, rows.values.size))));
  TBE_DETAIL_TRY(arena.check("scratch"));
  TBE_DETAIL_TRY(device.run(DrawCall<Stored<emb_t>>{rows, Access::contents(drawn.values), drawn.seed}));
  return prepare(tables, rows, UpdateOptions{/*reset_state=*/true}, true, update, device);
}

}  // namespace detail

namespace ops {

/// Fills a table with random values, and its padding row with zeros. A value depends only on the seed, the table's id,
/// the row and the column.
/// @param tables A bound set of training tables.
/// @param table The table's place in the layout.
/// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
/// @param seed The seed.
/// @param device The device to run on.
/// @return An error if the set is not bound, there is no such table, a parameter of the distribution is wrong, or
///   `emb_t` cannot hold all of its values.
template <class emb_t, class Device, class Values = Uniform>
Status initialize(const TableSet<emb_t>& tables, int table, const Values& values, std::uint64_t seed,
                  const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::check_bound(tables));
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  const Distribution distribution = values;
  TBE_DETAIL_TRY(detail::check_distribution<detail::Stored<emb_t>>(distribution, table));
  using Call = detail::InitializeCall<detail::Stored<emb_t>>;
  const Call call{detail::Access::contents(tables).list, table, detail::Access::contents(distribution), seed};
  TBE_DETAIL_TRY(detail::write_on_host(tables, {table, detail::all_rows}, device,
                                       [&] { return device.run(tables.layout(), call); }));
  return detail::mark_changed(tables, table, {0, tables.layout().table(table).rows}, device);
}

/// The bytes of scratch that `initialize_rows` needs for these ids. It reads only their number. The set must be bound.
template <class emb_t, class index_t>
std::size_t initialize_bytes(const TableSet<emb_t>& tables, const RowIds<index_t>& ids) {
  detail::Arena arena;
  const detail::RowValues drawn = detail::take_drawn_rows(arena, tables, ids);
  arena.take_bytes(update_bytes(tables, ids, Span<const std::byte>(nullptr, drawn.size)));
  return arena.bytes();
}

/// Starts the listed rows afresh: each gets the values that `initialize` would give it, and its optimizer state goes
/// back to `TableMemory::initial_state`. `no_row` is dropped.
/// @param tables A bound set of training tables.
/// @param ids A table and a row for each entry, in any order.
/// @param values A Uniform, a Normal, a TruncatedNormal or a Distribution.
/// @param seed The seed.
/// @param scratch Device memory of at least `initialize_bytes`.
/// @param device The device to run on.
/// @return An error if the lists differ in length, a pointer is null, the scratch is too small, or the distribution is
///   wrong or too wide for `emb_t`. A table or row that does not exist is a fault, after which no row is written.
template <class emb_t, class index_t, class Device, class Values = Uniform>
Status initialize_rows(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const Values& values,
                       std::uint64_t seed, Span<std::byte> scratch, const Device& device) {
  PreparedUpdate update;
  TBE_DETAIL_TRY(detail::prepare_drawn_rows(tables, ids, {values, seed}, scratch, update, device));
  return ids.rows.empty() ? Status{} : commit(tables, update, {}, device);
}

}  // namespace ops
TBE_NAMESPACE_END
