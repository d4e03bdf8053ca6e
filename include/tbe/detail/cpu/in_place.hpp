// Updating, gathering and quantizing whole rows.
#pragma once

#include "../index/cpu/find.hpp"
#include "../kernels/initial_values.hpp"
#include "../kernels/row_entries.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// How many rows ahead these kernels prefetch.
inline constexpr int entries_ahead = 24;

/// The lowest i below `count` for which `refuses(i)`, or `count`. A share stops at its first.
template <class Tuning, class Refuses>
std::int64_t first_refused(std::int64_t count, std::int64_t bytes, const Context<Tuning>& context, Refuses refuses) {
  std::int64_t first = count;
  in_shares(count, bytes, context, [&](Range share) TBE_DETAIL_INLINE_LAMBDA {
    while (share.size() > 0 && !refuses(share.begin)) ++share.begin;
    if (share.size() != 0) lower_to(first, share.begin);
  });
  return first;
}

inline Status locate_all(const NamedRows& given, const EntryArrays& out, bool with_encoded_sizes) {
  // Copies, which the stores below cannot be thought to change.
  const NamedRows rows = given;
  const EntryArrays arrays = out;
  std::int64_t* encoded_starts = arrays.starts + arrays.count;
  std::int64_t values = 0;
  std::int64_t encoded = rows.values.size;
  arrays.starts[0] = 0;
  for (std::int32_t entry = 0; entry < arrays.count; ++entry) {
    const Located found = locate(rows, entry);
    if (found.code != Code::ok) return Status(rows.fault(found.code, entry, found.limit));
    arrays.entries[entry] = found.entry;
    arrays.starts[entry + 1] = values += found.value_size;
    if (with_encoded_sizes) encoded_starts[entry + 1] = encoded += found.encoded_size;
  }
  return Status(size_fault(rows, arrays));
}

/// An update that one thread's order, or its rows' hashes, can settle needs no list of winners.
inline bool needs_winners(const UpdateHeader& header) { return !header.at_once || header.cached; }

inline void find_winners(const UpdateArrays& arrays) {
  std::fill_n(arrays.buckets, arrays.bucket_count, 0);
  for (std::int32_t entry = arrays.count - 1; entry >= 0; --entry) {
    __builtin_prefetch(arrays.buckets + arrays.first_bucket(max(entry - entries_ahead, 0)));
    const auto key = arrays.entries[entry].key();
    std::int64_t bucket = arrays.first_bucket(entry);
    while (arrays.buckets[bucket] != 0 && arrays.entries[arrays.buckets[bucket] - 1].key() != key)
      bucket = arrays.next_bucket(bucket);
    if (arrays.buckets[bucket] == 0) arrays.buckets[bucket] = entry + 1;
    arrays.winners[entry] = arrays.buckets[bucket] - 1;
  }
}

template <class Tuning>
Status run(const PrepareCall& call, const Context<Tuning>& context) {
  const bool stages = call.header.borrowed == nullptr;
  TBE_DETAIL_TRY(locate_all(call.rows, call.arrays, stages));
  const auto stage_entry = [&](std::int64_t entry) { return stage(call, static_cast<std::int32_t>(entry), OneLane{}); };
  if (stages || call.header.cached) {
    const std::int64_t refused = first_refused(call.arrays.count, call.rows.values.size * 4, context,
                                               [&](std::int64_t entry) { return stage_entry(entry).code != Code::ok; });
    if (refused != call.arrays.count) return Status(stage_entry(refused));
  }
  if (needs_winners(call.header)) find_winners(call.arrays);
  return {};
}

TBE_DETAIL_INLINE void prefetch_entry(const TableList& tables, RowEntry entry) {
  const TableInfo& table = tables.tables[entry.table];
  Prefetch<std::byte>::in(table, entry.row).prefetch_all(table.row_bytes);
}

/// Commits, in order, the live entries of `range` that `is_own` accepts.
template <class IsOwn>
void commit_entries(const CommitCall call, Range range, IsOwn is_own) {
  constexpr int block = 1024;
  const RowEntry* entries = call.arrays.entries;
  const std::int32_t* winners = needs_winners(call.header) ? call.arrays.winners : nullptr;
  std::int32_t own[block];
  for (std::int64_t first = range.begin; first < range.end; first += block) {
    int count = 0;
    for (auto entry = static_cast<std::int32_t>(first); entry < min(first + block, range.end); ++entry) {
      own[count] = entry;
      count += entries[entry].row != RowEntry::dropped && is_own(entries[entry]);
    }
    for (int i = -entries_ahead; i < count; ++i) {
      if (i + entries_ahead < count) prefetch_entry(call.tables, entries[own[i + entries_ahead]]);
      if (i >= 0) commit(call, own[i], winners == nullptr ? own[i] : winners[own[i]], OneLane{});
    }
  }
}

template <class Tuning>
Status run(const CommitCall& call, const Context<Tuning>& context) {
  const Team team = context.team.for_bytes(call.entries.size() * 2 * cache_line);
  // With duplicates left in, or cache slots that they share, all entries of a row must go to one thread.
  const bool by_row = team.size > 1 && (call.header.at_once || call.header.cached || call.header.keyed);
  team.run(team.size, [&](std::int64_t task, Worker& /*worker*/) {
    commit_entries(call, by_row ? call.entries : call.entries.share(task, team.size), [=](RowEntry entry) {
      return !by_row ||
             static_cast<std::int64_t>((mix64(entry.key()) >> 32) * static_cast<unsigned>(team.size) >> 32) == task;
    });
  });
  return {};
}

template <class Tuning>
Status run(const GatherCall& call, const Context<Tuning>& context) {
  const std::int64_t count = call.arrays.count;
  NamedRows rows = call.rows;
  if (call.has_keys) {
    // A gather has no encoded sizes, so the rows of its keys can take their place.
    std::int64_t* found = call.arrays.starts + count + 1;
    context.team.share_out({0, count}, count * 2 * cache_line, [&](Range own) { find_named(call.rows, own, found); });
    rows.identities = found;
  }
  TBE_DETAIL_TRY(locate_all(rows, call.arrays, false));
  in_shares(count, call.rows.values.size * 4, context, [&](Range share) TBE_DETAIL_INLINE_LAMBDA {
    for (std::int64_t entry = share.begin; entry < share.end; ++entry) {
      prefetch_entry(call.rows.tables, call.arrays.entries[min(entry + entries_ahead, count - 1)]);
      gather(call, static_cast<std::int32_t>(entry), OneLane{});
    }
  });
  return {};
}

template <class T, class Tuning>
Status run(const QuantizeCall<T>& call, const Context<Tuning>& context) {
  TBE_DETAIL_TRY(Status(call.range_fault()));
  const MatrixView<const T> values = call.values;
  const TableInfo table = call.info();
  for (const bool writes : {false, true}) {
    const std::int64_t refused =
        first_refused(values.rows, values.rows * values.cols * 4, context, [&](std::int64_t row) {
          return !encode_row(table.encoding(), values.row(row), writes ? table.row(call.first_row + row) : nullptr);
        });
    if (refused != values.rows) return Status(call.fault(refused));
  }
  return {};
}

template <class Tuning>
Status run(const DequantizeCall& call, const Context<Tuning>& context) {
  TBE_DETAIL_TRY(Status(call.range_fault()));
  const auto& values = call.values;
  in_shares(values.rows, values.rows * values.cols * 4, context, [&](Range share) TBE_DETAIL_INLINE_LAMBDA {
    for (std::int64_t row = share.begin; row < share.end; ++row)
      decode_row(call.info().encoding(), call.info().row(call.first_row + row), values.row(row));
  });
  return {};
}

template <class Tuning>
Status run(const MarkCall& call, const Context<Tuning>& /*context*/) {
  for (std::int64_t word = call.words().begin; word < call.words().end; ++word) call.mark_word(word);
  return {};
}

/// It is compiled for the instruction set, for the fused multiply-add of the normal distributions, and only once.
template <class emb_t, class Tuning>
struct DrawRow {
  const Context<Tuning>& context;

  TBE_DETAIL_OUT_OF_LINE void operator()(Span<emb_t> row, const Sampler& sampler, RowRandom bits) const {
    context.run_loops([&]() TBE_DETAIL_INLINE_LAMBDA { write_initial_values(row, sampler, bits); });
  }
};

template <class emb_t, class Tuning>
Status run(const Layout& /*layout*/, const InitializeCall<emb_t>& call, const Context<Tuning>& context) {
  const TableInfo& table = call.tables.tables[call.table];
  const TableRandom random(call.seed, 0, table);
  context.team.share_out({0, table.rows()}, table.rows() * table.dim * std::int64_t{sizeof(emb_t)}, [&](Range rows) {
    for (; rows.size() > 0; ++rows.begin) {
      const Span<emb_t> row(table.row<emb_t>(rows.begin), table.dim);
      DrawRow<emb_t, Tuning>{context}(row, call.sampler, random.row(rows.begin));
      if (table.resolver.ids.is_padding(rows.begin)) std::fill(row.begin(), row.end(), emb_t{});
    }
  });
  return {};
}

template <class emb_t, class Tuning>
Status run(const DrawCall<emb_t>& call, const Context<Tuning>& context) {
  in_shares(size_of(call.rows.ids), call.rows.values.size, context, [&](Range share) TBE_DETAIL_INLINE_LAMBDA {
    for (std::int64_t entry = share.begin; entry < share.end; ++entry) call.draw(entry, OneLane{});
  });
  return {};
}

TBE_CPU_NAMESPACE_END
