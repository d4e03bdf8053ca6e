// From keys to rows on the CPU. A find misses the cache twice, so the finds of a run overlap in a pipeline.
#pragma once

#include "../../cpu/dispatch.hpp"
#include "../../cpu/faults.hpp"
#include "../../kernels/row_calls.hpp"
#include "../calls.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Calls `body(table, run)` for each run of `positions` that one feature or table has. The table is -1 where there is
/// none.
template <class Body>
TBE_DETAIL_INLINE void for_each_run(const KeySource& source, Range positions, Body body) {
  const Range used = source.is_list() ? positions : source.lookup.used_positions();
  for (Range run{positions.begin, positions.begin}; run.end < positions.end; run.begin = run.end) {
    const int table = source.table_at(run.begin);
    if (source.is_list()) {
      while (run.end < positions.end && source.table_numbers[run.end] == source.table_numbers[run.begin]) ++run.end;
    } else {
      const std::int64_t outside_until = run.begin < used.begin ? used.begin : positions.end;
      const std::int64_t end =
          table < 0 ? outside_until : min(source.first_position_of(source.feature_at(run.begin) + 1), used.end);
      run.end = min(max(end, run.begin + 1), positions.end);
    }
    body(table, run);
  }
}

/// What must hold before a call changes anything: good offsets and lengths, tables that exist, and plain ids within
/// their tables.
inline Status check_source(const FindKeysCall& call, const Team& team) {
  const KeySource& source = call.source;
  if (source.is_list()) {
    for (std::int64_t entry = 0; entry < source.size(); ++entry)
      if (source.table_at(entry) < 0) return Status(source.table_fault(entry));
    return {};
  }
  if (source.lookup.bounds != Bounds::trust) TBE_DETAIL_TRY(check_offsets(source.lookup, team));
  if (source.has_sequences) TBE_DETAIL_TRY(check_lengths(source.lookup));
  if (source.lookup.bounds != Bounds::fail) return {};
  Findings findings;
  for_each_run(source, {0, source.size()}, [&](int table, Range run) {
    if (table < 0 || call.indexes[table].has_index()) return;
    const PlainResolver resolver = source.tables().tables[table].resolver.ids;
    for (; run.size() > 0; ++run.begin) findings.note(resolver.resolve(source.ids[run.begin]), run.begin);
  });
  if (!findings.any()) return {};
  return source.ids.is_64_bit() ? failure(findings, source.typed<std::int64_t>())
                                : failure(findings, source.typed<std::int32_t>());
}

/// The index of every key that a Finder is given.
template <class Index>
struct SameIndex {
  Index index;

  const Index& operator[](int /*place*/) const { return index; }
  bool has_no_rows() const { return index.capacity == 0; }
};

/// The index of each key, none of which is without rows.
struct IndexOfEach {
  const KeyIndex* const* list;

  const KeyIndex& operator[](int place) const { return *list[place]; }
  static bool has_no_rows() { return false; }
};

/// Finds keys, a part of a list at a time.
template <class Indexes>
class Finder {
 public:
  static constexpr int most = 1024;

  Finder(const Indexes& indexes, bool touches, std::uint32_t now) : indexes_(indexes), touches_(touches), now_(now) {}

  /// Writes the rows of up to `most` keys, and returns the number of those that have none. `missing` gives their
  /// places. With `has_guesses`, `rows` starts as an earlier find has left it, which saves reading most buckets.
  TBE_DETAIL_OUT_OF_LINE int find(const std::int64_t* keys, int count, std::int64_t* rows, bool has_guesses = false) {
    int unsure = indexes_.has_no_rows() ? doubt_all(keys, count) : has_guesses ? confirm(keys, count, rows) : count;
    if (!indexes_.has_no_rows() && 4 * unsure > count) unsure = guess(keys, count, rows);
    // A key that is not the first guess is most often absent, or else in the next bucket.
    const Indexes indexes = indexes_;
    for (int i = 0; i < unsure; ++i) {
      const auto& index = indexes[places_[i]];
      const KeyProbe at = probes_[places_[i]];
      if (index.buckets[at.bucket].header >= KeyBucket::one_overflow)
        __builtin_prefetch(index.records + index.likeliest({index.after(at.bucket), at.tag}));
    }
    int absent = 0;
    for (int i = 0; i < unsure; ++i) {
      const int place = places_[i];
      const std::uint32_t row = indexes[place].find(keys[place], probes_[place]);
      rows[place] = row_or_none(row);
      if (row == KeyIndex::none) {
        places_[absent++] = static_cast<std::uint16_t>(place);
      } else if (touches_) {
        indexes[place].records[row].touch(now_);
      }
    }
    return absent;
  }

  int missing(int i) const { return places_[i]; }

 private:
  static constexpr int distance = 32;

  int doubt_all(const std::int64_t* keys, int count) {
    for (int i = 0; i < count; ++i) {
      probes_[i] = indexes_[i].probe(keys[i]);
      places_[i] = static_cast<std::uint16_t>(i);
    }
    return count;
  }

  /// Tries the likeliest row of each key, and lists the keys for which that is wrong.
  TBE_DETAIL_INLINE int guess(const std::int64_t* keys, int count, std::int64_t* rows) {
    const Indexes indexes = indexes_;
    const bool touches = touches_;
    const std::uint32_t now = now_;
    int unsure = 0;
    for (int i = -2 * distance; i < count; ++i) {
      if (const int next = i + 2 * distance; TBE_DETAIL_LIKELY(next < count)) {
        probes_[next] = indexes[next].probe(keys[next]);
        __builtin_prefetch(indexes[next].buckets + probes_[next].bucket);
      }
      if (const int next = i + distance;
          TBE_DETAIL_LIKELY(static_cast<unsigned>(next) < static_cast<unsigned>(count))) {
        rows[next] = indexes[next].likeliest(probes_[next]);
        __builtin_prefetch(indexes[next].records + rows[next]);
      }
      if (TBE_DETAIL_UNLIKELY(i < 0)) continue;
      if (TBE_DETAIL_LIKELY(holds(indexes[i].records[rows[i]], keys[i], touches, now))) continue;
      __builtin_prefetch(indexes[i].buckets + probes_[i].bucket + 1);
      places_[unsure++] = static_cast<std::uint16_t>(i);
    }
    return unsure;
  }

  /// The same for rows that have been guessed already. Any value is a guess.
  TBE_DETAIL_INLINE int confirm(const std::int64_t* keys, int count, const std::int64_t* rows) {
    const Indexes indexes = indexes_;
    const bool touches = touches_;
    const std::uint32_t now = now_;
    int unsure = 0;
    for (int i = -distance; i < count; ++i) {
      if (const int next = i + distance; TBE_DETAIL_LIKELY(next < count))
        Prefetch(indexes[next].records, rows[next], 1).prefetch_byte(0);
      if (TBE_DETAIL_UNLIKELY(i < 0)) continue;
      const auto& index = indexes[i];
      if (TBE_DETAIL_LIKELY(static_cast<std::uint64_t>(rows[i]) < index.capacity &&
                            holds(index.records[rows[i]], keys[i], touches, now)))
        continue;
      probes_[i] = index.probe(keys[i]);
      __builtin_prefetch(index.buckets + probes_[i].bucket);
      places_[unsure++] = static_cast<std::uint16_t>(i);
    }
    return unsure;
  }

  template <class Record>
  TBE_DETAIL_INLINE static bool holds(Record& record, std::int64_t key, bool touches, std::uint32_t now) {
    if (TBE_DETAIL_UNLIKELY(record.key() != key || record.is_free())) return false;
    if (touches) record.touch(now);
    return true;
  }

  Indexes indexes_;
  bool touches_;
  std::uint32_t now_;
  KeyProbe probes_[most];
  std::uint16_t places_[most];
};

/// Finds the keys of one run. With a `job` it also touches those that it finds, and lists what the job is about.
inline void find_run(const FindKeysCall& call, const KeyCall* job, int table, Range run) {
  const bool lists_all = job != nullptr && job->lists_all();
  const bool reads = job == nullptr || job->reads_index();
  constexpr int most = Finder<SameIndex<KeyIndex>>::most;
  Finder finder(SameIndex<KeyIndex>{call.indexes[table].index}, job != nullptr && !lists_all,
                job == nullptr || !reads ? 0 : job->now(table));
  const IntegerSpan& ids = call.source.ids;
  std::int64_t widened[2][most];
  std::uint32_t listed = 0;
  std::int64_t not_held = 0;
  for (; run.size() > 0; run.begin += most) {
    const auto count = static_cast<int>(min<std::int64_t>(run.size(), most));
    const bool wide = ids.is_64_bit();
    const std::int64_t* keys = wide ? static_cast<const std::int64_t*>(ids.data()) + run.begin : widened[0];
    std::int64_t* rows = wide ? static_cast<std::int64_t*>(call.rows) + run.begin : widened[1];
    for (int i = 0; !wide && i < count; ++i) widened[0][i] = ids[run.begin + i];
    for (int i = 0; !wide && call.has_guesses && i < count; ++i) rows[i] = call.row_at(run.begin + i);
    if (!reads) std::fill_n(rows, count, no_row);
    const int absent = reads ? finder.find(keys, count, rows, call.has_guesses) : 0;
    for (int i = 0; !wide && i < count; ++i) call.set_row(run.begin + i, rows[i]);
    for (int i = 0; call.counts_absent && i < absent; ++i) not_held += keys[finder.missing(i)] != no_row ? 1 : 0;
    for (int i = 0; job != nullptr && i < (lists_all ? count : absent); ++i) {
      const int place = lists_all ? i : finder.missing(i);
      if (keys[place] == no_row) continue;
      const std::int64_t position = run.begin + place;
      job->scratch.listed[position / 32] |= 1U << position % 32;
      job->scratch.tables[position] = table;
      ++listed;
    }
  }
  if (not_held != 0) __atomic_fetch_add(&call.indexes[table].report->absent, not_held, __ATOMIC_RELAXED);
  if (listed != 0) __atomic_fetch_add(&job->scratch.tallies[table].listed, listed, __ATOMIC_RELAXED);
}

/// Writes the row of each entry of a share that names a keyed table, in whatever order the tables come.
template <class = void>
void find_named(const NamedRows& named, Range share, std::int64_t* rows) {
  constexpr int most = Finder<IndexOfEach>::most;
  const KeyIndex* indexes[most];
  std::int64_t entries[most];
  std::int64_t keys[most];
  std::int64_t found[most];
  Finder finder(IndexOfEach{indexes}, false, 0);
  while (share.size() > 0) {
    int count = 0;
    for (; share.size() > 0 && count < most; ++share.begin) {
      const std::int32_t table = named.table_numbers[share.begin];
      const KeyTable* own = table >= 0 && table < named.tables.table_count ? named.tables.tables[table].keys : nullptr;
      rows[share.begin] = no_row;
      if (own == nullptr || own->index.capacity == 0) continue;
      indexes[count] = &own->index;
      entries[count] = share.begin;
      keys[count++] = named.ids[share.begin];
    }
    finder.find(keys, count, found);
    for (int i = 0; i < count; ++i) rows[entries[i]] = found[i];
  }
}

/// `job` may be null.
TBE_DETAIL_OUT_OF_LINE inline void find_keys(const FindKeysCall& call, const KeyCall* job, const Team& team) {
  const KeySource& source = call.source;
  // Whole words of the listed bits, so that no two tasks share one.
  team.share_out({0, divide_up<std::int64_t>(source.size(), 32)}, source.size() * 2 * cache_line, [&](Range words) {
    if (job != nullptr) std::fill_n(job->scratch.listed + words.begin, words.size(), 0U);
    for_each_run(source, {words.begin * 32, min(words.end * 32, source.size())}, [&](int table, Range run) {
      if (table >= 0 && call.indexes[table].has_index())
        return find_run(call, job != nullptr && job->works_on(table) ? job : nullptr, table, run);
      for (; run.size() > 0; ++run.begin) call.set_row(run.begin, table < 0 ? no_row : source.ids[run.begin]);
    });
  });
}

template <class Tuning>
Status run(const FindKeysCall& call, const Context<Tuning>& context) {
  if (call.rows == nullptr) return check_source(call, context.team);
  find_keys(call, nullptr, context.team);
  return {};
}

TBE_CPU_NAMESPACE_END
