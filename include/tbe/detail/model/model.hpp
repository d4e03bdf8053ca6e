// All of an owner that depends on none of its types but the device: its memory, its plans and pins, and its history.
//
// This file makes a model. batches.hpp has the way from a batch to its rows, gradients.hpp the calls on sparse
// gradients, rows.hpp those on whole rows, keys.hpp those on an index, and changes.hpp those for publishing. The
// members are defined apart from the class so that a file which links tbe::precompiled compiles none of them.
#pragma once

#include "../stages/rows.hpp"
#include "backlog.hpp"
#include "results.hpp"
#include "resumed.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

enum class Intent {
  read,   // A lookup, which changes nothing.
  train,  // An update, which is the step of a batch that has not been prefetched.
  sum,    // A sparse gradient, whose `apply` will be that step.
  plan,   // The rest are for `prepare`.
  prefetch,
};

/// A call on a batch, or on the batch of a plan. For that, `batch` gives only the types of the call.
struct Request {
  AnyBatch batch;
  PlanState* plan = nullptr;
  bool has_plan = false;  // A buffer that was never filled has no state.
  const ValueShape* values = nullptr;
  bool follows_lookup = false;           // It must read the keys that the plan's `forward` read.
  const ResolvedBatch* fresh = nullptr;  // The batch as it was given, if this very call has filled the plan.
  bool weighs = false;                   // A lookup needs a float for each id.
  bool scans = false;                    // An update reads rows that the batch does not name.

  const void* origin() const { return has_plan ? plan : batch.ids.data(); }
};

/// What the stages of one call work with.
struct Work {
  ResolvedBatch batch;
  float* factors = nullptr;
  Plan plan;
  bool is_planned = false;
  Span<std::byte> scratch;
  bool is_counted = false;              // The batch's step has been counted before this call.
  bool is_unnumbered = false;           // Its keys are still to be given to `Model::number`.
  const std::uint8_t* shown = nullptr;  // Optional: for which of them its lookup found a row.
  KeyScratch names;                     // Of `batch.numbers`.
  TableList numbered;
};

/// The identity of tables that have left their history.
inline constexpr std::uint64_t strayed = ~std::uint64_t{0};

/// A keyed table at a greater capacity, which has yet to take its place.
struct Growth {
  int table = 0;
  std::int64_t rows = 0;
  StoredTable storage;
  KeySpill::Part spill;
  std::weak_ptr<const void> board;  // These two say which tables it was copied from, and when.
  std::uint64_t edits = 0;
};

struct ModelOptions {
  Allocator allocator{};
  Admission admission{};
  bool tracks_changes = false;
  StepRecord record{};
};

template <class Device>
class Model {
 public:
  using Lease = detail::Lease<Device>;

  /// It binds `tables`, which must outlive it.
  explicit Model(BoundTables& tables);
  Model(const Model&) = delete;
  Model& operator=(const Model&) = delete;
  ~Model();
  Status create(const PoolingList& poolings, Listing<TableShape> shapes, const ModelOptions& options,
                const Device& device);

  Lender<Device>& lender() { return lender_; }
  BoundTables& tables() { return tables_; }
  const TableStore& store() const { return store_; }
  const MemorySource& source() const { return source_; }
  std::size_t table_bytes(bool on_host) const { return store_.bytes(on_host); }
  std::size_t workspace_bytes();

  std::uint64_t version() const { return history_.version; }
  /// A save is const, and may run beside another, but the first one names the history.
  History history() const {
    wait_for_save(tables_, /*only_for_name=*/true);
    return {history_.version, __atomic_load_n(&history_.identity, __ATOMIC_RELAXED), history_.step, history_.writes};
  }
  void set_history(const History& history) {
    wait_for_save(tables_, /*only_for_name=*/true);
    ++edits_;
    history_ = history;
    for (int table = 0; table < size_of(store_.tables); ++table) set_ahead(table, {});
    if (history.identity == History::unnamed) unsent_until = 0;
  }
  void set_ahead(int table, std::vector<std::uint8_t>&& bits) {
    view_ahead(table, Span<StoredTable>{store_.tables}[table].ahead_storage = std::move(bits));
  }
  void view_ahead(int table, Span<const std::uint8_t> bits) { Span<StoredTable>{store_.tables}[table].ahead = bits; }

  /// For a call that writes rows without naming them to the model.
  Status expect_rewrite(const char* call) const {
    wait_for_save(tables_);
    return overlay_ != nullptr ? refused_when_opened(call) : Status{};
  }

  const Overlay* overlay() const { return overlay_.get(); }
  void set_overlay(std::unique_ptr<Overlay> overlay) {
    overlay_ = std::move(overlay);
    for (StoredTable& table : store_.tables) table.overlay = overlay_.get();
  }
  void name_history(std::uint64_t identity) { __atomic_store_n(&history_.identity, identity, __ATOMIC_RELAXED); }

  /// The tables no longer have the rows that their version names. A trainer at version 0 has never had any other.
  void leave_version() {
    follows = false;
    history_.identity = strayed;
    if (tables_.quantized || history_.version != 0) history_.version |= ~std::uint64_t{0} << 32;
  }
  void note_change(bool is_step = false) {
    if (tables_.quantized) ++edits_;
    follows = false;
    if (store_.tracks_changes && !is_step) ++history_.writes;
    if (!store_.tracks_changes && history_.identity != History::unnamed) leave_version();
  }

  /// The moment, in steps and writes, up to which `mark_published` has dropped rows that no delta has had. Otherwise 0.
  std::int64_t unsent_until = 0;
  /// Of a server: its backlog in the trainer that last published to it, and whether that is still all that it lacks.
  std::shared_ptr<Backlog> own_backlog;
  bool follows = false;

  const PoolingList& poolings() const { return poolings_; }
  bool has_own_score() const { return score_ != nullptr; }

  Status synchronize(const Device& device);
  Status poll(const Device& device);
  /// Whether a call that has succeeded should go on to `late_fault`. It calls nothing of the device.
  bool expects_fault(Intent intent);
  Status late_fault(Lease& lease);

  // batches.hpp
  Status output_shape(const AnyBatch& batch, Shape& shape) const;
  /// Maps and checks a batch, and finds or admits its keys and its slots. Every check comes before any change.
  Status resolve(const Request& request, Intent intent, Lease& lease, Work& work);
  /// Ends what a buffer held, and copies the batch into it. A prefetch also resolves and pins that. Its ids may then be
  /// grouped, unless `is_planned` says that there is no need.
  Status prepare(const AnyBatch& given, Intent intent, PlanState& plan, Lease& lease, Work& work);
  /// `plan` may be null, for the owner's own workspace.
  Status reserve(const Request& request, const BatchLimits& largest, Lease& lease);
  /// Notes that a plan's batch is no longer in flight, or will not be after the next `apply`.
  void note_step(PlanState* plan, Intent intent);

  // gradients.hpp
  Status number(Work& work, Lease& lease);
  Status name_gradient(const Work& work, SparseGradient& gradient, Lease& lease);
  Status plan_apply(const Summands& gradients, bool has_plan, Reduction<float>& sum, Lease& lease);
  /// `plan` is optional: where the plan of the merge is to stay.
  Status merge(const Summands& gradients, SparseGradient& result, Span<std::byte> plan, Lease& lease);
  Status to_dense(const Summands& gradients, Span<float> dense, Lease& lease);
  Status norm(const NormCall& call, Lease& lease);

  // rows.hpp
  Status write_rows(TableRow first, Span<const float> values, Lease& lease);
  Status read_rows(TableRow first, Span<float> values, Lease& lease);
  /// For rows that have been overwritten on the host, or by `ops::initialize`.
  Status forgive_decay(StoredRange some, const Device& device);
  Status gather(const AnyRowIds& ids, const RowValues& values, Lease& lease);
  /// Without `memory` it commits the update too.
  Status update(const RowUpdate& update, UpdateMemory* memory, Lease& lease);
  Status commit(const PreparedUpdate& update, UpdateSlice slice, Lease& lease);
  Status warm(const AnyRowIds& ids, Lease& lease);
  /// Prepares and commits an update in the caller's memory.
  Status update_in(const RowUpdate& update, Span<std::byte> storage, Lease& lease);
  /// Writes the row of each listed key, or `no_row`, to the host. It waits for the device.
  Status find_rows(const RowIds<std::int64_t>& keys, std::vector<std::int64_t>& rows, Lease& lease);
  /// Refuses to write consecutive rows of a keyed table that has never had a key, since no lookup could find them.
  Status check_has_had_keys(int table, const Device& device) const;
  /// Scratch for this call alone.
  Status scratch(std::size_t bytes, Lease& lease, Span<std::byte>& memory);

  // changes.hpp
  /// That of deltas.
  const Backlog& files() const { return files_; }
  Status list_unsent(const Backlog& backlog, RowList& list, Lease& lease);
  Status mark_sent(Span<Backlog* const> sent, Lease& lease);
  Status mark_saved(Lease& lease);
  Status changed_rows(RowList& list, Lease& lease);
  Status mark_published(Lease& lease);
  /// A new backlog, which is kept for as long as the caller holds it.
  std::shared_ptr<Backlog> add_follower();
  bool is_followed_by(const std::shared_ptr<Backlog>& backlog) const;
  /// Whether `changed_rows` would list a row that the next delta will not have.
  bool lists_lag() const;
  /// After the load of a checkpoint that says so, which does not say which rows those were.
  void list_everything();
  /// Before a load replaces a table, makes all of it unsent for the consumers that a file knows nothing of.
  Status expect_load(int table, bool replaces_bits, Lease& lease);
  /// As of the latest list or save.
  const std::vector<std::int64_t>& known_keys(int table) const { return Span(known_)[table].by_row; }

  // keys.hpp
  Status key_counts(int table, KeyCounts& counts) const;
  /// Sets the values of a keyed table's new rows, unless the user has chosen them.
  Status suggest_start(int table, const Distribution& values, const Device& device);
  /// Makes the allocation that `suggest_start` may need, and says whether that would change anything.
  bool expect_start(int table);
  Status list_keys(int table, std::vector<std::int64_t>& by_row, Lease& lease);
  Status key_state(int table, std::vector<std::int64_t>& words, Lease& lease);
  Status set_key_state(int table, Span<const std::int64_t> words, Lease& lease);
  Status erase(const AnyRowIds& ids, Lease& lease);
  /// `memory` has a KeyList for the ids.
  Status erase_in(const AnyRowIds& ids, Span<std::byte> memory, Lease& lease);
  /// It only reads the table, so lookups may run beside it.
  Status prepare_growth(int number, std::int64_t rows, Growth& growth, Lease& lease);
  bool is_current(const Growth& growth) const {
    return growth.board.lock() == lender_.board && growth.edits == edits_ &&
           growth.rows > tables_.layout.table(growth.table).rows;
  }
  /// For a growth that is current. It leaves the table's old memory in it.
  Status finish_growth(Growth& growth, Lease& lease);
  /// Gives all of a snapshot but the lists that `reader` reads, which it can while the tables are paused.
  Status open_index(int table, IndexReader& reader, KeySnapshot& snapshot, Lease& lease);
  Status read_index(int table, KeySnapshot& snapshot, Lease& lease);
  /// Adds the live plans to the snapshot of each keyed table. The others are null.
  Status read_plans(Span<KeySnapshot* const> snapshots, Lease& lease);
  /// Takes an image that was built for this table, and ends all pins. Only a failure of the device can stop it, once
  /// `expect_plans` has been called for an image that has any.
  Status install(int table, KeyImage&& image, Lease& lease);
  void expect_plans();
  template <class Original, class Score>
  void set_score(const Score& score) {
    const auto kept = std::make_shared<Score>(score);
    admission_.use<Original>(*kept);
    score_ = kept;
  }

 private:
  bool is_keyed() const { return has_keys<Device> && tables_.layout.has_keys(); }
  bool is_cached() const { return uses_caches<Device>(tables_); }
  KeyTable index_of(int table) const { return index_in(tables_.layout.table(table), store_[table]); }
  FindKeysCall find_call(const ResolvedBatch& batch, const void* rows) const {
    return {tables_.indexes, batch.source(tables_.list, batch.ids), const_cast<void*>(rows)};
  }

  /// Before a change of the layout, which others may share.
  void own_layout() {
    Layout& layout = tables_.layout;
    if (Access::contents(layout).use_count() != 1) layout = with_features(layout, body_of(layout).features);
  }
  Status open_keys(const Device& device);
  /// Without a `map` it borrows one.
  Status check(AnyBatch batch, Buffer* map, ResolvedBatch& result, Lease& lease);
  Status open(const AnyBatch& batch, Intent intent, PlanState& plan, Lease& lease);
  Status take(const Request& request, Intent intent, Work& work);
  Status find(const Request& request, Lease& lease, Work& work);
  Status make_room(const Capacity& capacity, bool plans, Workspace& workspace, const Device& device);

  Status meet(const Arrival& arrival, Lease& lease, bool& replays);
  Status reserve_spill(std::int64_t ids, const Device& device);
  Status make_merge_room(const Summands& gradients, Lease& lease, MergeRoom& room);
  Status check_room(const KeySource& written, Listing<KeySource> pinned, Lease& lease);
  template <class Visit>
  void each_backlog(const Visit& visit);
  Status look_at_keys(int table, Lease& lease);
  void add_departed(Backlog& backlog, int table, std::int64_t key) const;
  Status find_departed(int table, Span<const Unsent* const> unsent, const Device& device,
                       std::vector<std::int64_t>& keys);
  Status upload_spill(int table, KeySpill::Part& part, const Device& device);
  /// The owner's score, and the rows and slots of the live plans. They hold until the next call of this.
  /// Plans that the device lists by itself are left out, unless they are asked for.
  Admission admission(bool lists_seated = false);
  Listing<CacheSlots> pinned_slots();
  Status release_plans(const Device& device);
  /// Tells the device what a plan pins now, if it keeps the list of those.
  Status renew_seat(const PlanState& plan, const Device& device);
  Status renew_plans(bool gains, const Device& device);

  struct PinnedRows {
    const Model& model;
    KeySource operator()(std::size_t index) const;
  };
  struct PinnedSlots {
    const Model& model;
    CacheSlots operator()(std::size_t index) const { return model.pinned_[index]->kept.found.slots; }
  };

  BoundTables& tables_;
  MemorySource source_;
  TableStore store_;
  std::unique_ptr<Overlay> overlay_;
  Lender<Device> lender_;
  History history_;
  std::atomic<std::uint64_t> edits_{0};  // Of a server.
  PoolingList poolings_{};
  std::mutex poller_turn_;
  typename Device::FaultPoller poller_;
  std::atomic<bool> follows_gradient_{false};
  std::atomic<int> calls_left_to_poll_{0};

  // The rest is guarded by the board's turn.
  Admission admission_;
  std::shared_ptr<const void> score_;
  std::vector<const PlanState*> pinned_;
  PinnedRows pinned_rows_{*this};
  PinnedSlots pinned_slots_{*this};
  std::atomic<std::uint64_t> applies_{0};
  std::int64_t least_capacity_ = limits::rows;  // Of any keyed table, when it was made.
  std::int64_t least_ring_ = limits::rows;      // Of any table that keeps pending counts, when it was made.
  std::int64_t spill_room_ = 0;
  Buffer spill_;
  std::vector<KnownKeys> known_;
  Backlog files_;
  Backlog lists_;  // Empty while `changed_rows` shares that of the files.
  std::vector<std::weak_ptr<Backlog>> followers_;
  std::atomic<bool> has_listed_{false};  // Since the last publication.
  std::unique_ptr<Resumption<Device>> resumed_;
};

template <class Device>
TBE_DETAIL_COLD Model<Device>::Model(BoundTables& tables) : tables_(tables) {}

template <class Device>
TBE_DETAIL_COLD Model<Device>::~Model() {
  delete tables_.keeper;
  if constexpr (has_queues<Device>) {
    if (lender_.board == nullptr) return;
    const std::lock_guard<std::recursive_mutex> lock(lender_.board->turn);
    lender_.board->seating = nullptr;
  }
}

template <class Device>
TBE_DETAIL_COLD Status Model<Device>::create(const PoolingList& poolings, Listing<TableShape> shapes,
                                             const ModelOptions& options, const Device& device) {
  Layout& layout = tables_.layout;
  TBE_DETAIL_TRY(check_tuning(layout, device));
  if (options.allocator.allocate == nullptr || options.allocator.deallocate == nullptr)
    return invalid("the allocator needs both allocate and deallocate");
  // Under PerFeature or Max the layout names every feature's pooling, for files and for other owners.
  if (poolings.is_per_feature || poolings.first_kind() == max_kind)
    layout = with_features(layout, features_under(layout, poolings));
  TBE_DETAIL_TRY(poller_.open());
  lender_.source = source_ = MemorySource(options.allocator, device);
  admission_ = options.admission;
  poolings_ = poolings;
  store_.tracks_changes = options.tracks_changes;
  if (options.tracks_changes) files_ = Backlog(shapes.size());
  TBE_DETAIL_TRY(store_.allocate(tables_, shapes, source_, device));
  if (is_keyed()) TBE_DETAIL_TRY(open_keys(device));

  tables_.metadata = store_.metadata;
  tables_.list.step = store_.step;
  tables_.spill = store_.spill;
  const auto memory = [&](std::size_t table) -> TableBytes { return store_.tables[table]; };
  TBE_DETAIL_TRY(stages::bind(tables_, {store_.tables.size(), memory}, device));
  lender_.has_turns = is_keyed() || is_cached();
  lender_.board = std::make_shared<PlanBoard>();
  FaultRecord no_faults{};
  if constexpr (has_queues<Device>) {
    lender_.board->seating = &lender_.graphs.emplace(tables_, device);
    no_faults.alarm = Access::contents(poller_).alarm();
    TBE_DETAIL_TRY(upload(tables_.list.faults, no_faults, device));
  }
  if (lender_.has_turns) pinned_.reserve(usual_plans);
  if (lender_.has_turns) TBE_DETAIL_TRY(lender_.changed.record(device, no_capture));

  // Either copy waits, so the owner is ready for any stream.
  if (tables_.quantized) return device.copy(tables_.list.faults, &no_faults, sizeof no_faults);
  StepRecord record = options.record;
  record.tables = store_.table_steps;
  const auto first_step = [&](std::int64_t table) { return Span(store_.tables)[table].step; };
  TBE_DETAIL_TRY(upload_each(record.tables, layout.table_count(), first_step, device));
  return device.copy(store_.step, &record, sizeof record);
}

template <class Device>
TBE_DETAIL_COLD Status Model<Device>::open_keys(const Device& device) {
  const int count = tables_.layout.table_count();
  // In host memory that the device writes, which only the device's own allocator is sure to give.
  KeyCounts* counts = nullptr;
  TBE_DETAIL_TRY(lay_out(store_.key_counts,
                         {Device::on_host ? source_ : MemorySource(device), "the counts of keys",
                          Device::on_host ? Placement::device : Placement::cached},
                         [&](Arena& arena) { counts = arena.take<KeyCounts>(count); }));
  TBE_DETAIL_TRY(clear_words(Span(store_.spill_parts, count), device));
  TBE_DETAIL_TRY(clear_words(Span(counts, count), device));
  known_ = std::vector<KnownKeys>(store_.tables.size());
  for (int number = 0; number < count; ++number) {
    StoredTable& table = Span<StoredTable>{store_.tables}[number];
    if (!tables_.layout.table(number).keys) continue;
    if (table.key_counts == nullptr) table.key_counts = counts + number;
    const KeyTable index = index_of(number);
    // An index that is lent may hold keys already. One that is too small is for `bind` to refuse.
    if (table.is_lent && index.state != nullptr)
      TBE_DETAIL_TRY(device.copy(table.key_counts, &index.state->counts, sizeof(KeyCounts)));
    if (store_.tracks_changes && Device::has_data)
      Span<KnownKeys>{known_}[number].by_row = std::vector<std::int64_t>(index.index.capacity, no_row);
    least_capacity_ = min(least_capacity_, index.settings.capacity);
    if (index.settings.pending != 0) least_ring_ = min(least_ring_, index.settings.pending);
  }
  return upload(store_.spill, KeySpill{store_.spill_parts, {}, 0}, device);
}

/// As of the calls that have returned.
template <class Device>
std::size_t Model<Device>::workspace_bytes() {
  const std::scoped_lock lock(lender_.board->turn, lender_.lending);
  std::size_t total = spill_.size();
  if constexpr (has_queues<Device>) total += lender_.graphs->workspace_bytes + lender_.graphs->seat_bytes();
  for (const auto* place = &lender_.first; place != nullptr; place = place->next.get()) total += place->bytes;
  return total;
}

template <class Device>
Status Model<Device>::synchronize(const Device& device) {
  const std::lock_guard<std::mutex> lock(poller_turn_);
  if (!Device::on_host && Device::has_data && is_keyed())
    TBE_DETAIL_TRY(for_each_key(tables_.layout.table_count(), ReportAbsent{tables_.indexes}, device));
  const Status recorded = take_fault(tables_.list.faults, device);
  if (recorded.code() == Code::device_error) return recorded;
  TBE_DETAIL_TRY(poller_.collect());
  return recorded;
}

template <class Device>
Status Model<Device>::poll(const Device& device) {
  constexpr int calls_in_a_step = 16;
  calls_left_to_poll_ = calls_in_a_step;
  // Another thread that is polling or synchronizing reports the fault itself, and may be waiting.
  const std::unique_lock<std::mutex> lock(poller_turn_, std::try_to_lock);
  return !lock ? Status{} : poller_.poll(tables_.list.faults, device);
}

/// A caller who polls hears of faults there alone. A trainer hears when a step ends and not at the lookup that starts
/// one, so that a loop which catches the error loses no good batch.
template <class Device>
bool Model<Device>::expects_fault([[maybe_unused]] Intent intent) {
  if constexpr (has_queues<Device>) {
    const bool starts_step = intent == Intent::read && follows_gradient_.exchange(false);
    const bool is_polled = calls_left_to_poll_ > 0 && calls_left_to_poll_-- > 0;
    return !is_polled && !starts_step && Access::contents(poller_).is_alarmed();
  } else {
    return false;
  }
}

template <class Device>
Status Model<Device>::late_fault([[maybe_unused]] Lease& lease) {
  if constexpr (has_queues<Device>) {
    const std::unique_lock<std::mutex> lock(poller_turn_, std::try_to_lock);
    if (lock && !lease.is_captured()) return Access::contents(poller_).answer_alarm(tables_.list.faults, lease.device);
  }
  return {};
}

TBE_DETAIL_NAMESPACE_END
