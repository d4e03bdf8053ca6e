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

  /// The table's place in an array that has one entry for every `keys` of its keys, and one more.
  TBE_HOST_DEVICE std::uint32_t place_among(std::uint32_t keys) const {
    return start / keys + static_cast<std::uint32_t>(table);
  }

  /// Makes room for this many among the call's admitted keys, and returns where that starts.
  template <class Part>
  TBE_HOST_DEVICE std::uint32_t claim_admitted(const Part& part, std::uint32_t entries) const {
    const std::uint32_t first = part.claim(&call.scratch.totals->admitted, entries);
    if (part.leads()) call.scratch.tallies[table].first_admitted = first;
    return first;
  }
};

/// Takes the keys out of the pending ring and the spill, and writes the number of steps that each had occurred in.
template <class Team>
TBE_HOST_DEVICE void take_pending(const Team& team, const KeyIndex& ring, const DistinctKeys& keys) {
  KeySpill* spill = keys.call.spill;
  const KeyIndex spilled = spill == nullptr ? KeyIndex() : spill->index_of(keys.table, keys.call.is_step());
  std::uint32_t* steps = keys.call.scratch.steps + keys.start;
  const auto bucket = [&](std::uint32_t i) { return ring.buckets + ring.probe(keys.key(i)).bucket; };
  const std::uint32_t taken = team.sum(keys.count, bucket, [&](std::uint32_t i) {
    steps[i] = 0;
    ring.take(keys.key(i), steps[i]);
    return std::uint32_t{spilled.capacity != 0 && spilled.take(keys.key(i), steps[i])};
  });
  if (taken != 0 && team.leads()) spill->parts[keys.table].counts -= taken;
}

/// One thread's work for a table that gets no job. A frozen one loses its part of the spill, which counts at once.
TBE_HOST_DEVICE void pass_over(const KeyCall& call, int table) {
  const KeyTable& keys = call.indexes[table];
  if (!keys.has_index() || call.spill == nullptr || call.spill->parts[table].counts == 0) return;
  keys.state->counts.forgotten += call.spill->parts[table].counts;
  call.spill->parts[table].counts = 0;
  if (keys.report != nullptr) publish(keys.report->forgotten, keys.state->counts.forgotten);
}

/// Gives rows to the keys that a table lacks: free ones first, and then those of the keys with the lowest scores.
template <class Score>
struct Admit {
  Score score;

  static int steps(const KeyCall& call) {
    constexpr int to_place = 5;
    constexpr int to_sweep = 2;
    constexpr int to_keep_pending = 7;
    return to_place + (call.rules.waits ? 1 : 0) +
           (!call.is_step() ? 0 : (call.rules.expires ? to_sweep : 0) + (call.rules.waits ? to_keep_pending : 0));
  }

  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const KeyCall& call = keys.call;
    OpenIndex open(team, call, keys.table);
    const bool waits = open.keys.pending.capacity != 0;
    if (call.is_step()) sweep_expired(team, open, keys.count);
    if (keys.count != 0) {
      const std::uint32_t* steps = call.scratch.steps + keys.start;
      std::uint32_t* ready = waits && call.is_step() ? call.scratch.ready + keys.start : nullptr;
      if (waits) take_pending(team, open.keys.pending, keys);
      const auto is_ready = [&](std::uint32_t i) { return steps[i] + 1 >= open.keys.settings.admit_after; };
      const auto list = [&](std::uint32_t i, std::uint32_t rank) { ready[rank] = i; };
      const std::uint32_t wanting = ready == nullptr ? keys.count : team.select(keys.count, is_ready, list);
      Grant grant = find_rows(team, open, keys, wanting);
      grant.ready = ready;
      place(team, open, keys, grant);
      open.state.counts.admitted += grant.count;
      open.state.counts.refused += wanting - grant.count;
    }
    if (waits && call.is_step()) keep_pending(team, open, keys);
    open.close(team);
  }

 private:
  /// The rows that the first keys get: from the top of the stack of free ones, then unused ones, then the victims.
  struct Grant {
    const std::uint32_t* stack_end;
    std::uint32_t first_unused;
    const std::uint32_t* victims;
    std::uint32_t reused;
    std::uint32_t free;
    std::uint32_t count = 0;
    Admitted* admitted = nullptr;
    const std::uint32_t* ready = nullptr;  // The keys that want one. Null stands for all.

    TBE_HOST_DEVICE std::uint32_t key(std::uint32_t i) const { return ready == nullptr ? i : ready[i]; }
    TBE_HOST_DEVICE std::uint32_t row(std::uint32_t i) const {
      return i >= free ? victims[i - free] : i < reused ? *(stack_end - 1 - i) : first_unused + (i - reused);
    }
  };

  struct Evicted {
    std::uint32_t count;
    std::uint32_t cursor;
    std::uint32_t first_admitted;
  };

  template <class Team>
  TBE_HOST_DEVICE Grant find_rows(const Team& team, OpenIndex& open, const DistinctKeys& keys,
                                  std::uint32_t wanted) const {
    const KeyScratch& scratch = keys.call.scratch;
    KeyState& state = open.state;
    const std::uint32_t reused = min(wanted, state.free_count);
    const std::uint32_t free = reused + min(wanted - reused, open.keys.index.capacity - state.used_rows);
    Grant grant{open.keys.free_rows + state.free_count, state.used_rows, scratch.victims + keys.start, reused, free};
    state.free_count -= reused;
    state.used_rows += free - reused;

    VictimSearch<Score> search{open,
                               score,
                               {scratch.victims + keys.start, wanted - free},
                               scratch.offered + keys.place_among(KeyScratch::keys_per_round)};
    if constexpr (Team::has_parts) search.run_ahead(team);
    const Evicted evicted = team.alone([&](const auto& part) {
      const VictimRounds rounds = search.finish(part);
      return Evicted{rounds.found, rounds.scored == 0 ? state.sample_cursor : search.walk_after(rounds.scored).group(0),
                     keys.claim_admitted(part, free + rounds.found)};
    });
    state.sample_cursor = evicted.cursor;
    state.counts.evicted += evicted.count;
    grant.count = free + evicted.count;
    grant.admitted = scratch.admitted + evicted.first_admitted;
    return grant;
  }

  template <class Team>
  TBE_HOST_DEVICE static void place(const Team& team, const OpenIndex& open, const DistinctKeys& keys,
                                    const Grant& grant) {
    const KeyIndex& index = open.keys.index;
    const std::uint32_t* steps = open.keys.pending.capacity != 0 ? keys.call.scratch.steps + keys.start : nullptr;
    Admitted* admitted = grant.admitted;
    const auto from = [&](std::uint32_t i) { return index.buckets + index.probe(index.key_of(grant.row(i))).bucket; };
    team.each(grant.count, from, [&](std::uint32_t i) {
      const std::uint32_t row = grant.row(i);
      admitted[i] = {keys.table, row, keys.key(grant.key(i)), index.key_of(row)};
      if (admitted[i].evicted == no_row) return;
      index.remove(row);
      open.keys.pins[row] = 0;
    });
    const auto to = [&](std::uint32_t i) { return index.buckets + index.probe(admitted[i].key).bucket; };
    team.each(grant.count, to, [&](std::uint32_t i) {
      const std::uint32_t row = admitted[i].row;
      const std::uint32_t before = steps != nullptr ? steps[grant.key(i)] : 0;
      index.insert(row, KeyRecord::of(admitted[i].key, open.state.clock, one_more(before)));
      keys.call.set_row(keys.position(grant.key(i)), row);
      open.mark_changed(row);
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
    const auto bucket = [&](std::uint32_t i) { return ring.buckets + ring.probe(ring.key_of(place_of(i))).bucket; };
    open.state.counts.forgotten += team.sum(count, bucket, [&](std::uint32_t i) {
      const bool is_in_use = !ring.records[place_of(i)].is_free();
      if (is_in_use) ring.remove(place_of(i));
      return std::uint32_t{is_in_use};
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
      part.buckets = side.buckets + keys.place_among(KeyIndex::rows_per_bucket);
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
  static int steps(const KeyCall& call) { return call.rules.waits ? 3 : 2; }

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
  static int steps(const KeyCall& /*call*/) { return 2; }

  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const std::uint32_t numbered = min(keys.count, keys.call.source.tables().tables[keys.table].resolver.ids.rows);
    std::uint32_t* order = keys.call.scratch.ready + keys.start;
    const bool all_fit = numbered == keys.count;
    std::uint32_t placed = 0;
    for (int held = 1; held >= 0 && !all_fit; --held)
      placed += team.select(
          keys.count, [&](std::uint32_t i) { return (keys.call.row_at(keys.position(i)) >= 0) == (held == 1); },
          [&](std::uint32_t i, std::uint32_t rank) { order[placed + rank] = i; });
    const std::uint32_t first = team.alone([&](const auto& part) { return keys.claim_admitted(part, numbered); });
    team.each(numbered, [&](std::uint32_t number) {
      const std::uint32_t i = all_fit ? number : order[number];
      const auto row = static_cast<std::uint32_t>(keys.call.row_at(keys.position(i)));
      keys.call.scratch.admitted[first + number] = {keys.table, row, keys.key(i), no_row};
      keys.call.scratch.steps[first + number] = 0;
      keys.call.set_row(keys.position(i), number);
    });
    // NameEntries counts them as refused, so that a call which fails before that has changed nothing.
    if (team.leads()) keys.call.scratch.tallies[keys.table].unnumbered = keys.count - numbered;
  }
};

/// Replaces each key by the first position that has it, or by `key_past_capacity`. It reads no index.
struct Identify {
  static int steps(const KeyCall& /*call*/) { return 1; }

  template <class Team>
  TBE_HOST_DEVICE void operator()(const Team& team, const DistinctKeys& keys) const {
    const std::uint32_t capacity = keys.call.indexes[keys.table].index.capacity;
    team.each(keys.count, [&](std::uint32_t i) {
      keys.call.set_row(keys.position(i), i < capacity ? std::int64_t{keys.position(i)} : key_past_capacity);
    });
  }
};

TBE_DETAIL_NAMESPACE_END
