// What the operations on keys hand to their device. None depends on the type of the ids or on the pooling.
//
// A call that changes an index has four parts. It finds every key, and lists the positions that its *job* is about.
// It keeps the first listed position of each key. It runs the job on those, for each table by itself and in their
// order, so that nothing depends on a race. Last, each other listed position takes the row of its first.
#pragma once

#include "../tables/lookup.hpp"
#include "key_table.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The ids of a batch, or of a list of rows, each with its table.
struct KeySource {
  /// Its `ids` are not used. A list has no bags or offsets.
  Lookup<std::int64_t> lookup{{}, {}, nullptr, 0, {}, nullptr, Bounds::fail, {}};
  IntegerSpan ids{};
  const std::int32_t* table_numbers = nullptr;  // Null for a batch.
  PoolingKind first_kind = default_kind;        // Of the features that the layout gives none.
  bool has_sequences = false;

  template <class index_t>
  static KeySource of(const Lookup<index_t>& batch) {
    return {{batch.tables, batch.bags, nullptr, batch.id_count, batch.offsets, nullptr, batch.bounds, {}},
            {batch.ids, batch.id_count}};
  }
  static KeySource of(const TableList& tables, const std::int32_t* table_numbers, const IntegerSpan& ids) {
    return {{tables, {}, nullptr, size_of(ids), {}, nullptr, Bounds::fail, {}}, ids, table_numbers};
  }

  TBE_HOST_DEVICE const TableList& tables() const { return lookup.tables; }
  TBE_HOST_DEVICE bool is_list() const { return table_numbers != nullptr; }
  TBE_HOST_DEVICE std::int64_t size() const { return lookup.id_count; }

  TBE_HOST_DEVICE std::int64_t first_position_of(int feature) const {
    return lookup.offsets[lookup.bags.first_of(feature)];
  }

  /// With bad offsets it is still some feature.
  TBE_HOST_DEVICE int feature_at(std::int64_t position) const {
    return first_where(0, lookup.bags.features - 1, [&](int f) { return first_position_of(f + 1) > position; });
  }

  /// -1 for a position outside the bags, or an entry whose table does not exist.
  TBE_HOST_DEVICE int table_at(std::int64_t position) const {
    if (!is_list()) return lookup.in_bags(position) ? tables().features[feature_at(position)].table : -1;
    const std::int32_t table = table_numbers[position];
    return table >= 0 && table < tables().table_count ? table : -1;
  }

  TBE_HOST_DEVICE PoolingKind kind_at(std::int64_t position) const {
    const PoolingKind kind = tables().poolings[feature_at(position)];
    return kind == default_kind ? first_kind : kind;
  }

  /// The batch with the real type of its ids, to report a fault in them.
  template <class index_t>
  TBE_HOST_DEVICE Lookup<index_t> typed() const {
    return {tables(), lookup.bags,  static_cast<const index_t*>(ids.data()), size(), lookup.offsets,
            nullptr,  lookup.bounds};
  }

  TBE_HOST_DEVICE Fault table_fault(std::int64_t entry) const {
    return row_fault(Code::bad_table, {table_numbers[entry], ids[entry], entry}, tables().table_count);
  }
};

/// Copies the ids of tables without an index, and replaces each key by its row or by `no_row`.
struct FindKeysCall {
  const KeyTable* indexes;  // One for each table.
  KeySource source;
  void* rows;                // As wide as the ids. If it is null the call only checks them, and reads no index.
  bool has_guesses = false;  // `rows` holds what a lookup found, probably for these ids. A device may start from that.
  /// For a lookup of an owner. A GPU counts in the index, and reports the counts so far when the next one starts.
  bool counts_absent = false;

  TBE_HOST_DEVICE void set_row(std::int64_t position, std::int64_t row) const {
    if (source.ids.is_64_bit()) {
      static_cast<std::int64_t*>(rows)[position] = row;
    } else {
      static_cast<std::int32_t*>(rows)[position] = static_cast<std::int32_t>(row);
    }
  }
  TBE_HOST_DEVICE std::int64_t row_at(std::int64_t position) const {
    return source.ids.is_64_bit() ? static_cast<const std::int64_t*>(rows)[position]
                                  : static_cast<const std::int32_t*>(rows)[position];
  }

  /// The result, as the ids of another call.
  KeySource result() const {
    KeySource found = source;
    found.ids = integers_at(rows, source.ids);
    return found;
  }
};

TBE_HOST_DEVICE std::int64_t row_or_none(std::uint32_t row) {
  return row == KeyIndex::none ? no_row : std::int64_t{row};
}

/// A key that has been given a row.
struct Admitted {
  std::int32_t table;
  std::uint32_t row;
  std::int64_t key;
  std::int64_t evicted;  // The key that had the row, or `no_row`.
};

struct KeyTotals {
  std::uint32_t admitted;
  std::uint32_t listed;
  std::uint32_t stopped;  // By a fault, or because its update is skipped.
};

/// One table's share of a call.
struct KeyTally {
  std::uint32_t listed;
  std::uint32_t start;           // Of its part of the arrays that are grouped by table.
  std::uint32_t first_admitted;  // Its keys are consecutive among the admitted ones.
  std::uint32_t from_end;        // The complement of its first listed position.
  std::uint32_t last;            // Its last listed position.
  std::uint32_t unnumbered;      // The keys that the Number job had no room for.
  std::uint32_t first_block;     // These two on a GPU: the blocks that share its job, or none if one does it all.
  std::uint32_t blocks;
};

struct KeyScratch {
  static constexpr int results_of_a_job = 16;
  static constexpr int most_shared_blocks = 512;
  /// One round of eviction is scored ahead for this many keys, which is twice enough if no round falls short.
  static constexpr std::uint32_t keys_per_round = 512;

  KeyTotals* totals = nullptr;  // These two start as zeros, and on a GPU so do the results that follow them.
  KeyTally* tallies = nullptr;
  std::uint32_t* results = nullptr;   // Of the steps of each table's job.
  Admitted* admitted = nullptr;       // Its place does not depend on the number of positions.
  std::uint32_t* listed = nullptr;    // A bit for each position.
  std::int32_t* tables = nullptr;     // The table of each listed position.
  std::uint32_t* firsts = nullptr;    // Leads from a listed position to the first that has its key.
  std::uint32_t* cells = nullptr;     // A hash table of first positions, with room for twice the positions.
  std::uint32_t* selected = nullptr;  // By each block of a GPU, in the first step of a selection.
  // The rest is grouped by table.
  std::uint32_t* distinct = nullptr;
  std::uint32_t* steps = nullptr;
  std::uint32_t* ready = nullptr;
  std::uint32_t* victims = nullptr;
  std::uint32_t* offered = nullptr;  // By each round of eviction that a GPU scores ahead.

  KeyScratch() = default;
  KeyScratch(Arena& arena, std::int64_t table_count, std::int64_t positions)
      : totals(arena.take<KeyTotals>(1)),
        tallies(arena.take<KeyTally>(table_count)),
        results(arena.take<std::uint32_t>(table_count * results_of_a_job)),
        admitted(arena.take<Admitted>(positions)),
        listed(arena.take<std::uint32_t>(divide_up<std::int64_t>(positions, 32))),
        tables(arena.take<std::int32_t>(positions)),
        firsts(arena.take<std::uint32_t>(positions)),
        cells(arena.take<std::uint32_t>(2 * positions)),
        selected(arena.take<std::uint32_t>(min<std::int64_t>(positions, most_shared_blocks))),
        distinct(arena.take<std::uint32_t>(positions)),
        steps(arena.take<std::uint32_t>(positions)),
        ready(arena.take<std::uint32_t>(positions)),
        victims(arena.take<std::uint32_t>(positions)),
        offered(arena.take<std::uint32_t>(positions / keys_per_round + table_count)) {}

  std::size_t bytes_before(const void* array) const {
    return static_cast<std::size_t>(static_cast<const std::byte*>(array) - reinterpret_cast<std::byte*>(totals));
  }

  TBE_HOST_DEVICE bool is_listed(std::int64_t position) const {
    return (listed[position / 32] >> position % 32 & 1U) != 0;
  }

  /// Where a key's search starts among `count` of the cells.
  TBE_HOST_DEVICE static std::uint32_t first_cell(int table, std::int64_t key, std::uint32_t count) {
    return static_cast<std::uint32_t>((hash_combine(static_cast<std::uint64_t>(key), table) >> 32) * count >> 32);
  }
};

/// What a call that runs a job is for.
enum class KeyPurpose : std::int32_t {
  prefetch,  // A step ahead of its update.
  update,    // A step right before its update, which is left out if that will be.
  write,     // Rows are about to be overwritten, so their keys are admitted at once and no step passes.
  survey,    // Every key is listed, and none counts as used.
  compare,   // The same, but no index is read, so it may run beside calls that change them.
};

/// What a step does with one id of a keyed table. Those of one key are joined by `|`.
enum Mark : std::uint8_t {
  mark_read = 1,    // The lookup read its row, so it is trained if it still has that row.
  mark_named = 2,   // It is trained even in a row that is new.
  mark_counts = 4,  // No prefetch has counted it as a sighting.
  all_marks = 7,
};

struct KeyCall : FindKeysCall {
  KeyScratch scratch;
  KeyPurpose purpose;
  bool reports_faults;              // Otherwise a fault only stops the call, and a later one reports it.
  const FaultRecord* prior_faults;  // Optional: two records, a fault in either of which stops the call on a GPU.
  KeySpill* spill = nullptr;
  KeyRules rules{};
  std::uint32_t* failed = nullptr;  // Optional, on a GPU: receives whether a fault stopped the call.
  const Seat* seats = nullptr;      // Optional, on a GPU: more that must not be evicted.
  bool fills_caches = false;        // The indexes are those of the caches.

  TBE_HOST_DEVICE bool is_step() const { return purpose <= KeyPurpose::update; }
  TBE_HOST_DEVICE bool lists_all() const { return purpose >= KeyPurpose::survey; }
  TBE_HOST_DEVICE bool reads_index() const { return purpose != KeyPurpose::compare; }

  /// Tables that are served take no steps, so their clock counts the writes.
  TBE_HOST_DEVICE bool ticks() const {
    return is_step() || (purpose == KeyPurpose::write && source.tables().step == nullptr);
  }
  TBE_HOST_DEVICE std::uint32_t now(int table) const { return indexes[table].state->clock + (ticks() ? 1 : 0); }

  TBE_HOST_DEVICE bool is_skipped() const {
    const TableList& tables = source.tables();
    return purpose == KeyPurpose::update &&
           (tables.faults->stops_update.code != Code::ok || (tables.step != nullptr && tables.step->skip != 0));
  }

  /// Whether a key without a row would get one if it occurred in the next step, and there were room.
  TBE_HOST_DEVICE bool is_due(int table, std::int64_t key) const {
    const KeyTable& keys = indexes[table];
    std::uint32_t steps = keys.pending.steps_of(key);
    if (steps == 0 && spill != nullptr) steps = spill->index_of(table, false).steps_of(key);
    return steps + 1 >= keys.settings.admit_after;
  }

  /// Whether a lookup showed, for a key without a row, what its new row will hold.
  TBE_HOST_DEVICE bool showed_start(int table, std::int64_t position) const {
    return indexes[table].settings.starts_at_zero() && source.kind_at(position) != max_kind;
  }

  /// The marks of an id of a batch that is yet to be admitted. `shown` is optional: the marks that its lookup left.
  TBE_HOST_DEVICE std::uint8_t marks_at(int table, std::int64_t position, bool is_held,
                                        const std::uint8_t* shown) const {
    if (shown == nullptr ? is_held : shown[position] != 0) return mark_counts | (is_held ? mark_read : 0);
    const bool trains = !is_held && showed_start(table, position) && is_due(table, source.ids[position]);
    return mark_counts | (trains ? mark_named : 0);
  }

  /// Once for each call that goes ahead, before its jobs.
  TBE_HOST_DEVICE void begin_jobs() const {
    if (spill != nullptr && is_step()) ++spill->step;
  }

  /// A step leaves the keys of a frozen table as they are.
  TBE_HOST_DEVICE bool works_on(int table) const {
    const StepRecord* step = source.tables().step;
    return indexes[table].has_index() &&
           (!is_step() || step == nullptr || indexes[table].settings.holds_rows || !is_frozen(*step, table));
  }
};

/// `Job` is called as `job(team, DistinctKeys)`, and writes the rows of those keys' first positions. Its `steps(keys)`
/// are those that a GPU should share among blocks. One block takes any more, so that number changes no result.
template <class Job>
struct KeyJobCall {
  KeyCall keys;
  Job job;
  Listing<KeySource> pinned;  // Rows that must not be evicted. Values that are not rows are ignored.
};

/// Sets or clears the pins of some rows.
struct PinRows {
  const KeyTable* indexes;
  KeySource rows;
  std::uint8_t value;

  TBE_HOST_DEVICE void pin(const KeyTable& table, std::int64_t position) const {
    const auto row = static_cast<std::uint64_t>(rows.ids[position]);
    if (row < table.index.capacity) table.pins[row] = value;
  }
  TBE_HOST_DEVICE void operator()(std::int64_t position) const {
    if (const int table = rows.table_at(position); table >= 0) pin(indexes[table], position);
  }
};

/// Calls `pin(PinRows)` for all that a call must not evict. A call that ticks knows its own rows by their clock.
template <class Job, class Pin>
Status for_each_pinned(const KeyJobCall<Job>& call, std::uint8_t value, Pin pin) {
  const KeyCall& keys = call.keys;
  for (std::size_t index = 0; index < call.pinned.size(); ++index)
    TBE_DETAIL_TRY(pin(PinRows{keys.indexes, call.pinned[index], value}));
  return keys.ticks() || keys.lists_all() ? Status{} : pin(PinRows{keys.indexes, keys.result(), value});
}

/// Gives the rows that a call has admitted their first values and fresh optimizer state.
template <class emb_t>
struct NewRowsCall {
  TableList tables;
  const Admitted* admitted;
  const KeyTotals* totals;
  std::int64_t most;
};

/// Calls `body(i)` for each i below `count`, in any order.
template <class Body>
struct ForEachCall {
  std::int64_t count;
  Body body;
  std::int64_t bytes = 16;  // That each call moves.
};

/// Tells the host how many keys the lookups of a GPU have not found.
struct ReportAbsent {
  const KeyTable* indexes;

  TBE_HOST_DEVICE void operator()(std::int64_t table) const {
    if (!indexes[table].has_index()) return;
    const std::int64_t absent = *static_cast<volatile std::int64_t*>(&indexes[table].state->counts.absent);
    if (absent != 0) *static_cast<volatile std::int64_t*>(&indexes[table].report->absent) = absent;
  }
};

TBE_DETAIL_NAMESPACE_END
