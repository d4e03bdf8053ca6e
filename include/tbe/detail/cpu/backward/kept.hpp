// A kept gradient on the CPU: storing it, and handing its rows to a step, a norm or a sparse gradient.
//
// Its values are, for each table, what a reduction packs: a row for each source. A table that has no more runs than
// sources is *summed* instead: it has a row for each run, and each run is one entry. The `starts` of a list of entries
// are the numbers of their runs within their tables.
#pragma once

#include <numeric>

#include "sparse.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// One table of one part.
class KeptTable {
 public:
  KeptTable() = default;
  KeptTable(const Layout& layout, const KeptPart& part, int table) : dim_(layout.table(table).dim) {
    const auto plan = arrays_in<PlanArrays>(part.plan, layout, part.header.capacity);
    const auto arrays = arrays_in<KeptArrays>(part.values, layout, part.header.capacity);
    plan_ = plan.tables[table];
    values_ = arrays.values + arrays.first_element[table];
    if (plan_.runs == 0) return;
    const bool scaled = part.header.scaled && !plan_.is_summed;
    runs_ = Runs(plan, plan_, scaled, {values_, plan_.sources, dim_}, arrays.piece_sums).times(part.factor);
  }

  const TablePlan& plan() const { return plan_; }
  TBE_DETAIL_INLINE const Runs& runs() const { return *runs_; }

  /// The first run of `among` whose row is at least `row`.
  std::int64_t run_from(std::int64_t row, Range among) const {
    return first_where(among.begin, among.end, [&](std::int64_t run) { return runs_->row(run) >= row; });
  }
  std::int64_t row(std::int64_t run) const { return runs_->row(run); }

  /// Sources are read in no order, so each would otherwise be waited for once.
  void warm() const {
    if (plan_.runs == 0 || plan_.is_summed || runs_->has_large_gradient()) return;
    for (std::int64_t element = 0; element < std::int64_t{plan_.sources} * dim_; element += cache_line / 4)
      __builtin_prefetch(values_ + element, 0, 2);
  }

 private:
  TablePlan plan_{};
  std::optional<Runs> runs_;
  const float* values_ = nullptr;
  int dim_ = 0;
};

/// Sums the runs of the parts that some entries of a merge name, each into a row of its own.
struct SumNamedRuns {
  static constexpr int avx512_from = never;

  const KeptTable* parts;
  const std::uint64_t* names;
  Span<const std::uint32_t> order;
  float* to;
  float* scratch;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& width) const {
    for (std::int64_t entry = 0; entry < size_of(order); ++entry) {
      const std::uint64_t name = names[order[entry]];
      Row<RowWidth> total(width, scratch);
      if (const std::int64_t run = number_in(name); run != zero_run) {
        const Runs& runs = parts[row_in(name)].runs();
        sum_run(runs, run, {runs.begin(run), runs.end(run)}, total);
      } else {
        total.clear();
      }
      total.write(to + entry * width.dim());
    }
  }
};

/// Hands the rows of a kept sum to some sinks, in order for each table.
template <class Tuning>
struct KeptJob {
  const Layout& layout;
  const KeptSum& sum;
  const PlanArrays* merged;
  const Sinks& sinks;
  const Context<Tuning>& context;
  ReduceScratch scratch;

  using Tables = std::array<KeptTable, KeptSum::most_parts>;
  using Shares = std::array<Range, KeptSum::most_parts>;

  std::int64_t bytes(int table) const {
    std::int64_t total = 0;
    for (const KeptPart& part : sum.parts)
      total += work_bytes(KeptTable(layout, part, table).plan(), layout.table(table).dim);
    return total;
  }
  std::int64_t most_parts(int table) const { return bytes(table) / (4 * layout.table(table).dim + cache_line); }

  bool run(const TablePart& part, int /*phase*/, Worker& worker) const {
    if (!sinks.wants(part.table)) return false;
    Tables tables;
    std::size_t count = 0;
    for (const KeptPart& own : sum.parts) {
      tables[count] = KeptTable(layout, own, part.table);
      tables[count].warm();
      if (tables[count].plan().runs != 0 || merged != nullptr) ++count;
    }
    float* rows = scratch.rows + worker.index * scratch.worker_floats;
    if (merged != nullptr) follow_merge(part, tables.data(), rows);
    if (count == 0 || merged != nullptr) return false;
    const auto has_fewer_runs = [](const KeptTable& a, const KeptTable& b) { return a.plan().runs < b.plan().runs; };
    const KeptTable& largest = *std::max_element(tables.data(), tables.data() + count, has_fewer_runs);
    const Range share = largest.runs().balanced_share(part);
    if (count == 1 && (sum.factor == 1 || largest.runs().factor() == 1)) {
      const Runs runs = largest.runs().times(largest.runs().factor() * sum.factor);
      if (share.size() > 0) sinks.take({part.table, largest.plan(), runs, share, rows});
      return false;
    }
    // The parts of a table are cut at the rows at which the largest is.
    Shares left;
    for (std::size_t own = 0; own < count; ++own) {
      const Range all{0, tables[own].plan().runs};
      const auto cut = [&](std::int64_t run) {
        return run == largest.plan().runs ? all.end : tables[own].run_from(largest.row(run), all);
      };
      left[own] = {part.index == 0 ? 0 : cut(share.begin), part.index == part.count - 1 ? all.end : cut(share.end)};
    }
    while (const std::optional<Runs> tile = next_tile({tables.data(), count}, left, rows))
      sinks.take({part.table, largest.plan(), *tile, {0, tile->count()}, rows});
    return false;
  }

 private:
  /// Each tile has some runs of the merge, and a sum for each of their entries.
  void follow_merge(const TablePart& part, const KeptTable* tables, float* rows) const {
    const TablePlan& own = merged->tables[part.table];
    if (own.runs == 0) return;
    const int dim = layout.table(part.table).dim;
    const Runs all(*merged, own, false, {nullptr, 0, dim}, rows);
    const RunTile tile(rows + scratch.row_floats);
    std::iota(tile.order, tile.order + RunTile::runs_of_width(dim), 0U);
    for (Range left = all.balanced_share(part); left.size() > 0;) {
      const std::int64_t first = all.begin(left.begin);
      TablePlan renumbered = own;
      renumbered.first_run += static_cast<std::int32_t>(left.begin);
      std::int64_t count = 0;
      for (; left.size() > 0 && all.end(left.begin) - first <= RunTile::runs_of_width(dim); ++left.begin)
        tile.runs[count++] = pack(all.row(left.begin), all.end(left.begin) - first);
      const Span order(merged->order + own.first_entry + first, all.begin(left.begin) - first);
      context.run(SumNamedRuns{tables, merged->kept_runs() + own.first_entry, order, tile.sums, rows}, dim);
      sinks.take({part.table, renumbered, Runs(tile, count, {tile.sums, size_of(order), dim}), {0, count}, rows});
    }
  }

  /// Sums the next rows of each part into a tile, and returns it as runs with an entry for each part that has the row.
  std::optional<Runs> next_tile(Span<const KeptTable> tables, Shares& left, float* rows) const {
    const RunTile tile(rows + scratch.row_floats);
    const int dim = tables[0].runs().dim();
    const std::int64_t most = RunTile::runs_of_width(dim) / size_of(tables);
    std::int64_t bound = limits::rows + 1;
    for (std::size_t own = 0; own < tables.size(); ++own)
      if (left[own].size() > most) bound = min(bound, tables[own].row(left[own].begin + most));

    std::uint64_t lists[3][RunTile::most_runs + 1];
    std::uint64_t* sorted = lists[0];
    std::uint64_t* spare = lists[1];
    std::int64_t entries = 0;
    for (std::size_t own = 0; own < tables.size(); ++own) {
      const Range near{left[own].begin, min(left[own].end, left[own].begin + most)};
      const Range taken{near.begin, tables[own].run_from(bound, near)};
      left[own].begin = taken.end;
      if (taken.size() == 0) continue;
      const Runs& runs = tables[own].runs();
      store_sums({0, {}, runs, taken, rows}, {tile.sums + entries * dim, dim, taken.begin}, context);
      std::uint64_t* keys = entries == 0 ? sorted : lists[2];
      for (std::int64_t run = taken.begin; run < taken.end; ++run)
        keys[run - taken.begin] = pack(runs.row(run), entries + run - taken.begin);
      if (entries != 0) merge_keys({sorted, entries}, {keys, taken.size()}, spare), std::swap(sorted, spare);
      entries += taken.size();
    }
    if (entries == 0) return {};
    const std::int64_t count = list_runs(sorted, {0, entries}, tile.runs, tile.order);
    return Runs(tile, count, {tile.sums, entries, dim}).times(sum.factor);
  }

  /// Without a branch on the keys. Both lists have room for one more.
  static void merge_keys(Span<std::uint64_t> first, Span<std::uint64_t> second, std::uint64_t* sorted) {
    *first.end() = *second.end() = ~std::uint64_t{0};
    const std::uint64_t* left = first.data();
    const std::uint64_t* right = second.data();
    for (std::uint64_t& key : Span(sorted, first.size() + second.size())) {
      const bool is_left = *left < *right;
      key = min(*left, *right);
      left += is_left;
      right += !is_left;
    }
  }
};

template <class Tuning>
void feed_kept(const KeptFeed& feed, const Sinks& sinks) {
  const Layout& layout = feed.layout;
  Context<Tuning> context{feed.team, feed.isa};
  const auto scratch = arrays_in<ReduceScratch>(feed.scratch, layout, tile_capacity(layout), context.team.size);
  context.team.size = scratch.workers;
  const KeptJob<Tuning> job{layout, feed.sum, feed.merged, sinks, context, scratch};
  run_phases(job, layout.table_count(), context.team, scratch.first_part);
}

/// Hands a function the runs of the tables that are not frozen or, without a record, of all tables.
template <class Take>
class EachTable final : public Sinks {
 public:
  EachTable(const StepRecord* record, const Take& function) : record_(record), take_(function) {}

  bool wants(int table) const override { return record_ == nullptr || !is_frozen(*record_, table); }
  void take(const ReadyRuns& ready) const override { take_(ready); }

 private:
  const StepRecord* record_;
  Take take_;
};

/// Without a record it counts frozen tables too.
template <class Tuning>
double kept_squares(const KeptFeed& feed, const StepRecord* record) {
  const Span<const std::int64_t> all_starts = feed.sum.whole().entries.starts;
  const Context<Tuning> context{{}, feed.isa};
  ExactSum total;
  const auto square = [&](const ReadyRuns& ready) {
    constexpr int tile_floats = 4096;  // They stay in the L1 cache.
    alignas(cache_line) float tile[tile_floats];
    const int dim = ready.runs.dim();
    float* sums = dim <= tile_floats ? tile : ready.rows + scratch_floats(dim);
    ExactSum own;
    for (ReadyRuns some = ready; some.share.begin < ready.share.end; some.share.begin = some.share.end) {
      some.share.end = min<std::int64_t>(some.share.begin + max(tile_floats / dim, 1), ready.share.end);
      store_sums(some, {sums, dim, some.share.begin}, context);
      const std::int64_t* starts = all_starts.empty() ? nullptr : &all_starts[ready.plan.first_run + some.share.begin];
      const auto row_at = [=](std::int64_t row) {
        return Span<const float>(sums + row * dim, starts != nullptr && starts[row] == zero_run ? 0 : dim);
      };
      add_squares({0, some.share.size()}, row_at, own, context);
    }
    total.add(own);
  };
  feed_kept<Tuning>(feed, EachTable(record, square));
  return total.value();
}

template <class Tuning>
class KeepTables final : public Sinks {
 public:
  KeepTables(const PlanArrays& plan, const KeptArrays& arrays, Isa isa)
      : plan_(plan), arrays_(arrays), context_{{}, isa} {}

  float* keeps(int table) const override { return is_summed(plan_.tables[table]) ? nullptr : values_of(table); }
  float* piece_sums() const override { return arrays_.piece_sums; }
  void take(const ReadyRuns& ready) const override {
    store_sums(ready, {values_of(ready.table), ready.runs.dim(), 0}, context_);
  }

  static bool is_summed(const TablePlan& plan) { return plan.runs <= plan.sources; }

 private:
  float* values_of(int table) const { return arrays_.values + arrays_.first_element[table]; }

  PlanArrays plan_;
  KeptArrays arrays_;
  Context<Tuning> context_;
};

inline void copy_plan(const Layout& layout, Span<std::byte> from, const KeptPart& to) {
  const auto source = arrays_in<PlanArrays>(from, layout, to.header.capacity);
  const auto target = arrays_in<PlanArrays>(to.plan, layout, to.header.capacity);
  std::copy_n(source.features, layout.feature_count() + 1, target.features);
  for (int table = 0; table < layout.table_count(); ++table) {
    const TablePlan own = target.tables[table] = source.tables[table];
    std::copy_n(source.runs + own.first_entry, own.runs, target.runs + own.first_entry);
    std::copy_n(source.order + own.first_entry, own.entries, target.order + own.first_entry);
    if (to.header.scaled && !own.is_summed)
      std::copy_n(source.terms + own.first_entry, own.entries, target.terms + own.first_entry);
  }
}

/// No part with a list of entries is ever copied.
template <class Tuning>
Status run(const Layout& layout, const CopyKeptCall& call, const Context<Tuning>& /*context*/) {
  const Capacity& capacity = call.from->header.capacity;
  const auto source = arrays_in<KeptArrays>(call.from->values, layout, capacity);
  const auto target = arrays_in<KeptArrays>(call.to->values, layout, capacity);
  copy_plan(layout, call.from->plan, *call.to);
  std::copy_n(source.first_element, layout.table_count() + 1, target.first_element);
  std::copy_n(source.piece_sums, capacity.indices, target.piece_sums);
  std::copy_n(source.values, source.first_element[layout.table_count()], target.values);
  return {};
}

inline void list_entries(const Layout& layout, const PlanArrays& plan, const SparseGradient& entries) {
  std::int32_t entry = 0;
  for (int table = 0; table < layout.table_count(); ++table) {
    const TablePlan own = plan.tables[table];
    for (std::int32_t run = 0; run < own.runs; ++run, ++entry) {
      entries.tables[entry] = table;
      entries.rows[entry] = row_in(plan.runs[own.first_entry + run]);
      entries.starts[entry] = run;
    }
  }
  *entries.count = entry;
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const KeepCall<grad_t>& call, const Context<Tuning>& context) {
  static constexpr KeptFunctions functions{feed_kept<Tuning>, kept_squares<Tuning>};
  *call.functions = &functions;
  const KeptPart& part = *call.part;
  Reduction<grad_t> sum = call.reduction;
  if (sum.plan_storage.data() != part.plan.data()) copy_plan(layout, sum.plan_storage, part);
  sum.plan_storage = part.plan;
  const auto plan = arrays_in<PlanArrays>(part.plan, layout, sum.plan.capacity);
  const auto arrays = arrays_in<KeptArrays>(part.values, layout, sum.plan.capacity);
  if (part.entries.count != nullptr) list_entries(layout, plan, part.entries);
  arrays.first_element[0] = 0;
  for (int table = 0; table < layout.table_count(); ++table) {
    const TablePlan& own = plan.tables[table];
    const std::int64_t floats = std::int64_t{min(own.runs, own.sources)} * layout.table(table).dim;
    arrays.first_element[table + 1] = arrays.first_element[table] + round_up<std::int64_t>(floats, cache_line / 4);
  }
  TBE_DETAIL_TRY(reduce(layout, sum, KeepTables<Tuning>(plan, arrays, context.isa), context));
  for (TablePlan& own : Span(plan.tables, layout.table_count())) {
    if (!KeepTables<Tuning>::is_summed(own)) continue;
    own.is_summed = true;
    own.sources = own.entries = own.runs;
    std::uint64_t* runs = plan.runs + own.first_entry;
    make_single({runs, own.runs}, runs, plan.order + own.first_entry);
  }
  return {};
}

/// On one thread, which meets the tables in order.
template <class Tuning>
Status run(const Layout& layout, const WriteKeptCall& call, const Context<Tuning>& context) {
  const SparseGradient& result = call.result;
  *result.count = 0;
  std::int64_t floats = 0;
  const auto append = [&](const ReadyRuns& ready) {
    for (std::int64_t entry = 0; is_compact(result) && entry < ready.share.size(); ++entry)
      result.starts[*result.count + entry] = std::exchange(floats, floats + ready.runs.dim());
    store_entries(ready, result, *result.count, context);
    *result.count += static_cast<std::int32_t>(ready.share.size());
  };
  feed_kept<Tuning>({layout, *call.sum, call.scratch, {}, context.isa}, EachTable(nullptr, append));
  return {};
}

TBE_CPU_NAMESPACE_END
