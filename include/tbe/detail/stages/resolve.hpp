// The stage from keys to rows: finding them, admitting them as a step, or numbering them for a sparse gradient.
#pragma once

#include "../index/jobs.hpp"
#include "bind.hpp"
#include "check.hpp"
#include "keeper.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device, class... Arguments>
Status run_keys([[maybe_unused]] const Device& device, [[maybe_unused]] const Arguments&... arguments) {
  if constexpr (has_keys<Device>) {
    return device.run(arguments...);
  } else {
    return {};  // No keyed table can have been bound to it.
  }
}

template <class Body, class Device>
Status for_each_key(std::int64_t count, const Body& body, const Device& device) {
  return count == 0 ? Status{} : run_keys(device, ForEachCall<Body>{count, body});
}

inline Status check_keyed_table(const Layout& layout, int table) {
  TBE_DETAIL_TRY(check_table_number(layout, table));
  return layout.table(table).keys ? Status{} : invalid("table {} has no keys", table);
}

inline std::int64_t within_limit(std::int64_t ids) { return min(max<std::int64_t>(ids, 0), limits::indices); }

TBE_DETAIL_OUT_OF_LINE inline std::size_t key_scratch_bytes(const Layout& layout, std::int64_t positions) {
  return bytes_for<KeyScratch>(layout.table_count(), within_limit(positions));
}

/// 32-bit rows must be able to name every row.
inline Status check_row_width(const BoundTables& tables, const IntegerSpan& ids) {
  return ids.is_64_bit() ? Status{}
                         : check_count("rows of a keyed table with 32-bit ids", tables.most_keys, 0x7fffffff);
}

/// A call that writes the rows of `source`. Its scratch has `key_scratch_bytes`.
TBE_DETAIL_OUT_OF_LINE inline KeyCall key_call(const BoundTables& tables, const FindKeysCall& find, KeyPurpose purpose,
                                               Span<std::byte> scratch) {
  Arena arena(scratch);
  const KeyScratch arrays(arena, tables.layout.table_count(), find.source.size());
  return {find, arrays, purpose, true, nullptr, tables.spill, tables.key_rules};
}

/// A list of keys with room for their rows, and the scratch of a job on them.
struct KeyList {
  std::int32_t* tables = nullptr;
  std::int64_t* keys = nullptr;
  std::int64_t* rows = nullptr;
  Span<std::byte> scratch;

  KeyList() = default;
  KeyList(Arena& arena, const Layout& layout, std::int64_t entries)
      : tables(arena.take<std::int32_t>(entries)),
        keys(arena.take<std::int64_t>(entries)),
        rows(arena.take<std::int64_t>(entries)),
        scratch(arena.take_bytes(key_scratch_bytes(layout, entries))) {}

  /// A call on some of the entries. It reports no fault.
  KeyCall call(const BoundTables& set, Range entries, KeyPurpose purpose) const {
    const KeySource source = KeySource::of(set.list, tables + entries.begin, {keys + entries.begin, entries.size()});
    KeyCall result = key_call(set, {set.indexes, source, rows + entries.begin}, purpose, scratch);
    result.reports_faults = false;
    return result;
  }
};

/// The device that a call was made on. One that stands in for another overloads this.
template <class Device>
const void* origin_of(const Device& device) {
  return &device;
}

/// What an admission must spare, and its two parts that depend on types. Those take what `origin_of` gives.
struct Admission {
  Listing<KeySource> pinned{};
  const void* score = nullptr;
  Status (*admit_by_score)(const KeyCall&, const Admission&, const void* device) = nullptr;
  Status (*start_rows)(const Layout&, const KeyCall&, const void* device) = nullptr;

  template <class emb_t, class Device>
  static Admission of() {
    static_assert(!std::is_const_v<emb_t>, "tbe: an update needs tables that are not const");
    Admission admission;
    if constexpr (!std::is_same_v<emb_t, Quantized>) {
      admission.start_rows = [](const Layout& layout, const KeyCall& call, const void* device) {
        return run_keys(*static_cast<const Device*>(device), layout,
                        NewRowsCall<Stored<emb_t>>{call.source.tables(), call.scratch.admitted, call.scratch.totals,
                                                   call.source.size()});
      };
    }
    return admission;
  }

  /// It refers to the score.
  template <class Device, class Score>
  void use(const Score& own) {
    static_assert(std::is_trivially_copyable_v<Score>, "tbe: an eviction score must be trivially copyable");
    score = &own;
    admit_by_score = [](const KeyCall& call, const Admission& how, const void* device) {
      return run_keys(*static_cast<const Device*>(device),
                      AdmitKeysCall<Score>{call, {*static_cast<const Score*>(how.score)}, how.pinned});
    };
  }
};

/// Raises the skip flag for a per-sample weight that a guarded update would refuse, before its keys are admitted.
struct GuardWeights {
  KeyCall call;
  const float* weights;
  const std::uint8_t* shown;

  TBE_HOST_DEVICE void operator()(std::int64_t position) const {
    const TableList& tables = call.source.tables();
    if (!guard_is_on(tables.step) || TBE_DETAIL_LIKELY(is_finite(weights[position]))) return;
    const int table = call.source.table_at(position);
    const PoolingKind kind = call.source.kind_at(position);
    if (table < 0 || kind == max_kind || kind == sequence_kind) return;
    const std::int64_t id = call.source.ids[position];
    const KeyTable& keys = call.indexes[table];
    const bool reaches_row = keys.has_index()
                                 ? id != no_row && call.marks_at(table, position, keys.index.find(id) != KeyIndex::none,
                                                                 shown) != mark_counts
                                 : tables.tables[table].resolver.ids.resolve(id).present;
    if (reaches_row) raise_to(tables.step->skip, 1);
  }
};

/// After an admission, takes their rows from the ids that the lookup did not read. It takes 32 positions at a time.
struct HideUnread {
  KeyCall call;
  const std::uint8_t* shown;

  TBE_HOST_DEVICE void operator()(std::int64_t word) const {
    if (call.scratch.totals->stopped != 0 || (shown == nullptr && call.scratch.listed[word] == 0)) return;
    for (std::int64_t position = word * 32; position < min(word * 32 + 32, call.source.size()); ++position) {
      const bool is_new = call.scratch.is_listed(position);
      const bool was_shown = shown == nullptr ? !is_new : shown[position] != 0;
      if (was_shown && !is_new) continue;
      const int table = call.source.table_at(position);
      if (table < 0 || !call.indexes[table].has_index()) continue;
      if (was_shown || !is_new || !call.showed_start(table, position)) call.set_row(position, no_row);
    }
  }
};

/// After the Number job, gives each name the marks of its ids. For Max it also writes the rows that the lookup read.
struct MarkNames {
  KeyCall call;
  const std::uint8_t* marks;  // Of each entry of a list, or optionally what the lookup of a batch has shown.
  FindKeysCall read;          // Only its `rows` differ, and may be null.

  TBE_HOST_DEVICE void operator()(std::int64_t position) const {
    if (call.scratch.totals->stopped != 0) return;
    const int table = call.source.table_at(position);
    std::int64_t row = call.row_at(position);
    if (table >= 0 && call.indexes[table].has_index() && row != no_row) {
      const std::int64_t name = call.scratch.tallies[table].first_admitted + row;
      row = row_or_none(call.scratch.admitted[name].row);
      const std::uint8_t own =
          call.source.is_list() ? marks[position] : call.marks_at(table, position, row != no_row, marks);
      set_bits(call.scratch.steps[name], own);
      if ((own & mark_read) == 0) row = no_row;
    }
    if (read.rows != nullptr) read.set_row(position, row);
  }
};

/// A copy of the description in which a keyed table has a row for each of `ids`, so that no key goes without a number.
struct WideTables {
  TableList from;
  TableList list = from;
  std::int64_t ids;

  WideTables(Arena& arena, const TableList& tables, std::int64_t id_count) : from(tables), ids(id_count) {
    list.tables = arena.take<TableInfo>(tables.table_count);
    list.features = arena.take<FeatureInfo>(tables.feature_count);
  }

  TBE_HOST_DEVICE void operator()(std::int64_t number) const {
    TableInfo table = from.tables[number];
    if (table.keys != nullptr) table.resolver.ids.rows = max(table.resolver.ids.rows, static_cast<std::uint32_t>(ids));
    const_cast<TableInfo&>(list.tables[number]) = table;
    for (const int feature : from.features_of(table))
      (const_cast<FeatureInfo&>(list.features[feature]) = from.features[feature]).ids = table.resolver.ids;
  }
};

namespace stages {

/// Admits the keys of a call. A training table's new rows get their first values.
template <class Device>
TBE_DETAIL_OUT_OF_LINE Status admit(const BoundTables& tables, KeyCall call, const Admission& how,
                                    const Device& device) {
  call.seats = tables.seats;
  TBE_DETAIL_TRY(how.score != nullptr ? how.admit_by_score(call, how, origin_of(device))
                                      : run_keys(device, AdmitKeysCall<ScoreByEviction>{call, {}, how.pinned}));
  TBE_DETAIL_TRY(keep_old_rows(tables, device, call));
  return how.start_rows == nullptr ? Status{} : how.start_rows(tables.layout, call, origin_of(device));
}

/// Admits the keys of a batch between its lookup and its update, and leaves rows only to the ids that are trained.
template <class Device>
Status admit_after_lookup(const BoundTables& tables, const GuardWeights& batch, const Admission& how,
                          const Device& device) {
  const KeyCall& call = batch.call;
  if (batch.weights != nullptr && !(Device::on_host && Device::has_data && !guard_is_on(tables.list.step)))
    TBE_DETAIL_TRY(for_each_key(call.source.size(), batch, device));
  TBE_DETAIL_TRY(admit(tables, call, how, device));
  return for_each_key(divide_up<std::int64_t>(call.source.size(), 32), HideUnread{call, batch.shown}, device);
}

/// Writes a number in place of each key, and leaves their names in the call's scratch.
template <class Device>
Status number(const MarkNames& keys, const Device& device) {
  TBE_DETAIL_TRY(run_keys(device, KeyJobCall<Number>{keys.call, {}, {}}));
  return for_each_key(keys.call.source.size(), keys, device);
}

/// The scratch has a KeyList for the ids.
template <class Device>
Status erase(const BoundTables& tables, const AnyRowIds& ids, Span<std::byte> scratch, const Device& device) {
  if (!tables.layout.has_keys()) return invalid("no table of this layout has keys");
  TBE_DETAIL_TRY(check_row_width(tables, ids.rows));
  Arena arena = arena_on<Device>(scratch);
  const KeyList list(arena, tables.layout, size_of(ids.rows));
  TBE_DETAIL_TRY(arena.check("scratch"));
  const KeyCall call =
      key_call(tables, {tables.indexes, ids.source(tables.list), list.rows}, KeyPurpose::survey, list.scratch);
  return ids.rows.empty() ? Status{} : run_keys(device, KeyJobCall<Erase>{call, {}, {}});
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
