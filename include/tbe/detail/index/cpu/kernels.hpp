// The calls that change an index, on the CPU. Threads share the finds by position, the jobs by table, and new rows.
#pragma once

#include "../../cpu/in_place.hpp"
#include "../jobs.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Groups the listed positions by table, in `firsts`, and returns their number.
inline std::uint32_t group_listed(const KeyCall& call) {
  const KeyScratch& scratch = call.scratch;
  std::uint32_t total = 0;
  for (KeyTally& tally : Span(scratch.tallies, call.source.tables().table_count)) {
    tally.start = tally.last = total;
    total += tally.listed;
  }
  for (std::int64_t word = 0; total != 0 && word * 32 < call.source.size(); ++word) {
    for (std::uint32_t bits = scratch.listed[word]; bits != 0; bits &= bits - 1) {
      const auto position = static_cast<std::uint32_t>(word * 32 + __builtin_ctz(bits));
      scratch.firsts[scratch.tallies[scratch.tables[position]].last++] = position;
    }
  }
  return total;
}

/// Keeps the first position of each of a table's listed keys. `tables` then leads from each position to its first.
TBE_DETAIL_OUT_OF_LINE inline DistinctKeys distinct_keys(const KeyCall& call, int table) {
  const KeyScratch scratch = call.scratch;
  const IntegerSpan ids = call.source.ids;
  const KeyTally tally = scratch.tallies[table];
  const std::uint32_t size = 2 * tally.listed;
  std::uint32_t* cells = scratch.cells + 2 * std::int64_t{tally.start};
  std::fill_n(cells, size, 0U);
  DistinctKeys keys{call, table, tally.start, 0};
  for (const std::uint32_t position : Span(scratch.firsts + tally.start, tally.listed)) {
    const std::int64_t key = ids[position];
    std::uint32_t cell = KeyScratch::first_cell(table, key, size);
    while (cells[cell] != 0 && ids[cells[cell] - 1] != key) cell = cell + 1 == size ? 0 : cell + 1;
    if (cells[cell] == 0) {
      cells[cell] = position + 1;
      scratch.distinct[tally.start + keys.count++] = position;
    }
    scratch.tables[position] = static_cast<std::int32_t>(cells[cell] - 1);
  }
  return keys;
}

inline bool may_evict(const KeyCall& call) {
  for (int table = 0; table < call.source.tables().table_count; ++table) {
    const KeyTable& keys = call.indexes[table];
    if (keys.has_index() && (keys.settings.evict_after != 0 ||
                             keys.state->counts.held + call.scratch.tallies[table].listed > keys.index.capacity))
      return true;
  }
  return false;
}

TBE_DETAIL_OUT_OF_LINE TBE_DETAIL_FEWER_PASSES inline Status pin_rows(const PinRows pins) {
  for_each_run(pins.rows, {0, pins.rows.size()}, [&](int table, Range run) {
    if (table < 0 || !pins.indexes[table].has_index()) return;
    for (const KeyTable keys = pins.indexes[table]; run.size() > 0; ++run.begin) pins.pin(keys, run.begin);
  });
  return {};
}

template <class Job, class Tuning>
Status run(const KeyJobCall<Job>& whole, const Context<Tuning>& context) {
  const KeyCall& call = whole.keys;
  std::memset(call.scratch.totals, 0, call.scratch.bytes_before(call.scratch.results));
  const Status checked = check_source(call, context.team);
  if (call.reports_faults) TBE_DETAIL_TRY(checked);
  const bool stopped = !checked.ok() || call.is_skipped();
  find_keys(call, stopped ? nullptr : &call, context.team);
  call.scratch.totals->stopped = stopped ? 1 : 0;
  if (stopped) return {};
  call.begin_jobs();
  const std::int64_t listed = group_listed(call);
  const bool pins = !call.lists_all() && may_evict(call);
  if (pins) TBE_DETAIL_TRY(for_each_pinned(whole, 1, pin_rows));
  const Team awake = context.team.for_bytes(listed * 4 * cache_line);
  awake.run(call.source.tables().table_count, [&](std::int64_t table, Worker& /*worker*/) TBE_DETAIL_FEWER_PASSES {
    if (!call.works_on(static_cast<int>(table))) return pass_over(call, static_cast<int>(table));
    std::uint32_t scores[most_samples];
    whole.job(SoloTeam{scores}, distinct_keys(call, static_cast<int>(table)));
    const KeyTally& tally = call.scratch.tallies[table];
    for (const std::uint32_t position : Span(call.scratch.firsts + tally.start, tally.listed))
      call.set_row(position, call.row_at(call.scratch.tables[position]));
  });
  return pins ? for_each_pinned(whole, 0, pin_rows) : Status{};
}

template <class emb_t, class Tuning>
Status run(const Layout& layout, const NewRowsCall<emb_t>& call, const Context<Tuning>& context) {
  constexpr std::int64_t ahead = 4;
  const std::int64_t count = call.totals->admitted;
  if (count == 0) return {};
  context.team.share_out({0, count}, count * layout.max_dim() * 4, [&](Range share) {
    for (std::int64_t i = share.begin; i < share.end; ++i) {
      const Admitted& next = call.admitted[min(i + ahead, count - 1)];
      prefetch_entry(call.tables, {next.table, next.row});
      start_row<emb_t>(call.tables, call.admitted[i], OneLane{}, DrawRow<emb_t, Tuning>{context});
    }
  });
  return {};
}

template <class Body, class Tuning>
Status run(const ForEachCall<Body>& call, const Context<Tuning>& context) {
  context.team.share_out({0, call.count}, call.count * call.bytes, [&](Range share) TBE_DETAIL_FEWER_PASSES {
    for (const Body body = call.body; share.size() > 0; ++share.begin) body(share.begin);
  });
  return {};
}

TBE_CPU_NAMESPACE_END
