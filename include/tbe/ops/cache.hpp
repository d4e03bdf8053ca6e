// Cached tables on the caller's memory. A cached table's TableMemory has its rows and state in host memory that the
// device can address, and a `cache` in device memory. A lookup then needs the batch's slots, from `find_slots` or
// `fill_cache`. Every other operation finds the newest copy of a row by itself.
//
// On a device without caches, such as the CPU, these operations check their arguments and do nothing.
#pragma once

#include "../detail/stages/cache.hpp"
#include "bind.hpp"

TBE_NAMESPACE_BEGIN

/// What a call that fills the caches works with.
struct CacheFill {
  Span<std::byte> scratch;  ///< Device memory of at least `ops::cache_scratch_bytes`.
  /// A list on the host, of what `fill_cache` wrote for each earlier batch whose lookup or backward may not be done.
  /// Their rows stay where they are.
  Span<const CacheSlots> pinned{};
};

namespace detail {

struct ReadCounts {
  const TableInfo* table;
  CacheCounts* counts;

  TBE_HOST_DEVICE void operator()(std::int64_t /*only*/) const {
    *counts = table->cache == nullptr ? CacheCounts{} : *table->cache->counts;
  }
};

}  // namespace detail

namespace ops {

/// The bytes of device memory that a table needs for `TableMemory::cache`. It is 0 unless the table is cached.
/// @param memory Its other memory, of which only the sizes matter, so its pointers may be null.
template <class emb_t>
std::size_t cache_bytes(const Layout& layout, int table, TableMemory<emb_t> memory) {
  if (!detail::check_table_number(layout, table).ok()) return 0;
  if constexpr (!std::is_same_v<emb_t, Quantized>)
    for (Span<float>& slot : memory.state) slot = {reinterpret_cast<float*>(detail::nowhere()), slot.size()};
  return detail::cache_bytes(layout.table(table), detail::describe(layout, table, detail::bytes_of(memory)));
}

/// The bytes of device memory that the CacheSlots of a batch with up to this many ids need.
inline std::size_t slots_bytes(std::int64_t ids) { return detail::slots_bytes(ids, true, true); }

/// The bytes of scratch that `fill_cache` and `warm_cache` need for up to this many ids.
inline std::size_t cache_scratch_bytes(const Layout& layout, std::int64_t ids) {
  return detail::bytes_for<detail::WarmScratch>(layout, detail::within_limit(ids));
}

/// Finds where the rows of a batch are, and brings none in. It writes `slots`, for `Batch::slots`, which hold until the
/// caches are next filled. For keyed tables the ids are the rows that `find_keys` wrote. For quantized tables it counts
/// the hits and misses.
/// @return An error if a size or a pointer is wrong, or the slots' storage is too small. Bad ids and offsets are left
///   for the lookup to report.
template <class Pooling, class emb_t, class index_t, class Device>
Status find_slots(const TableSet<emb_t>& tables, const Batch<index_t>& batch, CacheSlots& slots, const Device& device) {
  detail::KeySource source;
  detail::Access::contents(slots) = {};
  TBE_DETAIL_TRY(detail::source_of<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), source));
  return detail::stages::find_slots(detail::bound(tables), source, slots, device);
}

/// Brings the rows of a batch into the caches, with their optimizer state, and writes back the changed rows that make
/// way for them. A row that finds no slot stays on the host. It may run beside the `forward`, `plan` and `backward` of
/// pinned batches, and beside nothing else on these tables. For keyed tables the ids are the rows that `admit_keys`
/// wrote. It writes `slots`, for `Batch::slots`, which hold for as long as later fills have them among `pinned`.
/// @return An error if a size or a pointer is wrong, a buffer is too small, or pinned slots do not come from a fill of
///   this set. Bad ids and offsets are left for the lookup and the plan to report.
template <class Pooling, class emb_t, class index_t, class Device>
Status fill_cache(const TableSet<emb_t>& tables, const Batch<index_t>& batch, CacheSlots& slots, const CacheFill& fill,
                  const Device& device) {
  detail::KeySource source;
  detail::Access::contents(slots) = {};
  TBE_DETAIL_TRY(detail::source_of<Device>(detail::bound(tables), detail::any_batch<Pooling>(batch), source));
  const auto pinned = [&](std::size_t index) { return fill.pinned[index]; };
  return detail::stages::fill_cache(detail::bound(tables), source, {slots, fill.scratch, {fill.pinned.size(), pinned}},
                                    device);
}

/// Brings the listed rows into the caches. If they do not all fit, the earlier ones win. Entries of other tables,
/// `no_row`, pruned rows and keys that are not held change nothing.
/// @return An error if a size or a pointer is wrong, or the scratch is too small. In a set that has caches, a table or
///   row that does not exist is a fault, after which no row is loaded.
template <class emb_t, class index_t, class Device>
Status warm_cache(const TableSet<emb_t>& tables, const RowIds<index_t>& ids, const CacheFill& fill,
                  const Device& device) {
  TBE_DETAIL_TRY(detail::stages::check<Device>(detail::bound(tables), ids));
  const auto pinned = [&](std::size_t index) { return fill.pinned[index]; };
  return detail::stages::warm_cache(detail::bound(tables), detail::AnyRowIds(ids).source(detail::bound(tables).list),
                                    fill.scratch, {fill.pinned.size(), pinned}, device);
}

/// Copies every changed row of the caches to the host, with its state. The rows stay cached. Once it is done, the
/// caller may read the tables' memory.
template <class emb_t, class Device>
Status flush_cache(const TableSet<emb_t>& tables, const Device& device) {
  return detail::stages::sync_caches(detail::bound(tables), detail::SyncCacheCall::Way::flush, device);
}

/// Loads every cached row from the host again. To write to a cached table's memory: flush, write, and then reload. The
/// set must not have been trained since it was flushed.
template <class emb_t, class Device>
Status reload_cache(const TableSet<emb_t>& tables, const Device& device) {
  return detail::stages::sync_caches(detail::bound(tables), detail::SyncCacheCall::Way::reload, device);
}

/// Copies the counts of a table's cache, in the order of the device's queue. They are zeros for a table without one.
/// @param counts Receives them, in memory that the device can write. If that is on the host, nothing need wait.
/// @return An error if there is no such table, or `counts` is null.
template <class emb_t, class Device>
Status read_cache_counts(const TableSet<emb_t>& tables, int table, CacheCounts* counts, const Device& device) {
  TBE_DETAIL_TRY(detail::bound(tables).check());
  TBE_DETAIL_TRY(detail::check_table_number(tables.layout(), table));
  if (Device::has_data && counts == nullptr) return detail::invalid("the counts are a null pointer");
  return device.run(detail::ForEachCall<detail::ReadCounts>{1, {detail::bound(tables).list.tables + table, counts}});
}

}  // namespace ops
TBE_NAMESPACE_END
