// What the owners of training tables and of quantized tables have in common: lookups, rows, updates and faults.
#pragma once

#include "buffers.hpp"
#include "detail/model/precompiled.hpp"
#include "detail/stages/lookup.hpp"
#include "error.hpp"
#include "ops/bind.hpp"
#include "policies/with_pooling.hpp"

TBE_NAMESPACE_BEGIN

/// The calls that EmbeddingBags and QuantizedBags share. It is their base, and cannot be made alone.
///
/// A call that fails throws an Error, or prints it and aborts in a build without exceptions. Its `try_` form returns a
/// Status instead, and never throws. Either way the tables and their state are left as they were. On the CPU a call has
/// finished when it returns. On CUDA it queues its work and returns, unless it says that it waits. So a *fault*, which
/// is an error in the ids, offsets or values themselves, is found later. `synchronize` or `poll` reports it, or
/// else a later `forward`, `gather_rows`, `backward` or `apply` does, after it has queued its own work.
///
/// An owner on CUDA stays on the GPU that was current when it was made. Each call makes that one current while it runs.
///
/// Calls name a `table` by its place in the layout, and fail if there is none. A `batch` has its ids and offsets in
/// device memory. The `output` of a batch has the shape that `output_shape` gives: it is a Span, a MatrixView or, on
/// the CPU, a container, of float, Half or BFloat16.
///
/// An owner that has been moved from has no tables and no memory, and its calls fail until another is assigned to it.
///
/// @tparam index_t The type of the ids: `std::int32_t`, `std::int64_t` or `std::uint64_t`.
/// @tparam emb_t The type of the tables' elements, or Quantized.
/// @tparam Pooling Sum, Mean, Max, Sequence, a policy of your own, or a PerFeature of them.
/// @tparam Device Cpu, Cuda, Meta or a device of your own.
template <class index_t, class emb_t, class Pooling, class Device>
class TBE_DETAIL_ERROR_ABI TableOwner {
 public:
  using device_type = Device;  ///< The type of the device that the owner runs on.
  /// The last argument of most calls: a device that replaces the owner's own for that call.
  using On = OptionalDevice<Device>;

  /// The tables and the features that the owner was made with.
  const Layout& layout() const { return tables().layout(); }
  /// The device that a call runs on unless it is given another.
  const Device& device() const { return device_; }
  /// The owner's tables as the functions of `tbe::ops` take them.
  const TableSet<emb_t>& tables() const {
    static const TableSet<emb_t> none;
    const State* state = state_.get();
    return state == nullptr ? none : state->tables;
  }
  /// The bytes of device memory that the owner holds for its tables, their state, their caches and their metadata.
  std::size_t table_bytes() const { return state_ == nullptr ? 0 : model().table_bytes(false); }

  /// The bytes of page-locked host memory that it holds for cached tables and their state.
  std::size_t host_bytes() const { return state_ == nullptr ? 0 : model().table_bytes(true); }

  /// Views of a table in device memory: its weights and optimizer state, or its encoded rows and remapping. Writing
  /// through them marks no row as changed. Under global decay the weights are as of each row's last step.
  /// @throws Error If the table has a cache, which a view would pass by. See `with_memory`.
  const TableMemory<emb_t>& memory(int table) const {
    report(detail::check_table_number(layout(), table));
    if (model().overlay() != nullptr) report(detail::refused_when_opened("memory"));
    if (model().store()[table].is_cached)
      report(detail::invalid("table {} has a cache, so only with_memory gives views of it", table));
    return Span(state_->memory)[table];
  }

  /// What calls do about an id outside its table, unless the batch has a mode of its own.
  Bounds bounds() const { return bounds_; }
  /// Sets what the calls that follow do about an id outside its table.
  void set_bounds(Bounds bounds) { bounds_ = bounds; }

  /// Names the publication that the tables are at, or have changed from. It starts at 0. Checkpoints keep it, and
  /// deltas lead from one version to another. An owner that tracks no changes leaves the version that it took from a
  /// file once any other call changes its rows, and then refuses deltas until it has loaded a checkpoint.
  std::uint64_t version() const { return state_ == nullptr ? 0 : model().version(); }
  /// Sets the version, and leaves the history that the tables were in: a server then follows whichever delta leads from
  /// this version. Loading a checkpoint, and saving or loading a delta, set the version themselves.
  void set_version(std::uint64_t version) { set_history({version}); }

  /// The version together with the series that it belongs to, for a caller who stores tables in a format of its own.
  History history() const { return state_ == nullptr ? History{} : model().history(); }
  /// Puts the tables back into a series, at what `history` gave when they were stored.
  void set_history(const History& history) {
    if (state_ != nullptr) model().set_history(history);
  }

  /// @name Lookups
  /// @{

  /// Chooses how one feature is pooled, in an owner whose `Pooling` is a PerFeature. `layout()` then has the choice,
  /// and a Sequence moves the columns of the features after it. Plans and maps of the layout before are refused, and a
  /// graph must be captured again. No other call may run beside this one.
  /// @param feature The feature's place in the layout.
  /// @param policy A value of one of the PerFeature's types, such as `Mean{}` or `Sequence{50}`.
  /// @throws Error If there is no such feature, or a Sequence's `max_length` is less than 1 or too great.
  template <class Policy>
  void set_pooling(int feature, const Policy& policy, On on = {}) {
    report(try_set_pooling(feature, policy, on));
  }
  template <class Policy>
  TBE_DETAIL_OUT_OF_LINE Status try_set_pooling(int feature, const Policy& policy, On on = {}) {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) -> Status {
      return detail::stages::change_poolings(bound(), with_pooling<Pooling>(layout(), feature, policy),
                                             {feature, std::int64_t{feature} + 1}, device);
    });
  }

  /// The shape of a batch's output, and so of its gradient. It reads only the batch's sizes.
  /// @return `[samples, total dim]` for a fixed batch, one flat row for a variable one, and `[indices, dim]` under
  ///   Sequence. With block offsets it is the least that the shared buffer must hold.
  /// @throws Error If the batch's sizes do not fit each other or the layout, or are past a limit.
  Shape output_shape(const Batch<index_t>& batch) const {
    Shape shape;
    report(try_output_shape(batch, shape));
    return shape;
  }
  TBE_DETAIL_OUT_OF_LINE Status try_output_shape(const Batch<index_t>& batch, Shape& shape) const {
    return attempt({}, [&](Lease& /*lease*/) { return model().output_shape(request_for(batch).batch, shape); });
  }

  /// Looks up the rows of each bag and pools them into `output`. An empty bag gives zeros. No table changes.
  ///
  /// A variable batch needs a map from its bags to the output. The owner lends it one, unless the batch brings its own
  /// in `Batch::map`. On different streams, lookups that borrow a map may take turns.
  /// @throws Error If a size or a pointer is wrong. A bad id or bad offsets are a fault: the output is then as if that
  ///   id were `no_row`, or unspecified after bad offsets.
  template <class Output>
  void forward(const Batch<index_t>& batch, Output&& output, On on = {}) const {
    report(try_forward(batch, std::forward<Output>(output), on));
  }
  template <class Output>
  TBE_DETAIL_OUT_OF_LINE Status try_forward(const Batch<index_t>& batch, Output&& output, On on = {}) const {
    const auto values = detail::output_of<Device>(std::forward<Output>(output));
    return attempt_lookup(
        on, [&](Lease& lease, const Device& device) { return look_up(request_for(batch), values, lease, device); });
  }

  /// Looks up the batch of a plan, which `prefetch` or `plan` filled. If that ran on a stream of your own, order this
  /// call after it. A prefetched plan reads the keys that had a row when its prefetch ended. Any other gives the same
  /// results as `forward` on the batch itself.
  /// @throws Error If the buffer holds no plan for this layout, or the output has the wrong shape.
  template <class Output>
  void forward(const PlanBuffer& planned, Output&& output, On on = {}) const {
    report(try_forward(planned, std::forward<Output>(output), on));
  }
  template <class Output>
  Status try_forward(const PlanBuffer& planned, Output&& output, On on = {}) const {
    const auto values = detail::output_of<Device>(std::forward<Output>(output));
    return attempt_lookup(
        on, [&](Lease& lease, const Device& device) { return look_up(request_for(planned), values, lease, device); });
  }

  /// Prepares a batch for the calls that take its plan. It finds the batch's keys and brings its rows into the caches.
  /// A trainer also counts it as a step of the keyed tables, admits its keys, and groups its ids. The rows are pinned
  /// until the buffer is reused, cleared or destroyed. Keys stay admitted even if the step then fails.
  ///
  /// It may run, on another thread or stream, beside the steps of other prefetched plans, and beside lookups,
  /// `gather_rows` and saves.
  /// @param batch The batch. The plan keeps a copy, and refers only to its `map`, if it brings one.
  /// @param result Receives the plan. After an error it holds none.
  /// @throws Error If a size or a pointer is wrong, or memory runs out. For a trainer a bad id or bad offsets are a
  ///   fault, after which no key has been admitted or counted, and `backward` on this plan changes nothing. A server
  ///   leaves them for `forward`.
  void prefetch(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) {
    report(try_prefetch(batch, result, on));
  }
  Status try_prefetch(const Batch<index_t>& batch, PlanBuffer& result, On on = {}) {
    return fill_plan(batch, detail::Intent::prefetch, result, on);
  }

  /// @}
  /// @name Consecutive rows of one table
  /// In a pruned or keyed table these calls count stored rows, not ids. A keyed table refuses writes until it has keys.
  /// The `values` are floats in host memory: whole rows, back to back, from `first_row` on. A call returns when it is
  /// done, and fails if they are not whole rows within the table.
  /// @{

  /// Sets rows. A training table rounds each value to the nearest `emb_t` and keeps its optimizer state. A quantized
  /// table encodes each row in its format.
  /// @throws Error If a finite value does not fit the table. A quantized table also refuses one that is not finite.
  void write_rows(int table, std::int64_t first_row, HostSpan<const float> values, On on = {}) {
    report(try_write_rows(table, first_row, values, on));
  }
  Status try_write_rows(int table, std::int64_t first_row, HostSpan<const float> values, On on = {}) {
    const auto write = [&](Lease& lease) { return model().write_rows({table, first_row}, values, lease); };
    return attempt_rewrite("write_rows", on, write);
  }

  /// Copies as many rows as `values` has room for, decoding them if they are quantized.
  void read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    report(try_read_rows(table, first_row, values, on));
  }
  Status try_read_rows(int table, std::int64_t first_row, Span<float> values, On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().read_rows({table, first_row}, values, lease); });
  }

  /// @}
  /// @name Rows in any tables
  /// The `ids` are a table and an id for each entry, in any order, and a pruned table remaps them. The `values` are
  /// their rows, back to back, in a Span or, on the CPU, a container: floats, which are encoded or decoded in each
  /// table's format, or bytes, which are the rows as they are stored. Both are in device memory. A call that takes them
  /// fails if the two lists of `ids` differ in length, an option or a pointer is wrong, or memory runs out. A table or
  /// row that does not exist, and `values` of the wrong size, are faults.
  /// @{

  /// Copies the listed rows to `values`, with no padding. `no_row`, pruned rows and keys that are not held give zeros.
  template <class row_t, class Output>
  void gather_rows(const RowIds<row_t>& ids, Output&& values, On on = {}) const {
    report(try_gather_rows(ids, std::forward<Output>(values), on));
  }
  template <class row_t, class Output>
  Status try_gather_rows(const RowIds<row_t>& ids, Output&& values, On on = {}) const {
    return or_late_fault(gather(ids, std::forward<Output>(values), on), detail::Intent::read, on);
  }

  /// Overwrites the listed rows in place. The last duplicate wins, and `no_row` and pruned rows are dropped. A keyed
  /// table admits the keys that it lacks at once, evicting others if it is full. The `options` say whether to reset the
  /// optimizer state, how encoded rows are padded, and which cache to keep in step. After a fault no row is written. A
  /// cache slot that does not exist is a fault too, as are a float that is not finite or that its format cannot hold,
  /// and more keys than a table has room for.
  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options, On on = {}) {
    report(try_update_rows(ids, values, options, on));
  }
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, const UpdateOptions& options, On on = {}) {
    const detail::RowUpdate update{ids, detail::row_values_of<Device>(values, options.row_alignment), options,
                                   /*at_once=*/true};
    return attempt_change(on, [&](Lease& lease) { return model().update(update, nullptr, lease); });
  }

  /// The same with the default UpdateOptions, so encoded rows have no padding.
  template <class row_t, class Values>
  void update_rows(const RowIds<row_t>& ids, const Values& values, On on = {}) {
    report(try_update_rows(ids, values, UpdateOptions{}, on));
  }
  template <class row_t, class Values>
  Status try_update_rows(const RowIds<row_t>& ids, const Values& values, On on = {}) {
    return try_update_rows(ids, values, UpdateOptions{}, on);
  }

  /// Checks, deduplicates and encodes the update of `update_rows` into `result`, for `commit` to write. The result does
  /// not refer to `ids` or `values`. The call touches no table, so it may run beside lookups and commits. A bad cache
  /// slot or float is a fault too. After a fault, `commit` writes nothing.
  template <class row_t, class Values>
  void prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                      const UpdateOptions& options = {}, On on = {}) const {
    report(try_prepare_update(ids, values, result, options, on));
  }
  template <class row_t, class Values>
  Status try_prepare_update(const RowIds<row_t>& ids, const Values& values, UpdateBuffer& result,
                            const UpdateOptions& options = {}, On on = {}) const {
    const detail::RowUpdate update{ids, detail::row_values_of<Device>(values, options.row_alignment), options};
    return attempt(on, [&](Lease& lease) { return model().update(update, &detail::Access::contents(result), lease); });
  }

  /// Writes a prepared update to the tables. It allocates nothing, and lookups must not run beside it.
  /// @param update What `prepare_update` filled.
  /// @param slice The entries to write, by default all. Slices may run in any order, and again.
  /// @throws Error If the update was not prepared successfully for tables like these, or the slice is negative.
  void commit(const UpdateBuffer& update, UpdateSlice slice = {}, On on = {}) { report(try_commit(update, slice, on)); }
  Status try_commit(const UpdateBuffer& update, UpdateSlice slice = {}, On on = {}) {
    return attempt_change(
        on, [&](Lease& lease) { return model().commit(detail::Access::contents(update).update, slice, lease); });
  }

  /// @}
  /// @name Keyed tables
  /// A call that names a `table` fails if it has no keys. All but `key_counts` also fail if memory runs out.
  /// @{

  /// The counts of a keyed table, as of the work that the device has finished. It never waits, and may run beside any
  /// call that does not grow a table.
  KeyCounts key_counts(int table) const {
    KeyCounts counts;
    report(try_key_counts(table, counts));
    return counts;
  }
  Status try_key_counts(int table, KeyCounts& counts) const {
    TBE_DETAIL_TRY(detail::check_keyed_table(layout(), table));
    return model().key_counts(table, counts);
  }

  /// The key of each row of a keyed table, or `no_row` where the row is free. It waits for the device.
  std::vector<std::int64_t> keys(int table, On on = {}) const {
    std::vector<std::int64_t> by_row;
    report(try_keys(table, by_row, on));
    return by_row;
  }
  Status try_keys(int table, std::vector<std::int64_t>& by_row, On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().list_keys(table, by_row, lease); });
  }

  /// All that a keyed table's future depends on beside its rows and their state: its keys, their scores and its pending
  /// counts. It is for a caller who stores the tables in a format of its own, and waits for the device.
  /// @return Words that every later release takes, on any device.
  std::vector<std::int64_t> key_state(int table, On on = {}) const {
    std::vector<std::int64_t> words;
    report(try_key_state(table, words, on));
    return words;
  }
  Status try_key_state(int table, std::vector<std::int64_t>& words, On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().key_state(table, words, lease); });
  }

  /// Replaces the keys of a table, each in the row that it had, and returns when it is done. The rows do not change.
  /// @param words What `key_state` gave, in host memory.
  /// @throws Error If the words are damaged, or have more rows than the table.
  void set_key_state(int table, HostSpan<const std::int64_t> words, On on = {}) {
    report(try_set_key_state(table, words, on));
  }
  Status try_set_key_state(int table, HostSpan<const std::int64_t> words, On on = {}) {
    return attempt_change(on, [&](Lease& lease) { return model().set_key_state(table, words, lease); });
  }

  /// Frees the rows of the listed keys, and forgets their pending counts. A key that is not held, and an entry of a
  /// plain table, change nothing. A prefetched plan neither reads nor trains them any more.
  /// @param ids A table and a key for each entry, in any order, in device memory.
  /// @throws Error If the lists differ in length or a pointer is null. A table that does not exist is a fault, after
  ///   which no key is erased.
  template <class row_t>
  void erase(const RowIds<row_t>& ids, On on = {}) {
    report(try_erase(ids, on));
  }
  template <class row_t>
  Status try_erase(const RowIds<row_t>& ids, On on = {}) {
    return attempt_change(on, [&](Lease& lease) { return model().erase(ids, lease); });
  }

  /// Raises the capacity of a keyed table to `rows`, and returns when it is done. Every key keeps its row, its
  /// optimizer state and its score. The table moves, so its `memory`, captured graphs and prepared updates must be made
  /// again, and references into the `layout` end. Plans stay valid.
  /// @throws Error If the table's memory is borrowed, or `rows` is less than it has or past a limit.
  void grow(int table, std::int64_t rows, On on = {}) { report(try_grow(table, rows, on)); }
  Status try_grow(int table, std::int64_t rows, On on = {}) {
    return attempt(on, [&](Lease& lease) -> Status {
      detail::Growth growth;
      TBE_DETAIL_TRY(model().prepare_growth(table, rows, growth, lease));
      const Status status = model().finish_growth(growth, lease);
      view_table(table);
      return status;
    });
  }

  /// Replaces the Eviction of all keyed tables by a score of your own. Among a sample of a full table's keys, those
  /// with the lowest scores are evicted. A checkpoint says only that there was one, so set it before you load.
  /// @param score A trivially copyable functor, marked TBE_HOST_DEVICE, from a KeyUse to a float.
  template <class Score>
  void set_eviction_score(const Score& score) {
    report(try_set_eviction_score(score));
  }
  template <class Score>
  Status try_set_eviction_score(const Score& score) {
    return attempt({}, [&](Lease& lease) -> Status {
      TBE_DETAIL_TRY(lease.pause());
      model().template set_score<Device>(score);
      return {};
    });
  }

  /// @}
  /// @name Cached tables
  /// Only a GPU has caches. For a table without one, these calls have nothing to do.
  /// @{

  /// The counts of a table's cache, or zeros. It waits for the device.
  CacheCounts cache_counts(int table, On on = {}) const {
    CacheCounts counts;
    report(try_cache_counts(table, counts, on));
    return counts;
  }
  Status try_cache_counts(int table, CacheCounts& counts, On on = {}) const {
    return attempt(on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      TBE_DETAIL_TRY(lease.read());
      const Span<CacheCounts> kept =
          detail::counts_in(bound().list.has_caches() ? model().store()[table].cache : Span<std::byte>());
      counts = {};
      return device.copy(&counts, kept.data(), kept.size() * sizeof counts);
    });
  }

  /// Brings the listed rows into the caches. If they do not all fit, the earlier ones win. Entries of other tables,
  /// `no_row`, pruned rows and keys that are not held change nothing.
  /// @param ids A table and an id or a key for each entry, in device memory.
  /// @throws Error If the lists differ in length, a pointer is null, or memory runs out. Where there are caches, a
  ///   table or row that does not exist is a fault, after which no row is loaded.
  template <class row_t>
  void warm(const RowIds<row_t>& ids, On on = {}) {
    report(try_warm(ids, on));
  }
  template <class row_t>
  Status try_warm(const RowIds<row_t>& ids, On on = {}) {
    return attempt(on, [&](Lease& lease) { return model().warm(ids, lease); });
  }

  /// Copies every changed row of the caches to the host, with its state. The rows stay cached. No other call needs it,
  /// but it takes that work off a later `save`.
  void flush(On on = {}) const { report(try_flush(on)); }
  Status try_flush(On on = {}) const {
    return attempt(on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(lease.read());
      return detail::stages::sync_caches(bound(), detail::SyncCacheCall::Way::flush, device);
    });
  }

  /// Lends the views of `memory` for any table. Those of a cached table are of host memory, and have the newest values.
  /// It waits for the device, and the cache then takes whatever was written. All its rows count as changed. The views
  /// must not be kept.
  /// @param visit Is called once, with a `const TableMemory&`. Work that it queues must be on the call's device.
  /// @throws Error With the text of an exception that `visit` throws.
  template <class Visit>
  void with_memory(int table, const Visit& visit, On on = {}) {
    report(try_with_memory(table, visit, on));
  }
  template <class Visit>
  Status try_with_memory(int table, const Visit& visit, On on = {}) {
    return attempt_rewrite("with_memory", on, [&](Lease& lease, const Device& device) -> Status {
      TBE_DETAIL_TRY(detail::check_table_number(layout(), table));
      TBE_DETAIL_TRY(lease.pause());
      TBE_DETAIL_TRY(detail::stages::mark_changed(bound(), table, {0, layout().table(table).rows}, device));
      return detail::stages::write_on_host(bound(), {table, detail::all_rows}, device, [&]() -> Status {
        TBE_DETAIL_TRY(device.copy(nullptr, nullptr, 0));
        visit(std::as_const(Span(state_->memory)[table]));
        return {};
      });
    });
  }

  /// @}
  /// @name Faults
  /// @{

  /// Waits for the device, and reports the first fault that has not been reported yet. On the CPU there is none, since
  /// every call reports its own.
  /// @throws Error With that fault, which is then cleared, or with a failure of the device.
  void synchronize(On on = {}) const { report(try_synchronize(on)); }
  Status try_synchronize(On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().synchronize(lease.device); });
  }

  /// Reports a fault of the work that was queued before the previous poll, once that work is done. It never waits. Call
  /// it once a step, outside any graph capture.
  /// @throws Error With that fault, or with a failure of the device.
  void poll(On on = {}) const { report(try_poll(on)); }
  Status try_poll(On on = {}) const {
    return attempt(on, [&](Lease& lease) { return model().poll(lease.device); });
  }

  /// Counts the ids that have been dropped so far under `Bounds::skip`. It waits for the device.
  SkippedIds skipped_ids(On on = {}) const {
    SkippedIds skipped;
    report(try_skipped_ids(skipped, on));
    return skipped;
  }
  Status try_skipped_ids(SkippedIds& skipped, On on = {}) const {
    return attempt(on, [&](Lease& /*lease*/, const Device& device) -> Status {
      return detail::read_skipped(bound().list.faults, skipped, device);
    });
  }

  /// @}

  /// @cond The rest is for the two owners alone.
 protected:
  friend detail::Access;

  using ModelDevice = typename detail::ModelDevice<Device>::type;
  using Lease = detail::Lease<ModelDevice>;

  /// It is on the heap, so that a move leaves it where plans and other threads know it to be.
  struct State {
    TableSet<emb_t> tables;
    std::vector<TableMemory<emb_t>> memory;
    detail::Model<ModelDevice> model{detail::Access::contents(tables)};
    std::shared_ptr<const void> optimizer;  ///< Only for an optimizer that lets lookups see a share of each row.
    Status (*weigh)(const State&, detail::ResolvedBatch&, float*, const Device&) = nullptr;

    explicit State(const Layout& layout) : tables(layout, {}), memory(layout.tables().size()) {}
  };

  TableOwner(const Layout& layout, Bounds bounds, Device device)
      : device_(std::move(device)), bounds_(bounds), state_(new State(layout)) {}

  TBE_DETAIL_COLD Status create(detail::Listing<detail::TableShape> shapes, const std::optional<Allocator>& allocator,
                                detail::ModelOptions options) {
    options.allocator = allocator ? *allocator : device_.allocator();
    options.admission = detail::Admission::of<emb_t, Device>();
    TBE_DETAIL_TRY(model().create(detail::list_of<Pooling>(), shapes, options, device_));
    for (int table = 0; table < layout().table_count(); ++table) view_table(table);
    return {};
  }

  /// Constructs an owner from `arguments`, and moves it to `result` if `create(owner)` succeeds.
  template <class Owner, class Create, class... Arguments>
  static Status try_make(std::optional<Owner>& result, const Create& create, const Arguments&... arguments) {
    return detail::without_throwing([&]() -> Status {
      auto owner = detail::Access::make<Owner>(arguments...);
      TBE_DETAIL_TRY(create(owner));
      result = std::move(owner);
      return {};
    });
  }

  void view_table(int table) {
    Span<TableMemory<emb_t>>{state_->memory}[table] = detail::memory_of<emb_t>(model().store()[table]);
  }

  detail::Model<ModelDevice>& model() const { return state_->model; }
  detail::Home home() const { return state_ == nullptr ? detail::Home{} : model().source().home(); }
  detail::BoundTables& bound() const { return detail::Access::contents(state_->tables); }

  /// Every `try_` form goes through this. It gives `call` a lease, and the device if it takes one.
  template <class Call>
  Status attempt(On on, const Call& call) const {
    if (state_ == nullptr) return detail::invalid("this owner has been moved from");
    const Device& device = on.or_else(device_);
    const ModelDevice& same = device;
    Lease lease(model().lender(), same);
    if constexpr (std::is_invocable_v<Call, Lease&>) {
      TBE_DETAIL_RETURN_OR_CAUSE(lease.finish(call(lease)))
    } else {
      TBE_DETAIL_RETURN_OR_CAUSE(lease.finish(call(lease, device)))
    }
  }

  /// The same for a call that changes rows or keys.
  template <class Call>
  Status attempt_change(On on, const Call& call) {
    const Status status = attempt(on, call);
    if (status.ok()) model().note_change();
    return status;
  }

  /// The same for one that writes consecutive rows where they lie.
  template <class Call>
  Status attempt_rewrite(const char* name, On on, const Call& call) {
    if (state_ != nullptr) TBE_DETAIL_TRY(model().expect_rewrite(name));
    return attempt_change(on, call);
  }

  template <class Call>
  Status attempt_lookup(On on, const Call& call) const {
    return or_late_fault(attempt(on, call), detail::Intent::read, on);
  }

  /// For a delta or a publication too, which must not fail for the fault of an earlier call.
  template <class row_t, class Output>
  Status gather(const RowIds<row_t>& ids, Output&& values, On on) const {
    const detail::RowValues rows = detail::row_output_of<Device>(std::forward<Output>(values));
    return attempt(on, [&](Lease& lease) { return model().gather(ids, rows, lease); });
  }

  /// In place of success, gives a fault that the device has found in an earlier call.
  Status or_late_fault(const Status& status, [[maybe_unused]] detail::Intent intent, [[maybe_unused]] On on) const {
    if constexpr (detail::has_queues<Device>) {
      if (status.ok() && model().expects_fault(intent))
        return attempt(on, [&](Lease& lease) { return model().late_fault(lease); });
    }
    return status;
  }

  void report(const Status& status) const {
    if (!status.ok()) detail::raise_error_in(layout(), status);
  }

  detail::Request request_for(const Batch<index_t>& batch) const {
    return {detail::any_batch<Pooling>(batch, bounds_)};
  }
  detail::Request request_for(const PlanBuffer& planned) const {
    return {detail::any_batch<Pooling>(Batch<index_t>()), detail::Access::contents(planned).get(), /*has_plan=*/true};
  }

  template <class out_t>
  Status look_up(detail::Request request, const detail::Values<out_t>& output, Lease& lease,
                 const Device& device) const {
    detail::Work work;
    request.values = &output;
    request.weighs = state_->weigh != nullptr;
    lease.keep_apart({request.origin(), output.data});
    TBE_DETAIL_TRY(model().resolve(request, detail::Intent::read, lease, work));
    if (request.weighs) TBE_DETAIL_TRY(state_->weigh(*state_, work.batch, work.factors, device));
    return detail::stages::look_up<index_t, emb_t, Pooling>(bound(), work.batch, output, device);
  }

  /// Groups the ids of a batch by row, unless that has been done.
  Status group(const detail::ResolvedBatch& batch, Plan& plan, const detail::Work& work, const Device& device) const {
    if (work.is_planned) return {};
    const detail::ResolvedBatch& read = work.batch.copy != nullptr ? work.batch : batch;
    return detail::stages::plan<index_t, emb_t, Pooling>(bound(), read, plan, work.scratch, device);
  }

  static detail::PlanState& state_of(PlanBuffer& buffer) {
    std::unique_ptr<detail::PlanState>& state = detail::Access::contents(buffer);
    if (state == nullptr) state = std::make_unique<detail::PlanState>();
    return *state;
  }

  /// A buffer whose filling has failed must not look like the batch before.
  static Status clear_unless_ok(PlanBuffer& buffer, const Status& status) {
    if (const auto& plan = detail::Access::contents(buffer); plan != nullptr && !status.ok()) plan->clear();
    return status;
  }

  Status fill_plan(const Batch<index_t>& batch, detail::Intent intent, PlanBuffer& buffer, On on) const {
    const Status status = attempt(on, [&](Lease& lease, [[maybe_unused]] const Device& device) -> Status {
      detail::PlanState& plan = state_of(buffer);
      detail::Work work;
      TBE_DETAIL_TRY(model().prepare(request_for(batch).batch, intent, plan, lease, work));
      if constexpr (!std::is_same_v<emb_t, Quantized>) TBE_DETAIL_TRY(group(plan.batch, plan.plan, work, device));
      return {};
    });
    return clear_unless_ok(buffer, status);
  }

  Device device_;
  Bounds bounds_;
  std::unique_ptr<State> state_;
  /// @endcond
};

TBE_NAMESPACE_END
