// The kernels that sum the gradient along one table's runs.
#pragma once

#include "../../../core/table_memory.hpp"
#include "../dispatch.hpp"
#include "../subnormals.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// A run's leading entries, in equal pieces. The run's sum is the pieces' sums in order, then the entries left over.
/// The cut depends only on the run's length and the row's width, so any number of threads gives the same bits.
struct Pieces {
  std::int32_t first_entry;
  std::int32_t length;
  std::int32_t count = 0;  // 0 for a run that is not long.

  /// A piece has more entries than a row has columns, so its sum fits into one float for each of its entries.
  static std::int32_t shortest(std::int32_t dim) { return max(1024, dim + 4); }

  Pieces(std::int32_t begin, std::int32_t entries, std::int32_t shortest_piece)
      : first_entry(begin), length(shortest_piece) {
    if (TBE_DETAIL_LIKELY(entries < 2 * length)) return;
    // Near the square root, so that neither a piece nor the list of their sums is long.
    while (std::int64_t{length} * length * 2 < entries) length *= 2;
    count = entries / length;
  }

  std::int32_t end() const { return first_entry + count * length; }

  /// Where the sum of the piece that starts at `entry` lies, on a 16-byte boundary, in an array indexed by entry.
  static std::int32_t slot(std::int32_t entry) { return (entry + 3) & ~3; }
};

/// One table's part of a plan, with its gradient.
class Runs {
 public:
  Runs(const PlanArrays& plan, const TablePlan& table, bool scaled, MatrixView<const float> gradient, float* piece_sums)
      : runs_(plan.runs + table.first_entry),
        order_(plan.order + table.first_entry),
        terms_(scaled ? plan.terms + table.first_entry : nullptr),
        gradient_(gradient.data),
        piece_sums_(piece_sums + table.first_entry),
        count_(table.runs),
        last_entry_(end(count_ - 1) - 1),
        dim_(gradient.cols),
        shortest_piece_(Pieces::shortest(static_cast<std::int32_t>(dim_))),
        large_gradient_(gradient.rows * gradient.cols > floats_in_cache) {}

  /// The runs of a tile, whose sources are its sums.
  Runs(const RunTile& tile, std::int64_t count, MatrixView<const float> sums)
      : Runs({tile.runs, tile.order}, {0, 0, static_cast<std::int32_t>(count), 0, 0}, false, sums, nullptr) {}

  /// The same, but each sum is multiplied by `by`.
  Runs times(float by) const {
    Runs runs = *this;
    runs.factor_ = by;
    return runs;
  }

  float factor() const { return factor_; }
  const std::uint64_t* list() const { return runs_; }
  std::int64_t count() const { return count_; }
  int dim() const { return static_cast<int>(dim_); }
  TBE_DETAIL_INLINE std::int64_t row(std::int64_t run) const { return row_in(runs_[run]); }
  TBE_DETAIL_INLINE std::int64_t end(std::int64_t run) const { return number_in(runs_[run]); }
  TBE_DETAIL_INLINE std::int64_t begin(std::int64_t run) const { return run == 0 ? 0 : end(run - 1); }
  TBE_DETAIL_INLINE Range entries() const { return {0, end(count_ - 1)}; }

  /// A run with this many entries or more is long, and is summed in pieces.
  TBE_DETAIL_INLINE std::int64_t long_run() const { return 2 * std::int64_t{shortest_piece_}; }
  bool may_have_long_ones() const { return entries().size() - (count_ - 1) >= long_run(); }

  TBE_DETAIL_INLINE Pieces pieces_of(Range run) const {
    return {static_cast<std::int32_t>(run.begin), static_cast<std::int32_t>(run.size()), shortest_piece_};
  }
  TBE_DETAIL_INLINE float* piece_sum(std::int32_t entry) const { return piece_sums_ + Pieces::slot(entry); }

  /// Calls `body(run, entries)` for each piece that starts within `share`.
  template <class Body>
  TBE_DETAIL_COLD void each_piece(Range share, Body body) const {
    // A long run cannot hide between two probes.
    for (std::int64_t probe = share.begin; probe < share.end;) {
      const auto run = first_where<std::int64_t>(0, count_, [&](std::int64_t r) { return end(r) > probe; });
      const Pieces pieces = pieces_of({begin(run), end(run)});
      for (std::int32_t entry = pieces.first_entry; entry < pieces.end(); entry += pieces.length)
        if (entry >= share.begin && entry < share.end) body(run, Range{entry, entry + pieces.length});
      probe = max(end(run), min(probe + long_run(), share.end - 1));
    }
  }

  /// The runs of one part, counting a row, which comes from memory, as eight entries, which come from the cache.
  Range balanced_share(const TablePart& part) const { return part.alone() ? Range{0, count_} : share_of_several(part); }

  /// Whether the gradient is too large to stay in a core's own cache.
  bool has_large_gradient() const { return large_gradient_; }

  /// Requests the sources of the few entries after a run, but for those that earlier runs have requested.
  template <class RowWidth>
  TBE_DETAIL_INLINE void prefetch_after(Range run, const RowWidth& width) const {
    constexpr std::int64_t ahead = 16;
    for (std::int64_t entry = max(run.begin + ahead, run.end); entry < run.end + ahead; ++entry)
      prefetch_for(entry).prefetch_row(width);
  }

  /// Adds some of the entries of a run.
  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void add(std::int64_t /*run*/, Range entries, Row<RowWidth>& total) const {
    if constexpr (RowWidth::in_registers == 0) {
      // One form serves scaled plans and others, since a factor of 1 changes no bit and costs a wide row nothing.
      for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
        const Term term = term_of(entry);
        total.add(source(term.source), term.scale, prefetch_for(entry + 2));
      }
    } else if (terms_ == nullptr) {
      for (std::int64_t entry = entries.begin; entry < entries.end; ++entry)
        total.add(source(order_[entry]), Unscaled{});
    } else {
      for (std::int64_t entry = entries.begin; entry < entries.end; ++entry) {
        __builtin_prefetch(terms_ + order_[min(entry + terms_ahead, last_entry_)]);
        const Term term = terms_[order_[entry]];
        total.add(source(term.source), term.scale);
      }
    }
  }

 protected:
  TBE_DETAIL_INLINE Term term_of(std::int64_t entry) const {
    return TBE_DETAIL_LIKELY(terms_ == nullptr) ? Term{order_[entry], 1} : terms_[order_[entry]];
  }
  TBE_DETAIL_INLINE const float* source(std::uint32_t number) const { return gradient_ + number * dim_; }

 private:
  static constexpr std::int64_t terms_ahead = 32;  // They lie in the order of the batch.
  static constexpr std::int64_t floats_in_cache = 256 * 1024;

  /// The source of an entry, or of the last if there are not that many.
  TBE_DETAIL_INLINE Prefetch<float> prefetch_for(std::int64_t entry) const {
    return {gradient_, term_of(min(entry, last_entry_)).source, dim_};
  }

  TBE_DETAIL_COLD Range share_of_several(const TablePart& part) const {
    return share_by_cost(count_, part.index, part.count, [&](std::int64_t run) { return begin(run) + 8 * run; });
  }

  const std::uint64_t* runs_;
  const std::uint32_t* order_;
  const Term* terms_;
  const float* gradient_;
  float* piece_sums_;
  std::int64_t count_;
  std::int64_t last_entry_;
  std::int64_t dim_;
  std::int32_t shortest_piece_;
  bool large_gradient_;
  float factor_ = 1;
};

template <class TableRuns = Runs>
struct SumPiece {
  static constexpr int avx512_from = never;

  TableRuns runs;
  std::int64_t run;
  Range entries;
  float* scratch;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& width) const {
    Row<RowWidth> total(width, scratch);
    total.clear();
    runs.add(run, entries, total);
    total.write(runs.piece_sum(static_cast<std::int32_t>(entries.begin)));
  }
};

template <class TableRuns, class RowWidth>
TBE_DETAIL_KERNEL_PART void sum_run(const TableRuns& runs, std::int64_t run, Range entries, Row<RowWidth>& total) {
  total.clear();
  if (TBE_DETAIL_UNLIKELY(entries.size() >= runs.long_run())) {
    const Pieces pieces = runs.pieces_of(entries);
    for (; entries.begin < pieces.end(); entries.begin += pieces.length)
      total.add(runs.piece_sum(static_cast<std::int32_t>(entries.begin)), Unscaled{});
  }
  runs.add(run, entries, total);
  if (TBE_DETAIL_UNLIKELY(runs.factor() != 1)) total.scale(runs.factor());
}

struct RunRows {
  std::int64_t run;
  std::int64_t row;
  std::int64_t row_ahead;  // The row to prefetch.
};

inline constexpr std::int64_t burst_runs = 64;

/// Bursts help where few rows share a page. Narrow rows take so few instructions that the processor walks for several
/// at once anyway, and does so while it computes.
inline bool gains_from_bursts(const TableInfo& table, const TablePlan& plan) {
  constexpr std::int64_t least_gap = 2048;
  return table.row_bytes > 2 * cache_line && table.rows() * table.stride >= plan.runs * least_gap;
}

/// Calls `sink(gradient, RunRows)` for each run of `share`.
template <class Sink, class TableRuns = Runs>
struct SumRuns {
  TableRuns runs;
  Range share;
  std::int64_t ahead;
  float* scratch;
  Sink sink;
  bool bursts = false;

  /// See Segment::prefetch_pages.
  TBE_DETAIL_INLINE void prefetch_pages(std::int64_t first) const {
    const std::int64_t end = min(first + burst_runs, share.end);
    for (std::int64_t run = first; run < end; ++run) sink.prefetch_for(runs.row(run)).prefetch_byte(0);
  }

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& plain) const {
    [[maybe_unused]] const typename Sink::FloatMode mode;
    constexpr bool spreads = RowWidth::in_registers == 0;
    std::conditional_t<spreads, SpreadingWidth<RowWidth>, RowWidth> width(plain);
    if constexpr (spreads) width.set_pace(sink.prefetch_for(0), sink.passes());
    Range entries{0, runs.begin(share.begin)};
    for (std::int64_t run = share.begin; run < share.end; ++run) {
      if (TBE_DETAIL_UNLIKELY(run % burst_runs == 0) && bursts) prefetch_pages(run + burst_runs);
      entries = {entries.end, runs.end(run)};
      const RunRows at{run, runs.row(run), runs.row(min(run + ahead, share.end - 1))};
      if constexpr (spreads) {
        width.spread(sink.prefetch_for(at.row_ahead));
      } else if (TBE_DETAIL_UNLIKELY(runs.has_large_gradient())) {
        runs.prefetch_after(entries, width);
      }
      Row<decltype(width)> total(width, scratch);
      sum_run(runs, run, entries, total);
      sink(total, at);
    }
  }
};

/// Some runs of one table that are ready to be summed.
struct ReadyRuns {
  int table;
  TablePlan plan;  // Its `first_run` numbers run 0 of `runs`.
  Runs runs;
  Range share;
  float* rows;  // A worker's scratch, of which the sum takes one row and leaves the rest to the sink.
};

inline std::int32_t runs_planned(const TableList& tables, const TablePlan* plans) {
  return tables.table_count == 0 ? 0 : plans[tables.table_count - 1].first_run + plans[tables.table_count - 1].runs;
}

/// Where the sums of a reduction go. Threads share it.
class Sinks {
 public:
  /// False stops the reduction.
  virtual bool begin(const TablePlan* /*plans*/) const { return true; }
  virtual bool wants(int /*table*/) const { return true; }
  /// If it is not null, the table's gradient is packed there, its pieces are summed, and its runs are not.
  virtual float* keeps(int /*table*/) const { return nullptr; }
  virtual float* piece_sums() const { return nullptr; }
  virtual void take(const ReadyRuns& ready) const = 0;

 protected:
  ~Sinks() = default;
};

/// The sink that writes each sum to a row of floats: that of its run, or with `by_row` that of its row.
struct StoreSums {
  using FloatMode = KeepSubnormals;
  static constexpr int passes() { return 3; }

  float* first;  // That of `first_run`, or of row 0.
  std::int64_t stride;
  std::int64_t first_run;
  int padding = 0;  // Zeros that follow each sum.
  bool by_row = false;

  /// Runs are consecutive and need no prefetch, so for those it is always the first.
  Prefetch<float> prefetch_for(std::int64_t row) const { return {first, by_row ? row : 0, stride}; }

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(Row<RowWidth>& sum, const RunRows& at) const {
    float* to = first + (by_row ? at.row : at.run - first_run) * stride;
    sum.write(to);
    if (padding != 0) std::fill_n(to + sum.width().dim(), padding, 0.0F);
  }
};

template <class Tuning>
void store_sums(const ReadyRuns& ready, const StoreSums& sink, const Context<Tuning>& context) {
  context.run(SumRuns<StoreSums>{ready.runs, ready.share, 0, ready.rows, sink}, ready.runs.dim());
}

/// Gives each of some runs one entry, whose source has the run's number. `runs` may be where they are.
inline void make_single(Span<const std::uint64_t> from, std::uint64_t* runs, std::uint32_t* order) {
  for (std::int64_t run = 0; run < size_of(from); ++run) {
    runs[run] = pack(row_in(from[run]), run + 1);
    order[run] = static_cast<std::uint32_t>(run);
  }
}

TBE_CPU_NAMESPACE_END
