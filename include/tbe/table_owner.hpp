// What the owners of training tables and of quantized tables have in common: lookups, rows, updates and faults.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <optional>
#include <type_traits>
#include <utility>
#include <vector>

#include "buffers.hpp"
#include "cache/detail/owner.hpp"
#include "core/arguments.hpp"
#include "core/config.hpp"
#include "core/with_pooling.hpp"
#include "detail/emptied_by_move.hpp"
#include "detail/exceptions.hpp"
#include "detail/owners/history.hpp"
#include "detail/owners/overlap.hpp"
#include "detail/owners/row_transfers.hpp"
#include "detail/owners/scratch_pool.hpp"
#include "detail/owners/table_store.hpp"
#include "detail/pooling/table_sets.hpp"
#include "error.hpp"
#include "keys/detail/growth.hpp"
#include "keys/detail/owner.hpp"
#include "ops/faults.hpp"
#include "ops/forward.hpp"
#include "ops/initialize.hpp"
#include "ops/rows.hpp"

TBE_NAMESPACE_BEGIN

/// The calls that EmbeddingBags and QuantizedBags share. It is their base, and cannot be made alone.
///
/// A call that fails throws an Error, or prints it and aborts in a build without exceptions. Its `try_` form returns a
/// Status instead, and never throws. Either way the tables and their state are left as they were. On the CPU a call has
/// finished when it returns. On CUDA it queues its work and returns, unless it says that it waits. So a *fault*, which
/// is an error in the ids, offsets or values themselves, is found later, and reported by `synchronize` or `poll`.
///
/// An owner that has been moved from has no tables and no memory, and its calls fail until another is assigned to it.
///
/// @tparam index_t The type of the ids: `std::int32_t` or `std::int64_t`.
/// @tparam emb_t The type of the tables' elements, or Quantized.
/// @tparam Pooling Sum, Mean, Max, Sequence, a policy of your own, or a PerFeature of them.
/// @tparam Device Cpu, Cuda, Meta or a device of your own.
template <class index_t, class emb_t, class Pooling, class Device>
class TBE_DETAIL_ERROR_ABI TableOwner {
 public:
  /// The type of the device that the owner runs on.
  using device_type = Device;

  /// The tables and the features that the owner was made with.
  const Layout& layout() const { return tables_.layout(); }
  /// The device that a call runs on unless it is given another.
  const Device& device() const { return device_; }
  /// The owner's tables as the functions of `tbe::ops` take them.
  const TableSet<emb_t>& tables() const { return tables_; }
  /// The bytes of device memory that the owner holds for its tables, their state and their metadata.
  std::size_t table_bytes() const { return shared_ == nullptr ? 0 : store_.bytes() + shared_->keys.table_bytes(); }

  /// The bytes of pinned host memory that it holds for cached tables and their state. `table_bytes` has their caches.
  std::size_t host_bytes() const { return store_.pinned_bytes(); }

  /// Views of a table in device memory: its weights and optimizer state, or its encoded rows and remapping. Writing
  /// through them marks no row as changed.
  /// @param table The table's place in the layout.
  /// @throws Error If there is no such table, or it has a cache, which a view would pass by. See `with_memory`.
  const TableMemory<emb_t>& memory(int table) const {
    report(detail::check_table_number(layout(), table));
    if (store_.table(table).is_cached())
      report(detail::invalid("table {} has a cache, so only with_memory gives views of it", table));
    return Span(memory_)[table];
  }

  /// What calls do about an id outside its table, unless the batch has a mode of its own.
  Bounds bounds() const { return bounds_; }
  /// Sets what the calls that follow do about an id outside its table.
  void set_bounds(Bounds bounds) { bounds_ = bounds; }

  /// Names the publication that the tables are at, or have changed from. It starts at 0. Checkpoints keep it, and
  /// deltas lead from one version to another.
  std::uint64_t version() const { return history_.get().version; }
  /// Sets the version, and leaves the history that the tables were in: a server then follows whichever delta leads from
  /// this version. Loading a checkpoint, and saving or loading a delta, set the version themselves.
  void set_version(std::uint64_t version) { history_.set({version}); }

  /// @name Lookups
  /// @{

  /// Chooses how one feature is pooled, in an owner whose `Pooling` is a PerFeature. `layout()` then has the choice,
  /// and a Sequence moves the columns of the features after it. Plans and maps of the layout before are refused, and a
  /// graph must be captured again. No other call may run beside this one.
  /// @param feature The feature's place in the layout.
  /// @param policy A value of one of the PerFeature's types, such as `Mean{}` or `Sequence{50}`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such feature, or a Sequence's `max_length` is less than 1 or too great.
  template <class Policy>
  void set_pooling(int feature, const Policy& policy, OptionalDevice<Device> on = {}) {
    report(try_set_pooling(feature, policy, on));
  }
  /// The form of `set_pooling` that returns its error instead of throwing it.
  template <class Policy>
  TBE_DETAIL_OUT_OF_LINE Status try_set_pooling(int feature, const Policy& policy, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      return detail::change_pooling(tables_, with_pooling<Pooling>(layout(), feature, policy), feature, device);
    });
  }

  /// The shape of a batch's output, and so of its gradient. It reads only the batch's sizes.
  /// @param batch The batch.
  /// @return `[samples, total dim]` for a fixed batch, one flat row for a variable one, and `[indices, dim]` under
  ///   Sequence. With block offsets it is the least that the shared buffer must hold.
  /// @throws Error If the batch's sizes do not fit each other or the layout, or are past a limit.
  Shape output_shape(const Batch<index_t>& batch) const {
    Shape shape;
    report(try_output_shape(batch, shape));
    return shape;
  }
  /// The form of `output_shape` that writes to `shape`, and returns its error instead of throwing it.
  TBE_DETAIL_OUT_OF_LINE Status try_output_shape(const Batch<index_t>& batch, Shape& shape) const {
    return attempt({}, [&](const Device& /*device*/) { return ops::output_shape<Pooling>(layout(), batch, shape); });
  }

  /// Looks up the rows of each bag and pools them. An empty bag gives zeros. No table changes.
  ///
  /// A variable batch needs a map from its bags to the output. The owner lends it one, unless the batch brings its own
  /// in `Batch::map`. On different streams, lookups that borrow a map may take turns.
  /// @param batch The ids and offsets, in device memory.
  /// @param output Receives the result. It is a Span, a MatrixView or, on the CPU, a container, of float, Half or
  ///   BFloat16, with the shape that `output_shape` gives.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If a size or a pointer is wrong. A bad id or bad offsets are a fault: the output is then as if that
  ///   id were `no_row`, or unspecified after bad offsets.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, OptionalDevice<Device> on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), on));
  }
  /// The form of `forward` that returns its error instead of throwing it.
  template <class Output>
  TBE_DETAIL_OUT_OF_LINE Status try_forward(const Batch<index_t>& batch, Output&& output,
                                            OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      return look_up(batch, device, [&](const Batch<index_t>& mapped) {
        return ops::forward<Pooling>(tables_, mapped, std::forward<Output>(output), device);
      });
    });
  }

  /// @}
  /// @name Consecutive rows of one table
  /// In a pruned or keyed table these calls count stored rows, not ids.
  /// @{

  /// Sets whole rows from floats in host memory, and returns when it is done. A training table rounds each value to the
  /// nearest `emb_t` and keeps its optimizer state. A quantized table encodes each row in its format.
  /// @param table The table's place in the layout.
  /// @param first_row The first row to write.
  /// @param values The rows, back to back.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or the values are not whole rows within it. A finite value that the
  ///   table cannot hold is refused, and a quantized table also refuses one that is not finite.
  void write_rows(int table, std::int64_t first_row, HostSpan<const float> values, OptionalDevice<Device> on = {}) {
    report(try_write_rows(table, first_row, values, on));
  }
  /// The form of `write_rows` that returns its error instead of throwing it.
  Status try_write_rows(int table, std::int64_t first_row, HostSpan<const float> values,
                        OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      const std::int64_t rows = detail::size_of(values) / layout().table(table).dim;
      TBE_DETAIL_TRY(on_host(table, first_row, rows, device, [&] {
        return detail::write_floats<detail::TableType<emb_t>>(store_.table(table), {table, first_row}, values, device);
      }));
      if constexpr (trains) TBE_DETAIL_TRY(detail::mark_changed(tables_, table, {first_row, first_row + rows}, device));
      return {};
    });
  }

  /// Copies whole rows to floats in host memory, decoding them if they are quantized, and returns when it is done.
  /// @param table The table's place in the layout.
  /// @param first_row The first row to read.
  /// @param values Receives the rows, back to back. Its size says how many.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or the values are not whole rows within it.
  void read_rows(int table, std::int64_t first_row, Span<float> values, OptionalDevice<Device> on = {}) const {
    report(try_read_rows(table, first_row, values, on));
  }
  /// The form of `read_rows` that returns its error instead of throwing it.
  Status try_read_rows(int table, std::int64_t first_row, Span<float> values, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      const auto rows = detail::rows_from({table, first_row}, detail::size_of(values) / layout().table(table).dim);
      TBE_DETAIL_TRY(detail::sync_cache(tables_, rows, detail::SyncCacheCall::Way::flush, device));
      return detail::read_floats<detail::TableType<emb_t>>(store_.table(table), {table, first_row}, values, device);
    });
  }

  /// @}
  /// @name Rows in any tables
  /// These calls take ids, which a pruned table remaps. Their lists and values are in device memory.
  /// @{

  /// Copies the listed rows out. `no_row`, pruned rows and keys that are not held give zeros.
  /// @param ids A table and a row for each entry, in any order.
  /// @param values Receives the rows, back to back. It is a Span or, on the CPU, a container. Floats receive decoded
  ///   rows, and bytes receive the rows as they are stored, with no padding.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the two lists differ in length, a pointer is null, or memory runs out. A table or row that does
  ///   not exist, or `values` of the wrong size, are a fault.
  template <class row_t, class Output>
  void gather_rows(const RowIds<row_t>& ids, Output&& values, OptionalDevice<Device> on = {}) const {
    report(try_gather_rows(ids, std::forward<Output>(values), on));
  }
  /// The form of `gather_rows` that returns its error instead of throwing it.
  template <class row_t, class Output>
  Status try_gather_rows(const RowIds<row_t>& ids, Output&& values, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_row_count(ids));
      return shared_->rows.use(device, [&](detail::Buffer& scratch) {
        TBE_DETAIL_TRY(scratch.reserve(ops::gather_bytes(ids), allocator_, "scratch"));
        return ops::gather_rows(tables_, ids, std::forward<Output>(values), scratch.bytes(), device);
      });
    });
  }

  /// Overwrites the listed rows in place. The last duplicate wins, and `no_row` and pruned rows are dropped. A keyed
  /// table admits the keys that it lacks at once, evicting others if it is full.
  /// @param ids A table and a row for each entry, in any order.
  /// @param values The rows, back to back, in a Span or, on the CPU, a container. Floats are encoded in each table's
  ///   format, and bytes are stored as they are.
  /// @param options Whether to reset the optimizer state, how encoded rows are padded, and a cache to keep in step.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, an option or a pointer is wrong, or memory runs out. A table, row or
  ///   cache slot that does not exist, `values` of the wrong size, and a float that is not finite or that its format
  ///   cannot hold are faults, after which no row is written.
  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options,
                   OptionalDevice<Device> on = {}) {
    report(try_update_rows(ids, values, options, on));
  }
  /// The form of `update_rows` that returns its error instead of throwing it.
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options,
                         OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_row_count(ids));
      return shared_->rows.use(device, [&](detail::Buffer& scratch) {
        TBE_DETAIL_TRY(scratch.reserve(detail::update_bytes(tables_, ids, values, true), allocator_, "an update"));
        PreparedUpdate update(scratch.bytes());
        TBE_DETAIL_TRY(detail::prepare_at_once(tables_, ids, values, options, update, device));
        return write(update, {}, device);
      });
    });
  }

  /// Overwrites the listed rows in place, with the default UpdateOptions. The last duplicate wins, and `no_row` and
  /// pruned rows are dropped.
  /// @param ids A table and a row for each entry, in any order.
  /// @param values The rows, back to back: floats, or encoded bytes with no padding.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, a pointer is null, or memory runs out. A bad table, row, size or
  ///   float is a fault, after which no row is written.
  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, OptionalDevice<Device> on = {}) {
    report(try_update_rows(ids, values, UpdateOptions{}, on));
  }
  /// The form of `update_rows` that returns its error instead of throwing it.
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, OptionalDevice<Device> on = {}) {
    return try_update_rows(ids, values, UpdateOptions{}, on);
  }

  /// Checks, deduplicates and encodes an in-place update, for `commit` to write. It touches no table, so it may run
  /// beside lookups and commits.
  /// @param ids A table and a row for each entry, in any order.
  /// @param values The rows, back to back: floats, or encoded bytes.
  /// @param result Receives the update, which does not refer to `ids` or `values`.
  /// @param options Whether to reset the optimizer state, how encoded rows are padded, and a cache to keep in step.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, an option or a pointer is wrong, or memory runs out. A bad table,
  ///   row, cache slot, size or float is a fault, after which `commit` writes nothing.
  template <class row_t, class Values>
  void prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                      const UpdateOptions& options = {}, OptionalDevice<Device> on = {}) const {
    report(try_prepare_update(ids, values, result, options, on));
  }
  /// The form of `prepare_update` that returns its error instead of throwing it.
  template <class row_t, class Values>
  Status try_prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                            const UpdateOptions& options = {}, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      auto& [storage, update] = detail::Access::contents(result);
      update = {};
      TBE_DETAIL_TRY(detail::check_row_count(ids));
      TBE_DETAIL_TRY(storage.reserve(ops::update_bytes(tables_, ids, values), allocator_, "an update"));
      update = PreparedUpdate(storage.bytes());
      return ops::prepare_update(tables_, ids, values, options, update, device);
    });
  }

  /// Writes a prepared update to the tables. It allocates nothing, and lookups must not run beside it.
  /// @param update What `prepare_update` filled.
  /// @param slice The entries to write, by default all. Slices may run in any order, and again.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the update was not prepared successfully for tables like these, or the slice is negative.
  void commit(const UpdateBuffer& update, UpdateSlice slice = {}, OptionalDevice<Device> on = {}) {
    report(try_commit(update, slice, on));
  }
  /// The form of `commit` that returns its error instead of throwing it.
  Status try_commit(const UpdateBuffer& update, UpdateSlice slice = {}, OptionalDevice<Device> on = {}) {
    return attempt(on,
                   [&](const Device& device) { return write(detail::Access::contents(update).update, slice, device); });
  }

  /// @}
  /// @name Keyed tables
  /// @{

  /// The counts of a keyed table, as of the work that the device has finished. It never waits, and may run beside any
  /// call but `grow`.
  /// @param table The table's place in the layout.
  /// @throws Error If there is no such table, or it has no keys.
  KeyCounts key_counts(int table) const {
    KeyCounts counts;
    report(try_key_counts(table, counts));
    return counts;
  }
  /// The form of `key_counts` that writes to `counts`, and returns its error instead of throwing it.
  Status try_key_counts(int table, KeyCounts& counts) const {
    TBE_DETAIL_TRY(detail::check_keyed_table(layout(), table));
    counts = detail::OwnedKeys<Device>::counts_of(store_.table(table));
    return {};
  }

  /// The key of each row of a keyed table, or `no_row` where the row is free. It waits for the device.
  /// @param table The table's place in the layout.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, it has no keys, or memory runs out.
  std::vector<std::int64_t> keys(int table, OptionalDevice<Device> on = {}) const {
    std::vector<std::int64_t> by_row;
    report(try_keys(table, by_row, on));
    return by_row;
  }
  /// The form of `keys` that writes to `by_row`, and returns its error instead of throwing it.
  Status try_keys(int table, std::vector<std::int64_t>& by_row, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_keyed_table(layout(), table));
      const detail::KeyIndex index = detail::index_of(layout().table(table), store_.table(table)).index;
      by_row.assign(index.capacity, no_row);
      return detail::fetch_records(index.records, {0, index.capacity}, device,
                                   [&](std::int64_t row, const detail::KeyRecord& record) {
                                     by_row[static_cast<std::size_t>(row)] = record.key();
                                   });
    });
  }

  /// Frees the rows of the listed keys, and forgets their pending counts. A key that is not held, and an entry of a
  /// plain table, change nothing. A plan that was prefetched before will find its keys again.
  /// @param ids A table and a key for each entry, in any order, in device memory.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, a pointer is null, or memory runs out. A table that does not exist is
  ///   a fault, after which no key is erased.
  template <class row_t>
  void erase(const RowIds<row_t>& ids, OptionalDevice<Device> on = {}) {
    report(try_erase(ids, on));
  }
  /// The form of `erase` that returns its error instead of throwing it.
  template <class row_t>
  Status try_erase(const RowIds<row_t>& ids, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_row_ids<Device>(tables_, ids));
      if (ids.rows.empty()) return {};
      TBE_DETAIL_TRY(shared_->keys.with_scratch(
          layout(), detail::size_of(ids.rows), device,
          [&](Span<std::byte> scratch) { return ops::erase_keys(tables_, ids, scratch, device); }));
      shared_->keys.board().make_stale();
      return {};
    });
  }

  /// Raises the capacity of a keyed table, and returns when it is done. Every key keeps its row, its optimizer state
  /// and its score. The table moves, so its `memory`, captured graphs, prepared updates and maps of variable batches
  /// must be made again, and references into the `layout` end.
  /// @param table The table's place in the layout.
  /// @param rows The new capacity.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such keyed table, `rows` is less than it has or past a limit, or memory runs out.
  void grow(int table, std::int64_t rows, OptionalDevice<Device> on = {}) { report(try_grow(table, rows, on)); }
  /// The form of `grow` that returns its error instead of throwing it.
  Status try_grow(int table, std::int64_t rows, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_keyed_table(layout(), table));
      const Table& now = layout().table(table);
      if (rows < now.rows)
        return detail::invalid("table {} has {} rows, and cannot shrink to {}", table, now.rows, rows);
      if (rows == now.rows) return {};
      TableSet<emb_t> tables(detail::with_capacity(layout(), table, rows), store_.records().metadata,
                             store_.records().step);
      TBE_DETAIL_TRY(tables.layout().status());
      detail::StoredTable grown;
      TBE_DETAIL_TRY(detail::sync_cache(tables_, {table, detail::all_rows}, detail::SyncCacheCall::Way::flush, device));
      TBE_DETAIL_TRY(detail::grow_table({now, tables.layout().table(table), table}, store_.table(table), allocator_,
                                        device, grown));
      FaultRecord faults;
      TBE_DETAIL_TRY(device.copy(&faults, tables_.fault_record(), sizeof faults));
      std::swap(store_.tables()[table], grown);
      Span<TableMemory<emb_t>>{memory_}[table] = store_.table(table).template memory<emb_t>();
      tables_ = std::move(tables);
      shared_->keys.board().make_stale();
      TBE_DETAIL_TRY(detail::bind<emb_t>(tables_, memory_, device));
      return device.copy(tables_.fault_record(), &faults, sizeof faults);
    });
  }

  /// Replaces the Eviction of all keyed tables by a score of your own. Among a sample of a full table's keys, those
  /// with the lowest scores are evicted. Files do not keep it.
  /// @param score A trivially copyable functor, marked TBE_HOST_DEVICE, from a KeyUse to a float.
  /// @throws Error If memory runs out.
  template <class Score>
  void set_eviction_score(const Score& score) {
    report(try_set_eviction_score(score));
  }
  /// The form of `set_eviction_score` that returns its error instead of throwing it.
  template <class Score>
  Status try_set_eviction_score(const Score& score) {
    return attempt({}, [&](const Device& /*device*/) {
      shared_->keys.set_score(score);
      return Status{};
    });
  }

  /// @}
  /// @name Cached tables
  /// Only a GPU has caches. For a table without one, these calls have nothing to do.
  /// @{

  /// The counts of a table's cache, or zeros. It waits for the device.
  /// @param table The table's place in the layout.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table.
  CacheCounts cache_counts(int table, OptionalDevice<Device> on = {}) const {
    CacheCounts counts;
    report(try_cache_counts(table, counts, on));
    return counts;
  }
  /// The form of `cache_counts` that writes to `counts`, and returns its error instead of throwing it.
  Status try_cache_counts(int table, CacheCounts& counts, OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      const Span<CacheCounts> kept = detail::counts_in(store_.table(table).cache);
      counts = {};
      return device.copy(&counts, kept.data(), kept.size() * sizeof counts);
    });
  }

  /// Brings the listed rows into the caches. If they do not all fit, the earlier ones win. Entries of other tables,
  /// `no_row`, pruned rows and keys that are not held change nothing.
  /// @param ids A table and an id or a key for each entry, in device memory.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the lists differ in length, a pointer is null, or memory runs out. Where there are caches, a
  ///   table or row that does not exist is a fault, after which no row is loaded.
  template <class row_t>
  void warm(const RowIds<row_t>& ids, OptionalDevice<Device> on = {}) {
    report(try_warm(ids, on));
  }
  /// The form of `warm` that returns its error instead of throwing it.
  template <class row_t>
  Status try_warm(const RowIds<row_t>& ids, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      detail::KeySource source;
      TBE_DETAIL_TRY(detail::source_of<Device>(tables_, ids, source));
      return shared_->caches.fill(cache_user(), source, nullptr, device);
    });
  }

  /// Copies every changed row of the caches to the host, with its state. The rows stay cached. No other call needs it,
  /// but it takes that work off a later `save`.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the device fails.
  void flush(OptionalDevice<Device> on = {}) const { report(try_flush(on)); }
  /// The form of `flush` that returns its error instead of throwing it.
  Status try_flush(OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) { return ops::flush_cache(tables_, device); });
  }

  /// Lends the views of `memory` for any table. Those of a cached table are of host memory, and have the newest values.
  /// It waits for the device, and the cache then takes whatever was written. The views must not be kept.
  /// @param table The table's place in the layout.
  /// @param visit Is called once, with a `const TableMemory&`. Work that it queues must be on the call's device.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If there is no such table, or with the text of an exception that `visit` throws.
  template <class Visit>
  void with_memory(int table, const Visit& visit, OptionalDevice<Device> on = {}) {
    report(try_with_memory(table, visit, on));
  }
  /// The form of `with_memory` that returns its error instead of throwing it.
  template <class Visit>
  Status try_with_memory(int table, const Visit& visit, OptionalDevice<Device> on = {}) {
    return attempt(on, [&](const Device& device) {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      return on_host(table, 0, limits::rows, device, [&]() -> Status {
        TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
        visit(std::as_const(Span(memory_)[table]));
        return {};
      });
    });
  }

  /// @}
  /// @name Faults
  /// @{

  /// Waits for the device, and reports the first fault that has not been reported yet. On the CPU there is none, since
  /// every call reports its own.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error With that fault, which is then cleared, or with a failure of the device.
  void synchronize(OptionalDevice<Device> on = {}) const { report(try_synchronize(on)); }
  /// The form of `synchronize` that returns its error instead of throwing it.
  Status try_synchronize(OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      const std::lock_guard<std::mutex> lock(shared_->poller_turn);
      const Status recorded = ops::synchronize(tables_, device);
      if (recorded.code() == Code::device_error) return recorded;
      TBE_DETAIL_TRY(shared_->poller.collect());
      return recorded;
    });
  }

  /// Reports a fault of the work that was queued before the previous poll, once that work is done. It never waits. Call
  /// it once a step, outside any graph capture.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error With that fault, or with a failure of the device.
  void poll(OptionalDevice<Device> on = {}) const { report(try_poll(on)); }
  /// The form of `poll` that returns its error instead of throwing it.
  Status try_poll(OptionalDevice<Device> on = {}) const {
    return attempt(on, [&](const Device& device) {
      // Another thread that is polling or synchronizing reports the fault itself, and may be waiting.
      const std::unique_lock<std::mutex> lock(shared_->poller_turn, std::try_to_lock);
      return !lock ? Status{} : shared_->poller.poll(tables_.fault_record(), device);
    });
  }

  /// Counts the ids that have been dropped so far under `Bounds::skip`. It waits for the device.
  /// @param on Replaces the owner's device for this call.
  /// @throws Error If the device fails.
  SkippedIds skipped_ids(OptionalDevice<Device> on = {}) const {
    SkippedIds skipped;
    report(try_skipped_ids(skipped, on));
    return skipped;
  }
  /// The form of `skipped_ids` that writes to `skipped`, and returns its error instead of throwing it.
  Status try_skipped_ids(SkippedIds& skipped, OptionalDevice<Device> on = {}) const {
    return attempt(on,
                   [&](const Device& device) { return detail::read_skipped(tables_.fault_record(), skipped, device); });
  }

  /// @}

  /// @cond The rest is for the two owners alone.
 protected:
  friend detail::Access;
  friend detail::KeyAccess;
  static constexpr bool trains = !std::is_same_v<emb_t, Quantized>;

  /// What const calls change.
  struct Shared {
    detail::ScratchPool<detail::MapBuffer, Device> maps;
    detail::ScratchPool<detail::Buffer, Device> rows;
    std::mutex poller_turn;
    typename Device::FaultPoller poller;
    detail::SideBySide<Device> side_by_side;
    detail::OwnedKeys<Device> keys;
    detail::OwnedCaches<Device> caches;
  };

  TBE_DETAIL_COLD TableOwner(const Layout& layout, Bounds bounds, const std::optional<Allocator>& allocator,
                             Device device)
      : device_(std::move(device)),
        allocator_(allocator ? *allocator : device_.allocator(), device_),
        bounds_(bounds),
        store_(detail::TableStore(layout, trains)),
        memory_(std::vector<TableMemory<emb_t>>(layout.tables().size())) {
    tables_ = TableSet<emb_t>(layout, {});
  }

  /// The first half of making the tables, after which the owner gives each of them its shape.
  TBE_DETAIL_COLD Status open(const Layout& layout) {
    TBE_DETAIL_TRY(detail::check_layout<Pooling>(layout));
    if (allocator_.allocator().allocate == nullptr || allocator_.allocator().deallocate == nullptr)
      return detail::invalid("the allocator needs both allocate and deallocate");
    return shared_->poller.open();
  }

  /// The second half.
  TBE_DETAIL_COLD Status allocate(const Layout& layout, const detail::BesideWeights& beside) {
    TBE_DETAIL_TRY(store_.allocate(layout, beside, allocator_, device_));
    TBE_DETAIL_TRY(shared_->keys.allocate(layout, store_.tables(), allocator_, device_));
    for (int table = 0; table < layout.table_count(); ++table)
      Span<TableMemory<emb_t>>{memory_}[table] = store_.table(table).template memory<emb_t>();
    tables_ = TableSet<emb_t>(detail::owned_layout<Pooling>(layout), store_.records().metadata, store_.records().step);
    return detail::bind<emb_t>(tables_, memory_, device_);
  }

  /// Every `try_` form goes through this, which returns `call(device)`.
  template <class Call>
  Status attempt(OptionalDevice<Device> on, const Call& call) const {
    if (shared_ == nullptr) return detail::invalid("this owner has been moved from");
    const Device& device = on.or_else(device_);
    const detail::CaptureNote note(device);
    return detail::without_throwing([&]() -> Status { return call(device); });
  }

  void report(const Status& status) const {
    if (!status.ok()) detail::raise_error_in(layout(), status);
  }

  Batch<index_t> with_bounds(Batch<index_t> batch) const {
    batch.bounds = batch.bounds.value_or(bounds_);
    return batch;
  }

  /// Returns `operation(batch)`, once the batch has its bounds, its map, rows in place of its keys, and its slots.
  template <class Operation>
  Status look_up(const Batch<index_t>& given, const Device& device, Operation operation) const {
    Batch<index_t> batch = with_bounds(given);
    if (!detail::MapBuffer::needed_by(batch)) return with_rows_found(batch, device, operation);
    return shared_->maps.use(device, [&](detail::MapBuffer& map) {
      TBE_DETAIL_TRY(map.attach(layout(), batch, allocator_, device));
      return with_rows_found(batch, device, operation);
    });
  }

  /// The same for the batch of a plan. Only while that is pinned are its rows and slots those that were found for it.
  template <class Operation>
  Status look_up(const PlanBuffer& planned, const Device& device, Operation operation) const {
    const detail::BatchCopy& kept = detail::Access::contents(planned).kept;
    if (!kept.fits<index_t>(layout(), shared_->keys.board()))
      return detail::invalid("the plan was not filled by a successful prefetch for this layout");
    return kept.pin.is_current(shared_->keys.board()) ? operation(kept.resolved<index_t>())
                                                      : with_rows_found(kept.given<index_t>(), device, operation);
  }

  template <class Operation>
  Status with_rows_found(const Batch<index_t>& batch, const Device& device, const Operation& operation) const {
    const auto in_slots = [&](const Batch<index_t>& rows) {
      return shared_->caches.template with_slots<Pooling>(cache_user(), rows, device, operation);
    };
    if (!layout().has_keys()) return in_slots(batch);
    const auto find = [&](Span<index_t> rows) { return ops::find_keys<Pooling>(tables_, batch, rows, device); };
    return shared_->keys.with_resolved(batch, device, find, in_slots);
  }

  detail::CacheUser<emb_t> cache_user() const { return {tables_, allocator_, shared_->keys.board()}; }

  /// Returns `write(workspace, device)`. After a failure the buffer holds nothing.
  template <class Write>
  Status write_plan(PlanBuffer& buffer, OptionalDevice<Device> on, const Write& write) const {
    detail::Workspace& workspace = detail::Access::contents(buffer);
    const Status status = attempt(on, [&](const Device& device) { return write(workspace, device); });
    if (!status.ok()) workspace.forget();
    return status;
  }

  Status keep(const Batch<index_t>& mapped, detail::BatchCopy& kept, const Device& device) const {
    detail::Geometry geometry;
    TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables_, mapped, geometry));
    return kept.keep(tables_, mapped, allocator_, device);
  }

  /// Keeps a batch, finds or admits its keys, caches its rows, and pins them.
  Status bring_in(const Batch<index_t>& mapped, detail::Workspace& workspace, const Device& device) {
    detail::BatchCopy& kept = workspace.kept;
    TBE_DETAIL_TRY(keep(mapped, kept, device));
    const Batch<index_t> given = kept.given<index_t>();
    detail::KeySource rows;
    shared_->keys.board().reserve();
    TBE_DETAIL_TRY(shared_->caches.reserve(cache_user(), detail::size_of(given.indices), false, device));
    TBE_DETAIL_TRY(detail::source_of<Pooling, Device>(tables_, kept.resolved<index_t>(), rows));
    if (layout().has_keys()) {
      if constexpr (trains) {
        TBE_DETAIL_TRY(shared_->keys.template admit<Pooling>(tables_, given, kept.rows<index_t>(),
                                                             detail::KeyPurpose::prefetch, device));
      } else {
        TBE_DETAIL_TRY(ops::find_keys<Pooling>(tables_, given, kept.rows<index_t>(), device));
      }
    }
    TBE_DETAIL_TRY(shared_->caches.fill(cache_user(), rows, &kept.slots(), device));
    kept.pin_on(shared_->keys.shared_board(), rows, workspace.map.storage());
    return {};
  }

  /// Returns `write()`, which may change some rows of a table as if it had no cache.
  template <class Write>
  Status on_host(int table, std::int64_t first_row, std::int64_t rows, const Device& device, const Write& write) {
    return detail::write_on_host(tables_, detail::rows_from({table, first_row}, rows), device,
                                 [&] { return detail::without_throwing(write); });
  }

  /// Commits an update. What it admits spares the rows of prefetched plans.
  Status write(const PreparedUpdate& update, UpdateSlice slice, const Device& device) {
    return shared_->keys.admitting(device, true, [&](const detail::Admission<Device>& admission) {
      return detail::commit_update(tables_, update, slice, admission, device);
    });
  }

  Device device_;
  detail::MemorySource allocator_;
  Bounds bounds_;
  detail::OwnHistory history_;
  detail::EmptiedByMove<detail::TableStore> store_;
  detail::EmptiedByMove<std::vector<TableMemory<emb_t>>> memory_;
  detail::EmptiedByMove<TableSet<emb_t>> tables_;
  std::unique_ptr<Shared> shared_ = std::make_unique<Shared>();
  /// @endcond
};

TBE_NAMESPACE_END
