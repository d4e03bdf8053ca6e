// What every plan has in common: its entries are written with their sort keys, sorted, and listed as runs.
#pragma once

#include "../../kernels/calls.hpp"
#include "../cub.cuh"
#include "lane_columns.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What an entry adds to the gradient of its row; see TermArrays.
struct Term {
  std::int64_t place;
  float scale = 1;
  std::uint32_t position = TermArrays::no_position;
};

/// A plan's two buffers.
struct PlanMemory {
  Arena storage;
  Arena scratch;

  Status check() const {
    TBE_DETAIL_TRY(storage.check("plan's storage"));
    return scratch.check("scratch");
  }
};

/// What the kernels of a plan share.
struct Planning {
  TableList tables;
  PlanArrays plan;
  PlanScratch scratch;
  PlaceFormat format;
  unsigned count;
  bool by_table;  // Each table is sorted alone, so its keys are its rows.
  int key_bits;
  bool scaled;
  /// A term that is only a place is the sort's value. Any other waits in scratch, and the value says where.
  bool gathers = format.wide || scaled || has_long_keys() || plan.terms.positions != nullptr;
  /// The plan's lengths and tables are written last, so until then they hold the input.
  SortArrays sort{reinterpret_cast<std::uint32_t*>(plan.lengths), reinterpret_cast<std::uint32_t*>(plan.tables),
                  scratch.sorted_keys, plan.terms.places, scratch.for_sort};

  Planning(const Layout& layout, const TableList& list, const PlanHeader& header, PlanMemory& memory, bool each_alone)
      : tables(list),
        plan(memory.storage, layout, header.capacity),
        scratch(memory.scratch, layout, header.capacity),
        format(layout, header),
        count(static_cast<unsigned>(header.capacity.indices)),
        by_table(each_alone),
        key_bits(each_alone ? key_word_bits : sort_key_bits(layout, header.most_rows)),
        scaled(header.scaled) {}

  TBE_HOST_DEVICE bool has_long_keys() const { return key_bits > key_word_bits; }

  TBE_DETAIL_DEVICE void write(unsigned entry, std::uint64_t key, const Term& term) const {
    sort.keys[entry] = static_cast<std::uint32_t>(key);
    sort.values[entry] = gathers ? entry : static_cast<std::uint32_t>(term.place);
    if (!gathers) return;
    if (has_long_keys()) scratch.long_keys[entry] = key;
    const TermArrays& terms = scratch.terms;
    terms.places[entry] = static_cast<std::uint32_t>(term.place);
    if (format.wide) terms.high_places[entry] = static_cast<std::uint32_t>(term.place >> 32);
    if (scaled) terms.scales[entry] = term.scale;
    if (terms.positions != nullptr) terms.positions[entry] = term.position;
  }

  /// It sorts last, and is in no run.
  TBE_DETAIL_DEVICE void write_unused(unsigned entry) const {
    write(entry, scratch.first_keys[tables.table_count], {0});
  }

  /// Where a sorted entry was written. Bad offsets leave entries unwritten, so the value may be anything.
  TBE_DETAIL_DEVICE unsigned origin(unsigned entry) const { return min(sort.sorted_values[entry], count - 1); }

  TBE_DETAIL_DEVICE void gather(unsigned entry) const {
    const unsigned from = origin(entry);
    plan.terms.places[entry] = scratch.terms.places[from];
    if (format.wide) plan.terms.high_places[entry] = scratch.terms.high_places[from];
    if (scaled) plan.terms.scales[entry] = scratch.terms.scales[from];
    if (plan.terms.positions != nullptr) plan.terms.positions[entry] = scratch.terms.positions[from];
  }

  TBE_DETAIL_DEVICE std::uint64_t sorted_key(unsigned entry) const {
    const std::uint64_t high = has_long_keys() ? scratch.sorted_high_keys[entry] : 0;
    return high << key_word_bits | sort.sorted_keys[entry];
  }
};

/// One block gives each table a sort key for each row and one for no row, and clears the plan's summary.
TBE_DETAIL_DEVICE void number_tables(const Planning& job) {
  const int tables = job.tables.table_count;
  std::uint64_t so_far = 0;
  for (int round = 0; round <= tables; round += static_cast<int>(blockDim.x)) {
    const int table = round + static_cast<int>(threadIdx.x);
    const bool takes_keys = table < tables && !job.by_table;
    const auto keys = block_sum<std::uint64_t>(takes_keys ? job.tables.tables[table].rows() + 1 : 0);
    if (table <= tables) job.scratch.first_keys[table] = so_far + keys.before;
    so_far += keys.total;
  }
  if (threadIdx.x == 0) *job.plan.summary = {};
}

/// Finds the runs among some sorted entries, which are those of some tables.
struct RunLister {
  const Planning& job;
  unsigned begin;
  unsigned end;
  int first_table;
  int last_table;

  /// The calling thread is `thread` of the `threads` that share the entries.
  TBE_DETAIL_DEVICE void list(unsigned thread, unsigned threads) const {
#pragma unroll 1
    for (unsigned entry = begin + thread; entry < end; entry += threads) list_entry(entry);
#pragma unroll 1
    for (unsigned entry = round_up<unsigned>(begin, Pieces::terms) + thread * Pieces::terms; entry < end;
         entry += threads * Pieces::terms)
      list_pieces(entry);
  }

 private:
  struct NamedRow {
    int table;
    std::uint32_t row;
    bool present;
  };

  TBE_DETAIL_DEVICE NamedRow row_of(std::uint64_t key) const {
    const std::uint64_t* first_keys = job.scratch.first_keys;
    const int table = first_where(first_table, last_table, [&](int earlier) { return first_keys[earlier + 1] > key; });
    const std::uint64_t row = key - first_keys[table];
    return {table, static_cast<std::uint32_t>(row), row < job.tables.tables[table].resolver.ids.rows};
  }

  /// The entries with this one's key, counted from it in a direction. Most runs are short, so the step first doubles.
  template <int direction>
  TBE_DETAIL_DEVICE unsigned alike(unsigned entry, std::uint64_t key) const {
    const unsigned most = direction > 0 ? end - entry : entry - begin + 1;
    const auto differs = [&](unsigned distance) {
      return job.sorted_key(direction > 0 ? entry + distance : entry - distance) != key;
    };
    unsigned step = 1;
    while (step < most && !differs(step)) step *= 2;
    return first_where(step / 2 + 1, min(step, most), differs);
  }

  TBE_DETAIL_DEVICE void list_entry(unsigned entry) const {
    const std::uint64_t key = job.sorted_key(entry);
    const bool starts_run = job.sorted_key(entry - (entry == begin ? 0 : 1)) != key || entry == begin;
    if (job.gathers) job.gather(entry);
    const NamedRow named = row_of(key);
    job.plan.lengths[entry] = static_cast<std::int32_t>(starts_run && named.present ? alike<1>(entry, key) : 0);
    job.plan.rows[entry] = named.row;
    job.plan.tables[entry] = named.table;
  }

  /// For every 32nd entry. The n-th in a run lists its n-th piece of each level, so no thread lists a whole run.
  TBE_DETAIL_DEVICE void list_pieces(unsigned entry) const {
    const std::uint64_t key = job.sorted_key(entry);
    const unsigned first = entry + 1 - alike<-1>(entry, key);
    const auto length = static_cast<std::int32_t>(entry - first + alike<1>(entry, key));
    if (TBE_DETAIL_LIKELY(length < Pieces::terms)) return;
    const NamedRow named = row_of(key);
    const auto piece = static_cast<std::int32_t>((entry - first) / Pieces::terms);
    if (!named.present || piece % piece_group(job.tables.tables[named.table].dim).per_warp != 0) return;
#pragma unroll 1
    for (int level = 0; piece < Pieces::count(length, level); ++level) {
      const Span<PieceTask> tasks = job.plan.tasks_of(level, static_cast<std::int32_t>(job.count));
      const unsigned number = atomicAdd(&job.plan.summary->piece_tasks[level], 1U);
      // The runs of unwritten entries may overlap, and overfill the list.
      if (number < tasks.size()) tasks[number] = {named.table, static_cast<std::int32_t>(first), length, piece};
    }
  }
};

template <class Job>
TBE_DETAIL_KERNEL void list_runs(const TBE_DETAIL_IN_PLACE Job job) {
  RunLister{job, 0, job.count, 0, job.tables.table_count - 1}.list(thread_index(), thread_count());
}

/// After a sort of long keys, it puts one word of each where the next step reads its keys.
template <bool high, class Job>
TBE_DETAIL_KERNEL void gather_key_words(const TBE_DETAIL_IN_PLACE Job job) {
  for_each_thread(job.count, [&](unsigned entry) {
    const unsigned origin = job.origin(entry);
    const std::uint64_t key = job.scratch.long_keys[origin];
    if constexpr (high) {
      job.sort.keys[entry] = static_cast<std::uint32_t>(key >> key_word_bits);
      job.sort.values[entry] = origin;
    } else {
      job.sort.sorted_keys[entry] = static_cast<std::uint32_t>(key);
    }
  });
}

/// Long keys are rare, so they are sorted a word at a time rather than by a second copy of CUB's kernels.
template <class Tuning>
Status sort_and_list(const Planning& job, const Queue<Tuning>& queue) {
  TBE_DETAIL_TRY(sort_pairs(job.sort, job.count, min(job.key_bits, key_word_bits), queue));
  if (job.has_long_keys()) {
    SortArrays by_high_word = job.sort;
    by_high_word.sorted_keys = job.scratch.sorted_high_keys;
    TBE_DETAIL_TRY(queue.launch_threads(gather_key_words<true>, job.count, job));
    TBE_DETAIL_TRY(sort_pairs(by_high_word, job.count, job.key_bits - key_word_bits, queue));
    TBE_DETAIL_TRY(queue.launch_threads(gather_key_words<false>, job.count, job));
  }
  return queue.launch_warps(list_runs, divide_up<std::int64_t>(job.count, Tuning::Plan::items_per_warp), job);
}

TBE_CUDA_NAMESPACE_END
