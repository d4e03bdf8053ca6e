// Which rows a table gives up, once for every device. No work here grows with the table's capacity.
#pragma once

#include "calls.hpp"
#include "team.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// The score that each table's own Eviction gives.
struct ScoreByEviction {};

/// The host may be reading it.
TBE_HOST_DEVICE void publish(std::int64_t& count, std::int64_t value) {
#ifdef __CUDA_ARCH__
  *static_cast<volatile std::int64_t*>(&count) = value;
#else
  __atomic_store_n(&count, value, __ATOMIC_RELAXED);
#endif
}

/// One table's index while a team works on it. Each thread has a copy of the state, and changes it alike.
struct OpenIndex {
  const KeyTable keys;
  const TableInfo& info;
  int table;
  KeyState state = *keys.state;
  bool ticks;

  template <class Team>
  TBE_HOST_DEVICE OpenIndex(const Team& team, const KeyCall& call, int number)
      : keys(call.indexes[number]), info(call.source.tables().tables[number]), table(number), ticks(call.ticks()) {
    if (ticks) ++state.clock;
    team.sync();
  }

  template <class Team>
  TBE_HOST_DEVICE void close(const Team& team) {
    state.counts.held = state.used_rows - state.free_count;
    if (!team.leads()) return;
    *keys.state = state;
    if (keys.report == nullptr) return;
    publish(keys.report->held, state.counts.held);
    publish(keys.report->admitted, state.counts.admitted);
    publish(keys.report->evicted, state.counts.evicted);
    publish(keys.report->refused, state.counts.refused);
    publish(keys.report->forgotten, state.counts.forgotten);
  }

  TBE_HOST_DEVICE std::uint32_t age_of(const KeyRecord& record) const { return state.clock - record.seen(); }

  TBE_HOST_DEVICE bool may_evict(std::uint32_t row, const KeyRecord& record) const {
    // No branches, which a sample of rows would make a processor guess at.
    return (int{!record.is_free()} & int{keys.pins[row] == 0} & int{!ticks || age_of(record) != 0}) != 0;
  }

  TBE_HOST_DEVICE bool has_expired(const KeyRecord& record) const {
    return keys.settings.evict_after != 0 && age_of(record) >= keys.settings.evict_after;
  }

  TBE_HOST_DEVICE void mark_changed(std::uint32_t row) const {
    if (!keys.settings.holds_rows) info.mark_changed(row);
  }

  /// Frees a row, as the `rank`th of several. Call `released` after them all.
  TBE_HOST_DEVICE void release(std::uint32_t row, std::uint32_t rank) const {
    keys.index.remove(row);
    keys.index.records[row] = KeyRecord::of(no_row, state.free_count + rank, 0);
    keys.free_rows[state.free_count + rank] = row;
    mark_changed(row);
  }
  TBE_HOST_DEVICE void released(std::uint32_t count) {
    state.free_count += count;
    state.counts.evicted += count;
  }
};

/// How ready a row is for eviction: 0 if it must stay, and the highest goes first.
template <class Score>
TBE_HOST_DEVICE std::uint32_t staleness(const OpenIndex& open, std::uint32_t row, [[maybe_unused]] const Score& score) {
  const KeyRecord record = open.keys.index.records[row];
  const std::uint32_t age = open.age_of(record);
  const bool evictable = open.may_evict(row, record);
  std::uint32_t rank = age + 1;
  if constexpr (!std::is_same_v<Score, ScoreByEviction>) {
    if (!evictable) return 0;
    const std::uint32_t bits =
        to_bits(static_cast<float>(score(KeyUse{open.table, record.key(), age, record.steps()})));
    rank = (bits >> 31) != 0 ? bits : bits ^ 0x7fffffffU;
  } else if (open.keys.settings.eviction == Eviction::lfu) {
    rank = (0xffffU - min(record.steps(), 0xffffU)) << 16 | min(age, 0xffffU);
  }
  if (open.has_expired(record)) rank = ~0U;
  return max(rank, 1U) & (0U - std::uint32_t{evictable});
}

/// Puts the `wanted` highest of the part's first `count` scores in `take(sample, rank)`. The earliest wins a tie.
template <class Part, class Take>
TBE_HOST_DEVICE void take_highest(const Part& part, std::uint32_t count, std::uint32_t wanted, Take take) {
  const std::uint32_t* scores = part.scores;
  const std::uint32_t threshold = part.nth_highest(count, wanted);
  const auto is_above = [&](std::uint32_t i) { return scores[i] > threshold; };
  const auto is_level = [&](std::uint32_t i) { return scores[i] == threshold; };
  const std::uint32_t above = part.select(count, is_above, take);
  part.select(count, is_level, [&](std::uint32_t i, std::uint32_t rank) {
    if (above + rank < wanted) take(i, above + rank);
  });
}

/// How far the search for rows to evict has come.
///
/// Each round scores the next few groups of rows in a fixed order, and takes the stalest. If the order comes round
/// before there are enough, a second lap takes whatever the first passed over.
struct VictimRounds {
  static constexpr std::uint32_t most_groups = most_samples / KeyTable::group_rows;

  struct Round {
    std::uint32_t groups;
    std::uint32_t share;  // It takes no more victims.
  };

  std::uint32_t table_groups;
  std::uint32_t needed;
  std::uint32_t found = 0;
  std::uint32_t scored = 0;  // Groups.
  bool passed_over = false;

  TBE_HOST_DEVICE bool in_first_lap() const { return scored < table_groups; }
  TBE_HOST_DEVICE std::uint32_t left() const {
    return (!in_first_lap() && passed_over ? 2 : 1) * table_groups - scored;
  }
  TBE_HOST_DEVICE bool is_over() const { return found == needed || left() == 0; }

  TBE_HOST_DEVICE Round next() const {
    constexpr std::uint64_t groups_per_victim = 2;
    constexpr std::uint64_t least_groups = 64;
    const std::uint64_t missing = needed - found;
    const auto span = min<std::uint64_t>(left(), max(missing * groups_per_victim, least_groups));
    const auto groups = min<std::uint64_t>(span, most_groups);
    return {static_cast<std::uint32_t>(groups),
            static_cast<std::uint32_t>(in_first_lap() ? divide_up(missing * groups, span) : missing)};
  }

  /// `offered` of the round's rows may go.
  TBE_HOST_DEVICE void pass(Round round, std::uint32_t offered) {
    found += min(offered, round.share);
    scored += round.groups;
    passed_over |= round.share < offered;
  }

  /// Passes the rounds before `end` by what each offers, for as long as they start where whole rounds would put them.
  /// Returns whether round `end` does too.
  TBE_HOST_DEVICE bool skip_to(std::uint32_t end, const std::uint32_t* offered) {
    const auto is_in_step = [&] { return !is_over() && in_first_lap() && scored % most_groups == 0; };
    while (is_in_step() && scored / most_groups < end) pass(next(), offered[scored / most_groups]);
    return is_in_step();
  }
};

/// Picks rows to evict, and pins them. They are fewer than `victims` has room for only if no other row may go.
template <class Score>
struct VictimSearch {
  static constexpr std::uint32_t size = KeyTable::group_rows;

  const OpenIndex& open;
  const Score& score;
  Span<std::uint32_t> victims;
  std::uint32_t* offered;  // By each round that is run ahead.
  std::uint32_t rounds_ahead = 0;

  /// The groups that follow those which have been scored.
  struct Walk {
    std::uint64_t start;
    std::uint64_t stride;
    std::uint64_t groups;

    TBE_HOST_DEVICE std::uint32_t group(std::uint32_t i) const {
      return static_cast<std::uint32_t>((start + i * stride) % groups);
    }
  };
  TBE_HOST_DEVICE Walk walk_after(std::uint64_t scored) const {
    return {open.state.sample_cursor + scored * open.keys.group_stride, open.keys.group_stride, open.keys.groups};
  }

  /// Runs the first rounds side by side. Their rows follow from the cursor, and their shares from what the earlier ones
  /// offer, so that is counted first.
  template <class Team>
  TBE_HOST_DEVICE void run_ahead(const Team& team) {
    constexpr std::uint32_t whole = VictimRounds::most_groups;
    if (victims.empty() || team.parts == 1) return;
    VictimRounds rounds = start();
    rounds_ahead = min(divide_up(rounds.table_groups, whole), rounds.needed / KeyScratch::keys_per_round + 1);
    team.each_by_part(rounds_ahead - 1, [&](const auto& part, std::uint32_t round) {
      const std::uint32_t count = score_groups(part, round * whole, whole);
      if (part.leads()) offered[round] = count;
    });
    team.each_by_part(rounds_ahead, [&](const auto& part, std::uint32_t round) {
      if (!part.from_leader(part.leads() && rounds.skip_to(round, offered))) return;
      VictimRounds own = part.from_leader(rounds);
      const std::uint32_t count = run_round(part, own);
      // It differs from the count above only if this round is short, and then no later one is run ahead.
      if (part.leads()) offered[round] = count;
    });
  }

  /// Runs the other rounds in turn.
  template <class Part>
  TBE_HOST_DEVICE VictimRounds finish(const Part& part) const {
    VictimRounds rounds = start();
    if constexpr (!std::is_same_v<Part, SoloTeam>) {
      if (part.leads()) rounds.skip_to(rounds_ahead, offered);
      rounds = part.from_leader(rounds);
    }
    while (!rounds.is_over()) run_round(part, rounds);
    return rounds;
  }

 private:
  TBE_HOST_DEVICE VictimRounds start() const { return {open.keys.groups, static_cast<std::uint32_t>(victims.size())}; }

  /// Scores the groups that follow the first `scored`, and returns how many of their rows may go.
  template <class Part>
  TBE_HOST_DEVICE std::uint32_t score_groups(const Part& part, std::uint32_t scored, std::uint32_t groups) const {
    // A copy, which the stores of the scores cannot alias.
    const OpenIndex table = open;
    const KeyIndex& index = table.keys.index;
    std::uint32_t* scores = part.scores;
    const Walk walk = walk_after(scored);
    const auto records_of = [&](std::uint32_t group) { return index.records + walk.group(group) * size; };
    part.each(groups, records_of, [&](std::uint32_t group) {
      const std::uint32_t first = walk.group(group) * size;
      for (std::uint32_t i = 0; i < size; ++i)
        scores[group * size + i] = first + i < index.capacity ? staleness(table, first + i, score) : 0;
    });
    // nvcc crashes if this lambda is written in the call.
    const auto may_go = [&](std::uint32_t i) { return std::uint32_t{scores[i] != 0}; };
    return part.sum(groups * size, may_go);
  }

  /// Returns how many rows the round offered.
  template <class Part>
  TBE_HOST_DEVICE std::uint32_t run_round(const Part& part, VictimRounds& rounds) const {
    const VictimRounds::Round round = rounds.next();
    const std::uint32_t count = score_groups(part, rounds.scored, round.groups);
    if (count != 0) {
      const Walk walk = walk_after(rounds.scored);
      std::uint32_t* next = victims.data() + rounds.found;
      take_highest(part, round.groups * size, min(count, round.share), [&](std::uint32_t sample, std::uint32_t rank) {
        const std::uint32_t row = walk.group(sample / size) * size + sample % size;
        next[rank] = row;
        open.keys.pins[row] = 1;
      });
    }
    rounds.pass(round, count);
    return count;
  }
};

/// Frees the rows of expired keys among the next few. It goes faster while more keys arrive, to keep up with them.
template <class Team>
TBE_HOST_DEVICE void sweep_expired(const Team& team, OpenIndex& open, std::uint32_t arrivals) {
  constexpr std::uint64_t least_rows = 4096;
  constexpr std::uint64_t rows_per_arrival = 8;
  const std::uint64_t used = open.state.used_rows;
  if (open.keys.settings.evict_after == 0 || used == 0) return;
  const auto count = static_cast<std::uint32_t>(min(used, least_rows + rows_per_arrival * arrivals));
  const auto row_at = [&](std::uint64_t i) {
    const std::uint64_t row = open.state.sweep_cursor + i;
    return static_cast<std::uint32_t>(row < used ? row : row - used);
  };
  const auto must_go = [&](std::uint32_t i) {
    const KeyRecord record = open.keys.index.records[row_at(i)];
    return open.has_expired(record) && open.may_evict(row_at(i), record);
  };
  const auto release = [&](std::uint32_t i, std::uint32_t rank) { open.release(row_at(i), rank); };
  open.released(team.select(count, must_go, release));
  open.state.sweep_cursor = row_at(count);
}

TBE_DETAIL_NAMESPACE_END
