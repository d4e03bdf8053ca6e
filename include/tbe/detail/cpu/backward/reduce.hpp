// Sums each row's gradient along a plan and hands it to a sink, table by table, in three phases:
//
// 1. Copy the table's share of the gradient to dense fp32 scratch. In place its rows are often a power of two apart,
//    and would compete for a few cache sets. Under Max, find the maxima too, while the rows are as they were.
// 2. Sum the pieces of long runs. They are cut at fixed positions, so the result does not depend on the threads.
// 3. Sum each run, or the sums of its pieces, and call the sink.
#pragma once

#include "../../kernels/kept_calls.hpp"
#include "maxima.hpp"
#include "passes.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// Copies evenly spaced rows of the gradient to dense fp32.
template <class grad_t>
struct PackRows {
  static constexpr int avx512_from = never;

  const grad_t* from;
  std::int64_t stride;
  std::int64_t count;
  std::int64_t ahead;
  float* to;
  GradientRule rule;

  template <class RowWidth>
  TBE_DETAIL_KERNEL_PART void operator()(const RowWidth& width) const {
    using Set = typename RowWidth::Set;
    for (std::int64_t row = 0; row < count; ++row) {
      const Prefetch next(from, min(row + ahead, count - 1), stride);
      width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
        next.prefetch(width, slice);
        Set::store(to + row * width.dim() + slice.column,
                   rule(load<Set>(from + row * stride + slice.column, slice.lanes)), slice.lanes);
      });
    }
  }
};

inline std::int64_t work_bytes(const TablePlan& plan, int dim) {
  const std::int64_t rows =
      std::int64_t{plan.runs} * 2 + plan.sources + (plan.has_max ? plan.entries : plan.entries / 4);
  return rows * (dim * std::int64_t{sizeof(float)} + cache_line / 2);
}

template <class grad_t, class Tuning>
struct ReduceJob {
  const Reduction<grad_t>& call;
  const Sinks& sinks;
  const Context<Tuning>& context;
  PlanArrays plan;
  ReduceScratch scratch;

  std::int64_t bytes(int table) const { return work_bytes(plan.tables[table], call.tables.tables[table].dim); }
  std::int64_t most_parts(int table) const { return plan.tables[table].entries; }

  std::int64_t elements(int table) const {
    const TablePlan& own = plan.tables[table];
    return std::int64_t{own.sources} * call.tables.tables[table].dim * (own.has_max ? 2 : 1);
  }

  /// Tables whose rows are whole cache lines come first, so that they stay aligned with no padding.
  void lay_out_gradient() const {
    std::int64_t next = 0;
    for (const bool whole_lines : {true, false}) {
      for (int table = 0; table < call.tables.table_count; ++table) {
        const int dim = call.tables.tables[table].dim;
        if ((scratch_floats(dim) == dim) != whole_lines) continue;
        scratch.first_element[table] = next;
        next += elements(table);
      }
    }
  }

  TBE_DETAIL_FEWER_PASSES bool run(const TablePart& part, int phase, Worker& worker) const {
    const TableInfo& table = call.tables.tables[part.table];
    const TablePlan& own = plan.tables[part.table];
    if (own.runs == 0 || !sinks.wants(part.table)) return false;
    const std::int64_t first = scratch.first_element[part.table];
    const bool aligned = first % (cache_line / std::int64_t{sizeof(float)}) == 0;
    float* const kept = sinks.keeps(part.table);
    const bool borrows = kept == nullptr && part.alone() && aligned;
    const std::int64_t start = borrows ? worker.borrow({first, first + elements(part.table)}) : first;
    float* gradient = kept != nullptr ? kept : scratch.gradient + start;
    float* rows = scratch.rows + worker.index * scratch.worker_floats;
    const Runs runs(plan, own, call.plan.scaled, {gradient, own.sources, table.dim},
                    kept != nullptr ? sinks.piece_sums() : scratch.piece_sums);
    const auto* maxima = own.has_max ? static_cast<const MaxFunctions*>(call.plan.max.functions) : nullptr;
    const std::int64_t floats = std::int64_t{own.sources} * table.dim;
    float* tile = rows + scratch.row_floats;
    const MaxTable max_table{call.tables, call.plan, plan, runs, gradient, floats, rows, tile, context.isa};

    if (phase == 0 && call.plan.merges) {
      const Range share = part.of({0, own.sources});
      for (std::int64_t source = share.begin; source < share.end; ++source)
        std::copy_n(plan.origins()[own.first_entry + source], table.dim, gradient + source * table.dim);
    } else if (phase == 0) {
      for (const int feature : call.tables.features_of(table)) {
        pack_feature(feature, part, gradient + std::int64_t{plan.features[feature].first_source} * table.dim);
        if (maxima != nullptr) maxima->find_winners(max_table, feature, part.of(call.plan.geometry.bags.of(feature)));
      }
    } else if (phase == 1) {
      if (!runs.may_have_long_ones()) return true;
      runs.each_piece(part.of(runs.entries()), [&](std::int64_t run, Range piece) {
        if (maxima != nullptr) return maxima->sum_piece(max_table, run, piece);
        context.template run<AnyWidth>(SumPiece<>{runs, run, piece, rows}, table.dim);
      });
    } else if (kept == nullptr) {
      for (Range left = runs.balanced_share(part); left.size() > 0;) {
        const Runs ready = maxima != nullptr ? maxima->sum_tile(max_table, left) : runs;
        const Range share = maxima != nullptr ? Range{0, ready.count()} : left;
        TablePlan renumbered = own;
        renumbered.first_run += static_cast<std::int32_t>(left.begin - share.begin);
        sinks.take({part.table, renumbered, ready, share, rows});
        left.begin += share.size();
      }
    }
    return phase < 2;
  }

  void pack_feature(int feature, const TablePart& part, float* gradient) const {
    const Bags& bags = call.plan.geometry.bags;
    const Columns columns = call.tables.features[feature].columns;
    const FeaturePlan* own = plan.features + feature;
    const Range sources = call.plan.pooled ? bags.of(feature) : Range{own[0].first_position, own[1].first_position};
    const std::int64_t ahead =
        rows_ahead(Tuning::backward_prefetch_bytes, columns.count * std::int64_t{sizeof(grad_t)});
    const Range share = part.of(sources);
    for (std::int64_t source = share.begin; source < share.end;) {
      const BagBlock block =
          call.plan.pooled ? bags.block_of(source, feature, columns) : BagBlock{{0, sources.end}, 0, bags.row_stride};
      const std::int64_t count = min(block.bags.end, share.end) - source;
      float* to = gradient + (source - sources.begin) * columns.count;
      const grad_t* from = call.gradient + block.element_of(source);
      const PackRows<grad_t> kernel{from, block.stride, count, ahead, to, GradientRule::of(call.tables.step)};
      context.template run<AnyWidth>(kernel, columns.count);
      source += count;
    }
  }
};

/// A kept gradient, with the means to sum it.
struct KeptFeed {
  const Layout& layout;
  const KeptSum& sum;
  Span<std::byte> scratch;  // A ReduceScratch for `tile_capacity`.
  Team team;
  Isa isa;
  const PlanArrays* merged = nullptr;  // Optional: the plan of a merge of the parts' entries.
};

/// What `KeptSum::functions` points to on the CPU.
struct KeptFunctions {
  void (*feed)(const KeptFeed&, const Sinks&);
  double (*squares)(const KeptFeed&, const StepRecord*);

  static const KeptFunctions& of(const KeptSum& sum) { return *static_cast<const KeptFunctions*>(sum.functions); }
};

template <class grad_t, class Tuning>
Status reduce(const Layout& layout, const Reduction<grad_t>& call, const Sinks& sinks, const Context<Tuning>& context) {
  Arena storage(call.plan_storage);
  Arena scratch(call.scratch);
  Team team = context.team;
  const Capacity& capacity = call.plan.capacity;
  const ReduceJob<grad_t, Tuning> job{
      call, sinks, context, {storage, layout, capacity}, {scratch, layout, capacity, team.size}};
  TBE_DETAIL_TRY(scratch.check("scratch"));
  if (guard_is_on(call.tables.step) && call.kept == nullptr)
    skip_if_terms_not_finite(call.tables, call.plan, job.plan, team);
  if (!sinks.begin(job.plan.tables)) return {};
  if (call.kept != nullptr) {
    const PlanArrays* merged = call.plan_storage.empty() ? nullptr : &job.plan;
    KeptFunctions::of(*call.kept).feed({layout, *call.kept, call.scratch, team, context.isa, merged}, sinks);
    return {};
  }
  team.size = job.scratch.workers;
  job.lay_out_gradient();
  run_phases(job, layout.table_count(), team, job.scratch.first_part);
  return {};
}

TBE_CPU_NAMESPACE_END
