// From one table's keys, in the order of the batch, to its runs.
#pragma once

#include "../../../core/table_memory.hpp"
#include "../../tables/descriptors.hpp"
#include "../team.hpp"
#include "radix_sort.hpp"
#include "workspace.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// The least that a part of a sort holds, which bounds the parts' counts to half a word for each entry.
inline constexpr std::int64_t entries_per_part = std::int64_t{2} * RadixSort::most_digits;

/// Turns some sorted keys into runs, and returns their number. Every entry rewrites its run, which costs less than a
/// branch.
TBE_DETAIL_OUT_OF_LINE inline std::int64_t list_runs(const std::uint64_t* sorted, Range entries, std::uint64_t* runs,
                                                     std::uint32_t* order) {
  std::int64_t run = -1;
  std::int64_t previous = -1;
  for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
    const std::uint64_t key = sorted[entry];
    run += row_in(key) != previous;
    previous = row_in(key);
    runs[run] = pack(previous, entry + 1);
    order[entry] = number_in(key);
  }
  return run + 1;
}

/// Sorts one table's keys, each a row and what `order` is to hold, and turns them into runs.
class TableSort {
 public:
  /// A position that names no row has `rows` as its row, so that it sorts last and is left out.
  TableSort(const PlanArrays& plan, const PlanScratch& scratch, const TablePart& part, Worker& worker,
            std::int64_t rows)
      : table_(plan.tables[part.table]),
        part_(part),
        rows_(rows),
        sort_(table_.entries, rows),
        runs_(plan.runs + table_.first_entry),
        order_(plan.order + table_.first_entry),
        sorted_(scratch.keys + (part.alone() ? worker.borrow({table_.first_entry, table_.first_entry + table_.entries})
                                             : table_.first_entry)),
        counts_(scratch.counts + table_.first_entry / 2, part.count * RadixSort::most_digits) {}

  /// Passes go back and forth between the scratch and the space of the runs, and end in the scratch.
  std::uint64_t* keys_before(int pass) const { return (sort_.passes() - pass) % 2 == 0 ? sorted_ : runs_; }

  void run_alone() const {
    const Range all{0, table_.entries};
    if (sort_.passes() == 0) {
      RadixSort::insertion_sort({sorted_, all.size()});
    } else {
      sort_.sort_alone({keys_before(0), all.size()}, keys_before(1));
    }
    table_.runs = write_runs({0, entries_with_rows()}, 0);
  }

  /// Each pass, and the listing of runs after them, is two phases: every part counts, then every part writes.
  TBE_DETAIL_FEWER_PASSES bool run_phase(int phase) const {
    const int pass = phase / 2;
    const bool counting = phase % 2 == 0;
    std::uint32_t* own_counts = &counts_[part_.index * RadixSort::most_digits];
    if (pass < sort_.passes()) {
      const Range share = part_.of({0, table_.entries});
      const Span<const std::uint64_t> keys(keys_before(pass) + share.begin, share.size());
      if (counting) {
        sort_.count(pass, keys, own_counts, keys_before(pass + 1) + share.begin);
      } else {
        std::uint32_t starts[RadixSort::most_digits];
        sort_.find_starts(counts_, static_cast<std::size_t>(part_.index), starts);
        sort_.scatter(pass, keys, starts, keys_before(pass + 1));
      }
      return true;
    }
    if (pass > sort_.passes()) return false;

    const Range even = part_.of({0, entries_with_rows()});
    const Range share{run_boundary_from(even.begin), run_boundary_from(even.end)};
    if (counting) {
      *own_counts = count_runs(share);
      return true;
    }
    std::uint32_t earlier = 0;
    for (int other = 0; other < part_.index; ++other) earlier += counts_[other * RadixSort::most_digits];
    const std::int32_t runs = write_runs(share, earlier);
    if (part_.index == part_.count - 1) table_.runs = runs;
    return false;
  }

 private:
  TBE_DETAIL_OUT_OF_LINE std::int64_t first_with_row_from(std::int64_t row) const {
    return first_where<std::int64_t>(0, table_.entries, [&](std::int64_t at) { return row_in(sorted_[at]) >= row; });
  }

  std::int64_t entries_with_rows() const { return first_with_row_from(rows_); }

  std::int64_t run_boundary_from(std::int64_t entry) const {
    return entry == 0 ? 0 : first_with_row_from(row_in(sorted_[entry - 1]) + 1);
  }

  std::uint32_t count_runs(Range entries) const {
    std::uint32_t runs = entries.size() > 0 ? 1 : 0;
    for (std::int64_t entry = entries.begin + 1; entry < entries.end; ++entry)
      runs += row_in(sorted_[entry]) != row_in(sorted_[entry - 1]);
    return runs;
  }

  /// Returns the number of runs so far.
  std::int32_t write_runs(Range entries, std::int64_t earlier) const {
    return static_cast<std::int32_t>(earlier + list_runs(sorted_, entries, runs_ + earlier, order_));
  }

  TablePlan& table_;
  TablePart part_;
  std::int64_t rows_;
  RadixSort sort_;
  std::uint64_t* runs_;
  std::uint32_t* order_;
  std::uint64_t* sorted_;
  Span<std::uint32_t> counts_;
};

template <class Gather>
struct SortJob {
  const TableList& tables;
  const PlanArrays& plan;
  const PlanScratch& scratch;
  int threads;
  Gather gather;

  /// A key is read or written about eight times.
  std::int64_t bytes(int table) const { return std::int64_t{plan.tables[table].entries} * 64; }
  /// Equal shares take equal time, and every part has to read the counts of all the others.
  std::int64_t most_parts(int table) const {
    return min<std::int64_t>(threads, plan.tables[table].entries / entries_per_part);
  }

  bool run(const TablePart& part, int phase, Worker& worker) const {
    const TableSort sort(plan, scratch, part, worker, tables.tables[part.table].rows());
    if (phase > 0) return sort.run_phase(phase - 1);
    gather(part, sort.keys_before(0));
    if (part.alone()) sort.run_alone();
    return !part.alone();
  }
};

/// Completes a plan whose tables have their entries counted. `gather(part, keys)` writes a part's share of the keys.
template <class Gather>
void sort_tables(const TableList& tables, const PlanArrays& plan, const PlanScratch& scratch, const Team& team,
                 Gather gather) {
  run_phases(SortJob<Gather>{tables, plan, scratch, team.size, gather}, tables.table_count, team, scratch.first_part);
  for (int table = 1; table < tables.table_count; ++table)
    plan.tables[table].first_run = plan.tables[table - 1].first_run + plan.tables[table - 1].runs;
}

TBE_CPU_NAMESPACE_END
