// What a team does with the distinct keys that a call has for one table: admit them, erase them or number them.
#pragma once

#include "eviction.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// One table's distinct keys, in the order in which they first occur, and its part of the scratch.
struct DistinctKeys {
  const KeyCall& call;
  int table;
  std::uint32_t start;
  std::uint32_t count;

  TBE_HOST_DEVICE std::uint32_t position(std::uint32_t i) const { return call.scratch.distinct[start + i]; }
  TBE_HOST_DEVICE std::int64_t key(std::uint32_t i) const { return call.source.ids[position(i)]; }

  /// Room for this many among the call's admitted keys.
  template <class Team>
  TBE_HOST_DEVICE Admitted* claim_admitted(const Team& team, std::uint32_t entries) const {
    const std::uint32_t first = team.claim(&call.scratch.totals->admitted, entries);
    if (team.leads()) call.scratch.tallies[table].first_admitted = first;
    return call.scratch.admitted + first;
  }
};

/// Takes the keys out of the ring of pending ones and out of the spill, and writes the number of steps that each had
/// occurred in.
template <class Team>
TBE_HOST_DEVICE void take_pending(const Team& team, const KeyIndex& ring, const DistinctKeys& keys) {
  KeySpill* spill = keys.call.spill;
  std::uint32_t* places = keys.call.scratch.rows + keys.start;
  std::uint32_t* steps = keys.call.scratch.steps + keys.start;
  for (int spilled = 0; spilled < 2; ++spilled) {
    const KeyIndex pending =
        spilled == 0 ? ring : (spill == nullptr ? KeyIndex() : spill->index_of(keys.table, keys.call.is_step()));
    if (pending.capacity == 0) return;
    team.each(
        keys.count, [&](std::uint32_t i) { return pending.buckets + pending.probe(keys.key(i)).bucket; },
        [&](std::uint32_t i) { places[i] = pending.find(keys.key(i)); });
    const auto take = [&](std::uint32_t i) {
      const bool known = places[i] != KeyIndex::none;
      if (known || spilled == 0) steps[i] = known ? pending.records[places[i]].steps() : 0;
      if (known) pending.remove(places[i]);
      return std::uint32_t{known};
    };
    const std::uint32_t taken = team.sum(keys.count, take);
    if (spilled != 0 && team.leads()) spill->parts[keys.table].counts -= taken;
  }
}

/// Gives rows to the keys that a table lacks: free ones first, and then those of the keys with the lowest scores.
template <class Score>
struct Admit {
  Score score;

  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const KeyCall& call = keys.call;
    OpenIndex open(team, call, keys.table);
    if (call.is_step()) sweep_expired(team, open, keys.count);
    if (keys.count != 0) {
      const bool waits = open.keys.pending.capacity != 0;
      const std::uint32_t* steps = call.scratch.steps + keys.start;
      std::uint32_t* ready = call.scratch.ready + keys.start;
      if (waits) take_pending(team, open.keys.pending, keys);
      const std::uint32_t wanting = team.select(
          keys.count,
          [&](std::uint32_t i) { return !waits || !call.is_step() || steps[i] + 1 >= open.keys.settings.admit_after; },
          [&](std::uint32_t i, std::uint32_t rank) { ready[rank] = i; });
      const std::uint32_t granted = find_rows(team, open, {call.scratch.rows + keys.start, wanting});
      place(team, open, keys, granted);
      open.state.counts.admitted += granted;
      open.state.counts.refused += wanting - granted;
    }
    if (open.keys.pending.capacity != 0 && call.is_step()) keep_pending(team, open, keys);
    open.close(team);
  }

 private:
  /// Returns how many of `rows` it could fill.
  template <class Team>
  TBE_HOST_DEVICE std::uint32_t find_rows(const Team& team, OpenIndex& open, Span<std::uint32_t> rows) const {
    KeyState& state = open.state;
    const auto wanted = static_cast<std::uint32_t>(rows.size());
    const std::uint32_t reused = min(wanted, state.free_count);
    const std::uint32_t free = reused + min(wanted - reused, open.keys.index.capacity - state.used_rows);
    team.each(free, [&](std::uint32_t i) {
      rows[i] = i < reused ? open.keys.free_rows[state.free_count - 1 - i] : state.used_rows + (i - reused);
    });
    state.free_count -= reused;
    state.used_rows += free - reused;
    const std::uint32_t evicted = choose_victims(team, open, score, {rows.data() + free, wanted - free});
    state.counts.evicted += evicted;
    return free + evicted;
  }

  template <class Team>
  TBE_HOST_DEVICE static void place(const Team& team, const OpenIndex& open, const DistinctKeys& keys,
                                    std::uint32_t count) {
    const KeyScratch& scratch = keys.call.scratch;
    const KeyIndex& index = open.keys.index;
    const std::uint32_t* ready = scratch.ready + keys.start;
    const std::uint32_t* rows = scratch.rows + keys.start;
    Admitted* admitted = keys.claim_admitted(team, count);
    team.each(
        count, [&](std::uint32_t i) { return index.buckets + index.probe(index.key_of(rows[i])).bucket; },
        [&](std::uint32_t i) {
          admitted[i] = {keys.table, rows[i], keys.key(ready[i]), index.key_of(rows[i])};
          if (admitted[i].evicted == no_row) return;
          index.remove(rows[i]);
          open.keys.pins[rows[i]] = 0;
        });
    team.each(
        count, [&](std::uint32_t i) { return index.buckets + index.probe(admitted[i].key).bucket; },
        [&](std::uint32_t i) {
          const std::uint32_t before = open.keys.pending.capacity != 0 ? scratch.steps[keys.start + ready[i]] : 0;
          index.insert(rows[i], KeyRecord::of(admitted[i].key, open.state.clock, one_more(before)));
          keys.call.set_row(keys.position(ready[i]), rows[i]);
          open.mark_changed(rows[i]);
        });
  }

  /// Puts the keys that still have no row at the head of the ring, over its oldest entries, and the rest in the spill.
  template <class Team>
  TBE_HOST_DEVICE static void keep_pending(const Team& team, OpenIndex& open, const DistinctKeys& keys) {
    const KeyIndex& ring = open.keys.pending;
    std::uint32_t* waiting = keys.call.scratch.ready + keys.start;
    const std::uint32_t all = team.select(
        keys.count, [&](std::uint32_t i) { return keys.call.row_at(keys.position(i)) == no_row; },
        [&](std::uint32_t i, std::uint32_t rank) { waiting[rank] = i; });
    const std::uint32_t count = min(ring.capacity, all);
    const auto place_of = [&](std::uint64_t rank) {
      const std::uint64_t place = open.state.pending_cursor + rank;
      return static_cast<std::uint32_t>(place < ring.capacity ? place : place - ring.capacity);
    };
    const auto is_in_use = [&](std::uint32_t i) { return std::uint32_t{!ring.records[place_of(i)].is_free()}; };
    open.state.counts.forgotten += team.sum(count, is_in_use);
    team.each(
        count, [&](std::uint32_t i) { return ring.buckets + ring.probe(ring.key_of(place_of(i))).bucket; },
        [&](std::uint32_t i) {
          if (is_in_use(i) != 0) ring.remove(place_of(i));
        });
    const KeyIndex spilled = renew_spill(team, open, keys, all - count);
    team.each(count + spilled.capacity, [&](std::uint32_t i) {
      const std::uint32_t before = keys.call.scratch.steps[keys.start + waiting[i]];
      (i < count ? ring : spilled)
          .insert(i < count ? place_of(i) : i - count, KeyRecord::of(keys.key(waiting[i]), 0, before + 1));
    });
    open.state.pending_cursor = place_of(count);
  }

  /// Replaces the table's part of the spill by an empty one for `count` keys, or for none if there is no spill.
  template <class Team>
  TBE_HOST_DEVICE static KeyIndex renew_spill(const Team& team, OpenIndex& open, const DistinctKeys& keys,
                                              std::uint32_t count) {
    KeySpill* spill = keys.call.spill;
    open.state.counts.forgotten += spill == nullptr ? count : spill->parts[keys.table].counts;
    if (spill == nullptr) return {};
    KeyIndex part;
    if (count != 0) {
      const KeyIndex& side = spill->halves[spill->step % 2];
      part.capacity = count;
      part.records = side.records + keys.start;
      part.bucket_count = count / KeyIndex::rows_per_bucket + 1;
      part.buckets = side.buckets + team.claim(&keys.call.scratch.totals->spilled_buckets, part.bucket_count);
    }
    team.each(part.bucket_count, [&](std::uint32_t i) { part.buckets[i] = {}; });
    if (team.leads()) spill->parts[keys.table] = {part, count, spill->step};
    return part;
  }
};

template <class Score>
using AdmitKeysCall = KeyJobCall<Admit<Score>>;

/// Frees the rows of the keys, and forgets those that are pending.
struct Erase {
  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    OpenIndex open(team, keys.call, keys.table);
    if (open.keys.pending.capacity != 0) take_pending(team, open.keys.pending, keys);
    const auto row_of = [&](std::uint32_t i) { return keys.call.row_at(keys.position(i)); };
    open.released(team.select(
        keys.count, [&](std::uint32_t i) { return row_of(i) != no_row; },
        [&](std::uint32_t i, std::uint32_t rank) { open.release(static_cast<std::uint32_t>(row_of(i)), rank); }));
    open.close(team);
  }
};

/// Numbers the keys from 0, whether or not the table holds them, so that kernels can sum them as if they were rows.
/// The numbers end at the rows that the call's description gives the table. Keys that it holds come first, so that they
/// are never the ones left out. A name has the row that its key holds, and in `steps` room for its marks.
struct Number {
  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const std::uint32_t numbered = min(keys.count, keys.call.source.tables().tables[keys.table].resolver.ids.rows);
    std::uint32_t* order = keys.call.scratch.ready + keys.start;
    std::uint32_t placed = 0;
    for (int held = 1; held >= 0; --held) {
      placed += team.select(
          keys.count,
          [&](std::uint32_t i) { return (numbered == keys.count || keys.call.row_at(keys.position(i)) >= 0) == held; },
          [&](std::uint32_t i, std::uint32_t rank) { order[placed + rank] = i; });
    }
    Admitted* names = keys.claim_admitted(team, numbered);
    team.each(numbered, [&](std::uint32_t number) {
      const auto row = static_cast<std::uint32_t>(keys.call.row_at(keys.position(order[number])));
      names[number] = {keys.table, row, keys.key(order[number]), no_row};
      keys.call.scratch.steps[names + number - keys.call.scratch.admitted] = 0;
      keys.call.set_row(keys.position(order[number]), number);
    });
    // NameEntries counts them as refused, so that a call which fails before that has changed nothing.
    if (team.leads()) keys.call.scratch.tallies[keys.table].unnumbered = keys.count - numbered;
  }
};

/// Replaces each key by the first position that has it, or by `key_past_capacity`. It reads no index.
struct Identify {
  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const std::uint32_t capacity = keys.call.indexes[keys.table].index.capacity;
    team.each(keys.count, [&](std::uint32_t i) {
      keys.call.set_row(keys.position(i), i < capacity ? std::int64_t{keys.position(i)} : key_past_capacity);
    });
  }
};

TBE_DETAIL_NAMESPACE_END
