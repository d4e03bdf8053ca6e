// Keyed tables on the caller's memory. These operations turn a batch of keys into a batch of rows, which `forward`,
// `weight_gradient` and `plan` then take. The operations on lists of rows and on sparse gradients take keys themselves.
#pragma once

#include "../detail/stages/sparse.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN

/// What `ops::admit_keys` writes to and works with.
template <class index_t>
struct KeyAdmission {
  Span<index_t> rows;       ///< Receives a row for each id, in device memory, as `find_keys` would write it afterwards.
  Span<std::byte> scratch;  ///< Device memory of at least `ops::key_scratch_bytes`.
  /// A list on the host, of earlier batches whose `indices` are rows that are still in use. None of those is evicted.
  Span<const Batch<index_t>> pinned{};
};

namespace detail {

/// Checks the caller's room for the rows of `source`.
template <class Device, class index_t>
Status find_call(const BoundTables& tables, const KeySource& source, Span<index_t> rows, FindKeysCall& call) {
  if (!tables.layout.has_keys()) return invalid("no table of this layout has keys");
  if (size_of(rows) != source.size())
    return invalid("there are {} ids, but room for {} rows", source.size(), rows.size());
  if (missing<Device>(rows)) return invalid("the rows are a null pointer");
  if (Device::has_data && !rows.empty() && rows.data() == source.ids.data())
    return invalid("the rows cannot be written over the keys");
  call = {tables.indexes, source, rows.empty() ? nowhere() : static_cast<void*>(rows.data())};
  return check_row_width(tables, integers_in(rows));
}

/// The same for a batch, which it checks too.
template <class Device, class index_t>
Status find_call(const BoundTables& tables, const AnyBatch& batch, Span<index_t> rows, FindKeysCall& call) {
  KeySource source;
  TBE_DETAIL_TRY(source_of<Device>(tables, batch, source));
  return find_call<Device>(tables, source, rows, call);
}

template <class Device>
Status check_key_scratch(const Layout& layout, std::int64_t ids, Span<std::byte> scratch) {
  return check_bytes("scratch", missing<Device>(scratch) ? 0 : scratch.size(), key_scratch_bytes(layout, ids));
}

struct ReadKeys {
  const KeyTable* table;
  std::int64_t* keys;

  TBE_HOST_DEVICE void operator()(std::int64_t row) const { keys[row] = table->index.key_of(row); }
};

}  // namespace detail

namespace ops {

/// @name Keyed tables
/// These operations refuse a size or a pointer that is wrong. Those that find, admit, number or erase keys also refuse
/// a set that has no keyed table. Their `rows`, `numbers` and `keys` are in device memory.
/// @{

/// The bytes of device memory that a table needs for `TableMemory::index`. It is 0 for a table without keys.
inline std::size_t index_bytes(const Table& table) { return detail::index_bytes(table); }

/// The bytes of scratch that `admit_keys`, `number_keys` and `erase_keys` need for this many ids.
inline std::size_t key_scratch_bytes(const Layout& layout, std::int64_t ids) {
  return detail::bytes_for<detail::KeyList>(layout, detail::within_limit(ids));
}

/// Writes the row of each key of a batch, or `no_row` if its table does not hold it. The ids of plain tables are
/// copied. It changes no table, and leaves bad ids and offsets for the operation that takes the rows to report.
template <class Pooling, class emb_t, class index_t, class Device>
Status find_keys(const TableSet<emb_t>& tables, const Batch<index_t>& batch, std::decay_t<Span<index_t>> rows,
                 const Device& device) {
  detail::FindKeysCall find;
  TBE_DETAIL_TRY(detail::find_call<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), rows, find));
  return detail::run_keys(device, find);
}

/// Writes the row of each key of a list, or `no_row` if its table does not hold it or does not exist. The ids of plain
/// tables are copied.
template <class emb_t, class index_t, class Device>
Status find_keys(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, std::decay_t<Span<index_t>> rows,
                 const Device& device) {
  detail::FindKeysCall find;
  const detail::BoundTables& bound = detail::bound(tables);
  TBE_DETAIL_TRY(detail::stages::check<Device>(bound, ids));
  TBE_DETAIL_TRY(detail::find_call<Device>(bound, detail::AnyRowIds(ids).source(bound.list), rows, find));
  return rows.empty() ? Status{} : detail::run_keys(device, find);
}

/// Counts a batch as one step of its keyed tables, which are training tables: it notes the use of the keys that they
/// hold, and admits the others as their Keys allow. New rows get their first values, from the seed in the step record,
/// and fresh optimizer state. It may run beside the `forward`, `plan` and `backward` of pinned batches, and beside
/// nothing else on these tables.
///
/// An optional `score`, one functor from a KeyUse to a float, replaces the tables' Eviction. The lowest goes. Bad
/// offsets or a bad id of a plain table are a fault, after which no key is admitted or counted.
template <class Pooling, class emb_t, class index_t, class Device, class... Score>
Status admit_keys(const TableSet<emb_t>& tables, const Batch<index_t>& batch,
                  const std::decay_t<KeyAdmission<index_t>>& admission, const Device& device, const Score&... score) {
  static_assert(!std::is_same_v<emb_t, Quantized>, "tbe: quantized tables take keys through update_rows");
  static_assert(sizeof...(Score) <= 1, "tbe: an admission has one score");
  const detail::BoundTables& bound = detail::bound(tables);
  detail::KeySource source;
  const auto check_pinned = [&](std::size_t index) {
    return detail::source_of<Device>(bound, detail::any_batch<Pooling>(admission.pinned[index]), source);
  };
  const auto pinned_rows = [&](std::size_t index) { return check_pinned(index).ok() ? source : detail::KeySource{}; };
  for (std::size_t index = 0; index < admission.pinned.size(); ++index) TBE_DETAIL_TRY(check_pinned(index));
  detail::Admission how = detail::Admission::of<emb_t, Device>();
  how.pinned = {admission.pinned.size(), pinned_rows};
  (how.use<Device>(score), ...);
  detail::FindKeysCall find;
  TBE_DETAIL_TRY(detail::find_call<Device>(bound, detail::any_batch<Pooling>(batch), admission.rows, find));
  TBE_DETAIL_TRY(detail::check_key_scratch<Device>(bound.layout, find.source.size(), admission.scratch));
  if (find.source.lookup.bags.count == 0) return detail::run_keys(device, find);
  const detail::KeyCall call = detail::key_call(bound, find, detail::KeyPurpose::prefetch, admission.scratch);
  return detail::stages::admit(bound, call, how, device);
}

/// The first step to a sparse gradient of keys: numbers each table's distinct keys, held or not, so that `plan` and
/// `sparse_backward` can take the numbers as rows. It admits nothing. Keys past a table's capacity become `no_row`, and
/// `name_keys` counts them as refused. `numbers` receives one for each id, and the ids of plain tables are copied. The
/// scratch must stay as it is until `name_keys`. Bad offsets or a bad id of a plain table are a fault.
template <class Pooling, class emb_t, class index_t, class Device>
Status number_keys(const TableSet<emb_t>& tables, const Batch<index_t>& batch, std::decay_t<Span<index_t>> numbers,
                   Span<std::byte> scratch, const Device& device) {
  detail::FindKeysCall find;
  TBE_DETAIL_TRY(detail::find_call<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), numbers, find));
  TBE_DETAIL_TRY(detail::check_key_scratch<Device>(tables.layout(), find.source.size(), scratch));
  if (find.source.lookup.bags.count == 0) return {};
  return detail::stages::number(
      {detail::key_call(detail::bound(tables), find, detail::KeyPurpose::survey, scratch), nullptr, {}}, device);
}

/// The step between `plan` and `sparse_backward` that Max needs, since it reads the rows: tells a plan of numbers which
/// row each key has. Without Max it does nothing. It takes the set and the batch of keys that `number_keys` was given.
/// @return An error if the plan is of another batch.
template <class Pooling, class emb_t, class index_t, class Device>
Status locate_keys(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Plan& plan, const Device& device) {
  detail::MaxBatch& kept = detail::Access::contents(plan).max;
  if (kept.functions == nullptr || kept.is_located || !tables.layout().has_keys()) return {};
  detail::KeySource keys;
  TBE_DETAIL_TRY(detail::source_of<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), keys));
  if (plan.capacity().indices != keys.size() || plan.capacity().bags != keys.lookup.bags.count ||
      kept.rows.is_64_bit() != keys.ids.is_64_bit())
    return detail::invalid("the plan is of another batch, with {} ids", plan.capacity().indices);
  TBE_DETAIL_TRY(detail::run_keys(
      device, detail::FindKeysCall{detail::bound(tables).indexes, keys, const_cast<void*>(kept.rows.data())}));
  kept.is_located = true;
  return {};
}

/// The last step to a sparse gradient of keys: replaces the numbers by their keys, in what `sparse_backward` wrote for
/// a plan of the numbers. It takes the set and the scratch that `number_keys` was given.
/// @return An error if the gradient's arrays do not fit the layout.
template <class emb_t, class Device>
Status name_keys(const TableSet<emb_t>& tables, const SparseGradient& gradient, Span<std::byte> scratch,
                 const Device& device) {
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::check_sparse<Device>(tables.layout(), gradient));
  detail::Arena arena = detail::arena_on<Device>(scratch);
  const detail::KeyScratch names(arena, tables.layout().table_count(), 0);
  TBE_DETAIL_TRY(arena.check("scratch"));
  return detail::stages::name(detail::bound(tables), gradient, names, device);
}

/// Frees the rows of the listed keys, and forgets their pending counts. A key that is not held, and an entry of a plain
/// table, change nothing. Rows that `find_keys` or `admit_keys` wrote before must not be used afterwards. A table that
/// does not exist is a fault, after which no key is erased.
template <class emb_t, class index_t, class Device>
Status erase_keys(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, Span<std::byte> scratch,
                  const Device& device) {
  static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
  TBE_DETAIL_TRY(detail::stages::check<Device>(detail::bound(tables), ids));
  return detail::stages::erase(detail::bound(tables), ids, scratch, device);
}

/// Writes to `keys` the key of each of a table's rows, or `no_row` for a row that is free.
/// @return An error if there is no such keyed table.
template <class emb_t, class Device>
Status read_keys(const TableSet<emb_t>& tables, int table, Span<std::int64_t> keys, const Device& device) {
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::check_keyed_table(tables.layout(), table));
  const std::int64_t rows = tables.layout().table(table).rows;
  if (detail::size_of(keys) != rows)
    return detail::invalid("table {} has {} rows, but there is room for {} keys", table, rows, keys.size());
  if (detail::missing<Device>(keys)) return detail::invalid("the keys are a null pointer");
  return detail::for_each_key(rows, detail::ReadKeys{detail::bound(tables).indexes + table, keys.data()}, device);
}

/// @}

}  // namespace ops
TBE_NAMESPACE_END
