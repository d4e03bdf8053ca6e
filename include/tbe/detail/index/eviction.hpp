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
  KeyState state;
  bool ticks;

  template <class Team>
  TBE_HOST_DEVICE OpenIndex(const Team& team, const KeyCall& call, int number)
      : keys(call.indexes[number]),
        info(call.source.tables().tables[number]),
        table(number),
        state(*keys.state),
        ticks(call.ticks()) {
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

/// Puts the `wanted` highest of the team's first `count` scores in `take(sample, rank)`. The earliest wins a tie.
template <class Team, class Take>
TBE_HOST_DEVICE void take_highest(const Team& team, std::uint32_t count, std::uint32_t wanted, Take take) {
  const std::uint32_t* scores = team.scores;
  // The highest threshold that enough scores reach, a bit at a time.
  std::uint32_t threshold = 0;
  for (int bit = bit_width(team.greatest(count, [&](std::uint32_t i) { return scores[i]; })); bit-- > 0;) {
    const std::uint32_t tried = threshold | 1U << bit;
    if (team.sum(count, [&](std::uint32_t i) { return std::uint32_t{scores[i] >= tried}; }) >= wanted)
      threshold = tried;
  }
  const std::uint32_t above = team.select(
      count, [&](std::uint32_t i) { return scores[i] > threshold; }, take);
  team.select(
      count, [&](std::uint32_t i) { return scores[i] == threshold; },
      [&](std::uint32_t i, std::uint32_t rank) {
        if (above + rank < wanted) take(i, above + rank);
      });
}

/// Picks up to `needed` rows to evict, pins them, and returns how many. They are fewer only if no other row may go.
///
/// Each round scores the next few groups of rows in a fixed order, and takes the stalest. If the order comes round
/// before there are enough, a second lap takes whatever the first passed over.
template <class Team, class Score>
TBE_HOST_DEVICE std::uint32_t choose_victims(const Team& team, OpenIndex& open, const Score& score,
                                             Span<std::uint32_t> victims) {
  constexpr std::uint32_t size = KeyTable::group_rows;
  constexpr std::uint32_t groups_per_victim = 2;
  constexpr std::uint32_t least_groups = 64;
  const KeyTable& keys = open.keys;
  const auto needed = static_cast<std::uint32_t>(victims.size());
  std::uint32_t found = 0;
  bool passed_over = true;
  for (int lap = 0; lap < 2 && passed_over; ++lap) {
    passed_over = false;
    for (std::uint32_t left = keys.groups; left != 0 && found < needed;) {
      const std::uint64_t missing = needed - found;
      const auto span = static_cast<std::uint32_t>(
          min<std::uint64_t>(left, max<std::uint64_t>(missing * groups_per_victim, least_groups)));
      const std::uint32_t groups = min(span, most_samples / size);
      const std::uint64_t cursor = open.state.sample_cursor;
      const auto first_row = [&](std::uint32_t group) {
        return static_cast<std::uint32_t>((cursor + std::uint64_t{group} * keys.group_stride) % keys.groups) * size;
      };
      team.each(
          groups, [&](std::uint32_t group) { return keys.index.records + first_row(group); },
          [&](std::uint32_t group) {
            const std::uint32_t first = first_row(group);
            for (std::uint32_t i = 0; i < size; ++i)
              team.scores[group * size + i] = first + i < keys.index.capacity ? staleness(open, first + i, score) : 0;
          });
      // nvcc crashes if this lambda is written in the call.
      const auto may_go = [&](std::uint32_t i) { return std::uint32_t{team.scores[i] != 0}; };
      const std::uint32_t offered = team.sum(groups * size, may_go);
      const std::uint64_t share = lap == 0 ? divide_up<std::uint64_t>(missing * groups, span) : missing;
      const auto taken = static_cast<std::uint32_t>(min<std::uint64_t>(offered, share));
      if (taken != 0) {
        take_highest(team, groups * size, taken, [&](std::uint32_t sample, std::uint32_t rank) {
          const std::uint32_t row = first_row(sample / size) + sample % size;
          victims[found + rank] = row;
          keys.pins[row] = 1;
        });
      }
      found += taken;
      passed_over |= taken < offered;
      left -= groups;
      open.state.sample_cursor = first_row(groups) / size;
    }
  }
  return found;
}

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
  open.released(team.select(
      count,
      [&](std::uint32_t i) {
        const KeyRecord record = open.keys.index.records[row_at(i)];
        return open.has_expired(record) && open.may_evict(row_at(i), record);
      },
      [&](std::uint32_t i, std::uint32_t rank) { open.release(row_at(i), rank); }));
  open.state.sweep_cursor = row_at(count);
}

TBE_DETAIL_NAMESPACE_END
