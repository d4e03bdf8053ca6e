// Sums each row's gradient along a plan and hands it to a sink, with no floating-point atomics:
//
// 1. `sum_pieces` sums the pieces of long runs, spread over the whole device, and decides whether the step goes ahead.
//    `sum_piece_sums` does each further level.
// 2. `reduce_in_registers` gives each run a group of lanes, or a block if a warp cannot hold its row. It has one form
//    for narrow tables and one for wide ones.
// 3. `reduce_in_scratch` gives each run of a table too wide for that a warp.
#pragma once

#include "passes.cuh"
#include "sum_runs.cuh"
#include "winners.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The part of a reduction that one launch does.
struct ReduceShare {
  Range dims;           // The widths of its tables.
  std::int32_t window;  // The entries that a warp takes at a time.
  bool by_block;        // The warps of a block all take the same entries, and share each row.
};

/// What the kernels of a reduction share, whatever the type of the gradient.
struct PlannedRuns {
  TableList tables;
  PlanArrays plan;
  ReduceScratch scratch;
  std::int32_t entries;
};

template <class grad_t>
struct Summing : PlannedRuns {
  static constexpr int more_rows = 0;  // That a lane holds beside those of the sinks.

  GradientTerms<grad_t> terms;  // Without their rule, which is on the device.
  bool raw;                     // The step record's scale and limit do not apply.

  TBE_DETAIL_DEVICE RunSums<grad_t> sums() const {
    RunSums<grad_t> with_rule{terms, scratch.piece_sums};
    with_rule.terms.rule = GradientRule::of(raw ? nullptr : tables.step);
    return with_rule;
  }
};

/// One thread calls `start(plan_is_good)` first, which may cancel the step. It is apart from the sinks so that all
/// optimizers share this kernel.
template <class grad_t, class Start>
struct Starting : Summing<grad_t> {
  Start start;
};

/// `Sinks` has `chunk`, the elements that a lane moves at once; `rows_held`, the rows that it keeps in registers;
/// `covers(table)` for the host and `wants(table)` for the device; and `open(table)`, whose result takes the
/// sums. See StepTables.
template <class grad_t, class Sinks>
struct Reducing : Summing<grad_t> {
  Sinks sinks;
  ReduceShare share;
};

/// Sums the pieces of a level. Tasks go along x, and a row's slabs along y. `terms_for(task)` gives a run's terms.
template <int terms_in_flight, class TermsFor>
TBE_DETAIL_DEVICE void sum_level(const PlannedRuns& job, int level, TermsFor terms_for) {
  using Form = LaneForm<Pieces::chunk, 1, terms_in_flight>;
  const PlanSummary& summary = *job.plan.summary;
  if (has_fault(summary.faults)) return;
  for (unsigned number = warp_index(); number < summary.piece_tasks[level]; number += warp_count()) {
    const PieceTask task = job.plan.tasks_of(level, job.entries)[number];
    const int dim = job.tables.tables[task.table].dim;
    const Group group = piece_group(dim);
    const std::int32_t piece = task.first_piece + group.index;
    const std::int32_t pieces = Pieces::count(task.run_length, level);
    if (piece >= pieces) continue;
    const auto terms = terms_for(task);
    const std::int32_t first = std::is_same_v<decltype(terms), const PieceTerms> ? 0 : task.run_begin;
    const std::int32_t begin = first + piece * Pieces::terms;
    const std::int32_t end =
        piece + 1 < pieces ? begin + Pieces::terms : first + (task.run_length >> (Pieces::term_bits * level));
#pragma unroll 1
    for (int column = static_cast<int>(blockIdx.y) * slab_columns + group.lane * Form::chunk; column < dim;
         column += static_cast<int>(gridDim.y) * slab_columns) {
      const Share share{column, dim - column};
      sum_terms<Form>(terms, terms.first(begin), begin, end, share)
          .store(job.scratch.piece_sums.of(task.run_begin, level, piece), share);
    }
  }
}

template <int terms_in_flight, class grad_t, class Start>
TBE_DETAIL_KERNEL void sum_pieces(const TBE_DETAIL_IN_PLACE Starting<grad_t, Start> job) {
  const PlanSummary& summary = *job.plan.summary;
  if (thread_index() == 0 && blockIdx.y == 0) {
    if (guard_is_on(job.tables.step) && summary.bad_weights != 0) job.tables.step->skip = 1;
    *job.scratch.going_ahead = job.start(may_update(job.tables, summary.faults)) ? 1 : 0;
  }
  sum_level<terms_in_flight>(job, 0, [&](const PieceTask& /*task*/) { return job.sums().terms; });
}

struct LaterLevel : PlannedRuns {
  int level;
};

template <int terms_in_flight>
TBE_DETAIL_KERNEL void sum_piece_sums(const TBE_DETAIL_IN_PLACE LaterLevel job) {
  sum_level<terms_in_flight>(job, job.level, [&](const PieceTask& task) {
    return PieceTerms{job.scratch.piece_sums, task.run_begin, job.level - 1};
  });
}

/// Calls `body(runs, count)` with the whole warp, for each list of one table's runs that start in one of its windows.
/// It is `taker` of `takers`, and the tables are those of the job's share.
template <int threads, class grad_t, class Sinks, class Body>
TBE_DETAIL_DEVICE void for_each_run_list(const Reducing<grad_t, Sinks>& job, unsigned taker, unsigned takers,
                                         Body body) {
  __shared__ ListedRun<grad_t> all_runs[threads];
  ListedRun<grad_t>* runs = all_runs + warp_in_block() * warp_size;
  if (*job.scratch.going_ahead == 0 || taker >= takers) return;
  const auto window = static_cast<unsigned>(job.share.window);
  const auto last = static_cast<unsigned>(job.entries - 1);
  for (unsigned first = taker * window; first <= last; first += takers * window) {
    // All of it is loaded at once, before it is known whether the entry starts a run and the values mean anything.
    const unsigned own = first + threadIdx.x % warp_size;
    const auto entry = static_cast<std::int32_t>(min(own, min(first + window - 1, last)));
    const ListedRun<grad_t> run{{job.plan.tables[entry], job.plan.rows[entry], entry, job.plan.lengths[entry]},
                                job.terms.first(entry)};
    const bool starts_run = run.length != 0 && static_cast<unsigned>(entry) == own;
    const unsigned starts = __ballot_sync(all_lanes, starts_run);
    const std::int32_t own_table = starts_run ? run.table : -1;
    __syncwarp();
    if (starts_run) runs[__popc(starts & lanes_before())] = run;
    __syncwarp();
    for (int done = 0; done < __popc(starts);) {
      const std::int32_t table = runs[done].table;
      const int count = __popc(__ballot_sync(all_lanes, own_table == table));
      const int dim = job.tables.tables[table].dim;
      if (dim >= job.share.dims.begin && dim < job.share.dims.end && job.sinks.wants(table)) body(runs + done, count);
      done += count;
    }
  }
}

/// What a tuning makes of `reduce_in_registers`: its form for the tables from `least_dim` to `most_dim` wide.
template <class SomeForm, int least, int most, int block_threads, int spare_registers, class FixedWidths>
struct RegisterKernel {
  using Form = SomeForm;
  using widths = FixedWidths;
  static constexpr int least_dim = least;
  static constexpr int most_dim = most;
  static constexpr int warp_columns = warp_size * Form::columns;
  /// The block that holds one row, if some are too wide for a warp.
  static constexpr int row_threads = most > warp_columns ? most / warp_columns* warp_size : 0;
  static constexpr int threads = block_threads;
  static constexpr int most_threads = max(threads, row_threads);

  /// The blocks that ptxas is to fit on a multiprocessor, if each lane holds its part of this many rows.
  static constexpr int blocks_for(int rows) {
    constexpr int register_file = 65536;
    constexpr int allocation_unit = 8;
    const int registers = spare_registers + Form::columns * (rows + Form::terms_in_flight);
    return max(register_file / (most_threads * round_up(registers, allocation_unit)), 1);
  }
};

template <class Kernel, class grad_t, class Sinks>
TBE_DETAIL_KERNEL void __launch_bounds__(Kernel::most_threads,
                                         Kernel::blocks_for(Sinks::rows_held + Summing<grad_t>::more_rows))
    reduce_in_registers(const TBE_DETAIL_IN_PLACE Reducing<grad_t, Sinks> job) {
  using Form = typename Kernel::Form;
  const auto& sums = job.sums();
  const bool by_block = Kernel::row_threads != 0 && job.share.by_block;
  const auto reduce_list = [&](const ListedRun<grad_t>* runs, int count) {
    const auto sink = job.sinks.open(runs[0].table);
    with_dim(sink.dim(), typename Kernel::widths{}, [&](auto width) {
      // This leaves out the code for the fixed widths of the other form.
      if (width.value() < Kernel::least_dim || width.value() > Kernel::most_dim) return;
      const RowLane<Form> lane(width, by_block);
      const int groups = computed_once(lane.group.per_warp);
#pragma unroll 1
      for (int i = lane.group.index; i < count; i += groups)
        sink.in_registers(runs[i], lane, [&] { return sums.template of_run<Form>(runs[i], lane.share); });
    });
  };
  for_each_run_list<Kernel::most_threads>(job, by_block ? blockIdx.x : warp_index(),
                                          by_block ? gridDim.x : warp_count(), reduce_list);
}

template <class Form, int threads, class grad_t, class Sinks>
TBE_DETAIL_KERNEL void __launch_bounds__(threads, 1)
    reduce_in_scratch(const TBE_DETAIL_IN_PLACE Reducing<grad_t, Sinks> job) {
  const auto& sums = job.sums();
  constexpr unsigned warp_rows = Sinks::rows_held;
  const unsigned warps = min(warp_count(), 2 * static_cast<unsigned>(job.scratch.warps) / warp_rows);
  for_each_run_list<threads>(job, warp_index(), warps, [&](const ListedRun<grad_t>* runs, int count) {
    const auto sink = job.sinks.open(runs[0].table);
    const int dim = sink.dim();
    float* sum = job.scratch.rows + warp_rows * warp_index() * job.scratch.row_floats;
#pragma unroll 1
    for (int i = 0; i < count; ++i) {
#pragma unroll 1
      for (int column = lane_index() * Form::chunk; column < dim; column += warp_size * Form::chunk)
        sums.template of_run<Form>(runs[i], {column, dim - column}).parts[0].store(sum + column);
      sink.in_scratch(runs[i], sum, sum + job.scratch.row_floats);
    }
  });
}

/// The host does not know the runs, so it launches every level that one run of all the entries would have.
template <class grad_t, class Start, class Tuning>
Status launch_pieces(const Layout& layout, const Starting<grad_t, Start>& job, const Queue<Tuning>& device) {
  constexpr int in_flight = Tuning::Pieces::terms_in_flight;
  const Queue<Tuning> queue = device.with(typename Tuning::Pieces{});
  const auto slabs = static_cast<unsigned>(divide_up(min(max(layout.max_dim(), 1), widest_in_registers), slab_columns));
  const auto grid = [&](int level) {
    const auto tasks = min<std::int64_t>(Pieces::count(job.entries, level), queue.resident_warps());
    return dim3(queue.blocks_for_warps(tasks), slabs);
  };
  TBE_DETAIL_TRY(queue.launch(sum_pieces<in_flight>, grid(0), job));
  for (int level = 1; Pieces::count(job.entries, level) != 0; ++level)
    TBE_DETAIL_TRY(queue.launch(sum_piece_sums<in_flight>, grid(level), LaterLevel{job, level}));
  return {};
}

/// Launches the kernels that hand the runs' sums to one kind of sink.
template <class Tuning, class grad_t, class Sinks>
struct Reducer {
  const Layout& layout;
  Reducing<grad_t, Sinks> job;
  const Queue<Tuning>& queue;

  Status run() {
    constexpr int first_wide = Narrow::max_dim + 1;
    using NarrowKernel = Kernel<Narrow, Sinks::chunk, 1, Narrow::max_dim>;
    using WideKernel = Kernel<Wide, Wide::columns_per_lane, first_wide, widest_in_registers>;
    constexpr int first_by_block = WideKernel::warp_columns + 1;
    TBE_DETAIL_TRY((in_registers<NarrowKernel, Narrow>({1, first_wide}, false)));
    TBE_DETAIL_TRY((in_registers<WideKernel, Wide>({first_wide, first_by_block}, false)));
    TBE_DETAIL_TRY((in_registers<WideKernel, Wide>({first_by_block, widest_in_registers + 1}, true)));
    return in_scratch({widest_in_registers + 1, limits::dim + 1});
  }

 private:
  using Narrow = typename Tuning::Reduce;
  using Wide = typename Tuning::WideReduce;

  template <class Settings, int columns, int least_dim, int most_dim>
  using Kernel =
      RegisterKernel<LaneForm<Sinks::chunk, columns / Sinks::chunk, Settings::terms_in_flight>, least_dim, most_dim,
                     threads_of<Tuning, Settings>, Settings::spare_registers, typename Tuning::widths>;

  /// The least width among `dims` of the tables that the sinks cover, or 0 if they have none.
  int narrowest(Range dims) const {
    if (layout.max_dim() < dims.begin || layout.min_dim() >= dims.end) return 0;
    auto least = static_cast<int>(dims.end);
    for (int table = 0; table < layout.table_count() && least > layout.min_dim(); ++table) {
      const int dim = layout.table(table).dim;
      if (dim >= dims.begin && job.sinks.covers(table)) least = min(least, dim);
    }
    return least < dims.end ? least : 0;
  }

  /// A warp's groups take its runs one after another, so a small batch gets short windows to keep the device full.
  template <class Settings>
  std::int32_t window_for(int groups) const {
    const std::int64_t wanted = std::int64_t{queue.multiprocessors} * Settings::min_warps;
    std::int32_t window = warp_size;
    while (window > Settings::min_rows_per_group * groups && job.entries / window < wanted) window /= 2;
    return window;
  }

  template <class SomeKernel, class Settings>
  Status in_registers(Range dims, bool by_block) {
    const int dim = narrowest(dims);
    if (dim == 0) return {};
    job.share = {dims, window_for<Settings>(max(warp_size / SomeKernel::Form::lanes_for(dim), 1)), by_block};
    const int threads = by_block ? SomeKernel::row_threads : SomeKernel::threads;
    const auto warps = divide_up<std::int64_t>(job.entries, job.share.window) * (by_block ? threads / warp_size : 1);
    return queue.with_threads(threads).launch_warps(reduce_in_registers<SomeKernel>, warps, job);
  }

  Status in_scratch(Range dims) {
    if (narrowest(dims) == 0) return {};
    using Form = LaneForm<widest_chunk<float>, 1, Wide::terms_in_flight>;
    constexpr int threads = threads_of<Tuning, Wide>;
    job.share = {dims, window_for<Wide>(1), false};
    const std::int64_t warps = min(divide_up<std::int64_t>(job.entries, job.share.window), job.scratch.warps);
    return queue.with_threads(threads).launch_warps(reduce_in_scratch<Form, threads>, warps, job);
  }
};

/// The sinks of a PerTable list overload this.
template <class grad_t, class Sinks, class Tuning>
Status reduce_runs(const Layout& layout, const Summing<grad_t>& job, const Sinks& sinks, const Queue<Tuning>& queue) {
  return Reducer<Tuning, grad_t, Sinks>{layout, {job, sinks, {}}, queue}.run();
}

template <class grad_t>
PlannedRuns planned_runs(const Layout& layout, const Reduction<grad_t>& call, Arena& scratch) {
  const Capacity& capacity = call.plan.capacity;
  Arena storage(call.plan_storage);
  const auto entries = static_cast<std::int32_t>(capacity.indices);
  return {call.tables, {storage, layout, capacity}, {scratch, layout, capacity}, entries};
}

template <class grad_t>
GradientTerms<grad_t> terms_of(const Layout& layout, const PlanHeader& header, const PlanArrays& plan,
                               const grad_t* gradient) {
  const PlaceFormat format(layout, header);
  const auto stride = header.geometry.variable ? 1U << PlaceFormat::flat_bits
                                               : static_cast<std::uint32_t>(header.geometry.bags.row_stride);
  TermArrays arrays = plan.terms;
  if (!format.wide) arrays.high_places = nullptr;
  if (!header.scaled) arrays.scales = nullptr;
  return {gradient, stride, format.column_bits, arrays, {}};
}

/// Sums the pieces, and returns `finish(job)`, which is to hand the runs to `reduce_runs`. For `start` see Starting.
/// `piece_sums` is optional: where they are to stay.
template <class grad_t, class Start, class Tuning, class Finish>
Status reduce(const Layout& layout, const Reduction<grad_t>& call, const Start& start, const Queue<Tuning>& queue,
              const Finish& finish, float* piece_sums = nullptr) {
  const PlanHeader& header = call.plan;
  Arena arena(call.scratch);
  const PlannedRuns runs = planned_runs(layout, call, arena);
  TBE_DETAIL_TRY(arena.check("scratch"));
  Summing<grad_t> job{runs, terms_of(layout, header, runs.plan, call.gradient), header.merges};
  job.terms.winners = runs.scratch.maxima.winners;
  if (piece_sums != nullptr) job.scratch.piece_sums.rows = piece_sums;
  if constexpr (std::is_same_v<grad_t, float>) {
    if (header.merges) TBE_DETAIL_TRY(queue.launch_warps(skip_if_terms_not_finite, runs.entries, job));
  }
  if (const auto* mark = static_cast<const MarkWinners*>(header.max.functions); mark != nullptr) {
    const Reduction<void> planned{call.tables, header, {}, nullptr, {}};
    TBE_DETAIL_TRY((*mark)(layout, planned, runs.scratch.maxima, queue.stream));
  }
  TBE_DETAIL_TRY(launch_pieces(layout, Starting<grad_t, Start>{job, start}, queue));
  return runs.entries == 0 ? Status{} : finish(job);
}

TBE_CUDA_NAMESPACE_END
