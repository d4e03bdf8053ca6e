// A kept gradient on CUDA: storing it, and summing its rows again for a step, a norm or a sparse gradient.
//
// Its values are a dense copy of the output's gradient and the sums of its long runs' pieces. The `starts` of its
// entries are where their runs begin. In a plan that merges such gradients, a term's place is a part and a start.
#pragma once

#include "../memory.cuh"
#include "sparse.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// What kernels read of one part, from the head of its values.
struct PartRuns {
  RunSums<float> sums;
  const std::int32_t* lengths;
  double factor;  // It is last, since a copy of the part gets new values for all the others.
};
static_assert(sizeof(PartRuns) <= KeptArrays::head_bytes);

template <class Form>
TBE_DETAIL_DEVICE void scale_by(double factor, LaneFloats<Form>& values) {
  if (factor != 1) unrolled<Form::columns>([&](int k) { values[k] = static_cast<float>(values[k] * factor); });
}

/// Stands for both the terms and the sums of a reduction.
struct KeptRuns {
  const PartRuns* parts[KeptSum::most_parts]{};
  const std::uint32_t* starts = nullptr;  // These three only along a plan that merges the parts.
  const std::uint32_t* part_numbers = nullptr;
  const double* factor = nullptr;

  KeptRuns(const KeptSum& sum, const PlanHeader& header, const PlanArrays& plan) {
    for (std::size_t part = 0; part < sum.parts.size(); ++part) parts[part] = head_of(sum.parts[part]);
    if (!header.merges) return;
    starts = plan.terms.places;
    part_numbers = plan.terms.high_places;
    if (sum.factor != 1) factor = &head_of(*sum.merged)->factor;
  }

  static PartRuns* head_of(const KeptPart& part) { return Arena(part.values).take<PartRuns>(1); }

  TBE_DETAIL_DEVICE static FirstTerm<Unwritten> first(std::int32_t /*entry*/) { return {}; }

  template <class Form>
  TBE_DETAIL_DEVICE LaneFloats<Form> of_run(const Run& run, Share share) const {
    LaneFloats<Form> total{};
#pragma unroll 1
    for (std::int32_t entry = run.begin; entry < run.begin + (starts == nullptr ? 1 : run.length); ++entry) {
      const auto begin = starts == nullptr ? entry : static_cast<std::int32_t>(starts[entry]);
      if (begin == zero_run) continue;
      const PartRuns& part = *parts[starts == nullptr ? 0 : part_numbers[entry]];
      const ListedRun<float> own{{0, 0, begin, part.lengths[begin]}, part.sums.terms.first(begin)};
      LaneFloats<Form> values = part.sums.of_run<Form>(own, share);
      scale_by(part.factor, values);
      unrolled<Form::columns>([&](int k) { total[k] += values[k]; });
    }
    if (factor != nullptr) scale_by(*factor, total);
    return total;
  }
};

template <>
struct Summing<Unwritten> : PlannedRuns {
  static constexpr int more_rows = 2;  // A part's own sum, and as much again for its addresses.

  KeptRuns terms;

  TBE_DETAIL_DEVICE const KeptRuns& sums() const { return terms; }
};

template <class Start>
TBE_DETAIL_KERNEL void start_kept(const TBE_DETAIL_IN_PLACE Starting<Unwritten, Start> job) {
  *job.scratch.going_ahead = job.start(may_update(job.tables, job.plan.summary->faults)) ? 1 : 0;
}

/// No run of a merge is long, and those of the parts have their pieces.
template <class Start, class Tuning, class Finish>
Status reduce(const Layout& layout, const Reduction<Unwritten>& call, const Start& start, const Queue<Tuning>& queue,
              const Finish& finish, float* /*piece_sums*/ = nullptr) {
  Arena arena(call.scratch);
  const PlannedRuns runs = planned_runs(layout, call, arena);
  TBE_DETAIL_TRY(arena.check("scratch"));
  const Summing<Unwritten> job{runs, {*call.kept, call.plan, runs.plan}};
  TBE_DETAIL_TRY(queue.with_threads(1).launch(start_kept, 1, Starting<Unwritten, Start>{job, start}));
  return runs.entries == 0 ? Status{} : finish(job);
}

struct KeptNorm : NormCall {
  KeptRuns runs;
  const std::int32_t* lengths;

  TBE_DETAIL_DEVICE NormChunk load(std::int64_t entry, Share share) const {
    const auto begin = static_cast<std::int32_t>(gradient.starts[entry]);
    if (begin == zero_run) return {};
    return runs.of_run<LaneForm<norm_chunk, 1, 2>>({0, 0, begin, lengths[begin]}, share).parts[0];
  }
};

template <class Tuning>
Status store_kept(const Layout& layout, const StoreCall<float>& call, cudaStream_t stream) {
  Queue<Tuning> queue;
  TBE_DETAIL_TRY(queue.open(stream));
  return store_runs(layout, StoreCall<Unwritten>{call.reduction.unwritten(), call.store}, queue);
}

template <class Tuning>
Status find_kept_norm(const Layout& layout, NormCall call, cudaStream_t stream) {
  Queue<Tuning> queue;
  TBE_DETAIL_TRY(queue.open(stream));
  const KeptPart& whole = call.kept->whole();
  Arena storage(whole.plan);
  const PlanArrays plan(storage, layout, whole.header.capacity);
  call.kept_factor = &KeptRuns::head_of(whole)->factor;
  return launch_norm(KeptNorm{call, {*call.kept, whole.header, plan}, plan.lengths}, queue);
}

/// Points the head of a part to its own arrays. `bytes` of it are written.
template <class Tuning>
Status write_head(const Layout& layout, const KeptPart& part, std::size_t bytes, const Queue<Tuning>& queue) {
  Arena storage(part.plan);
  Arena values(part.values);
  PlanHeader header = part.header;
  header.geometry.bags.row_stride = header.geometry.output.cols;
  const PlanArrays plan(storage, layout, header.capacity);
  const KeptArrays arrays(values, layout, header.capacity);
  const PartRuns head{{terms_of<float>(layout, header, plan, arrays.gradient), arrays.piece_sums}, plan.lengths, 1};
  return send_parcels<KeptArrays::head_bytes>(arrays.head, &head, bytes, queue);
}

/// Copies what arenas of this many bytes hold.
template <class Tuning>
Status copy_arena(Span<std::byte> from, Span<std::byte> to, std::size_t bytes, const Queue<Tuning>& queue) {
  CopyArrays copy{};
  Arena target(to);
  copy.add(target, Arena(from).take<std::byte>(0), static_cast<std::int64_t>(bytes - (Arena::alignment - 1)));
  return run(ForEachCall<CopyArrays>{copy.threads, copy}, queue);
}

template <class grad_t>
struct GradientCopy {
  MatrixView<const grad_t> from;
  float* to;
  const StepRecord* step;
};

template <class grad_t>
TBE_DETAIL_KERNEL void copy_gradient(const GradientCopy<grad_t> copy) {
  constexpr int size = widest_chunk<float>;
  const GradientRule rule = GradientRule::of(copy.step);
  const std::int64_t in_row = divide_up<std::int64_t>(copy.from.cols, size);
  for_each_thread(copy.from.rows * in_row, [&](std::int64_t chunk) {
    const std::int64_t row = copy.from.rows == 1 ? 0 : chunk / in_row;
    const std::int64_t column = (chunk - row * in_row) * size;
    const auto count = static_cast<int>(min<std::int64_t>(copy.from.cols - column, size));
    Floats<size> values = Chunk<grad_t, size>::load(copy.from.row(row) + column, count).floats();
    unrolled<size>([&](int i) { values[i] = rule(values[i]); });
    Chunk<float, size>::nearest(values).store(copy.to + row * copy.from.cols + column, count);
  });
}

template <class grad_t, class Tuning>
Status run(const Layout& layout, const KeepCall<grad_t>& call, const Queue<Tuning>& queue) {
  static constexpr KeptFunctions functions{store_kept<Tuning>, find_kept_norm<Tuning>};
  *call.functions = &functions;
  const KeptPart& part = *call.part;
  Reduction<grad_t> sum = call.reduction;
  if (sum.plan_storage.data() != part.plan.data())
    TBE_DETAIL_TRY(copy_arena(sum.plan_storage, part.plan, part.plan.size(), queue));
  sum.plan_storage = part.plan;
  TBE_DETAIL_TRY(write_head(layout, part, sizeof(PartRuns), queue));

  Arena values(part.values);
  const KeptArrays arrays(values, layout, sum.plan.capacity);
  const Shape shape = sum.plan.geometry.output;
  const std::int64_t stride = sum.plan.geometry.variable ? shape.cols : sum.plan.geometry.bags.row_stride;
  const Shape from = stride == shape.cols ? Shape{1, shape.rows * shape.cols} : shape;  // A dense one is one row.
  const GradientCopy<grad_t> copy{{sum.gradient, from.rows, from.cols, stride}, arrays.gradient, sum.tables.step};
  TBE_DETAIL_TRY(queue.launch_threads(copy_gradient, shape.rows * shape.cols / 4, copy));
  return store_runs(layout, StoreCall<grad_t>{sum, {part.entries, nullptr}}, queue, arrays.piece_sums.rows);
}

template <class Tuning>
Status run(const Layout& layout, const CopyKeptCall& call, const Queue<Tuning>& queue) {
  // The list of entries comes last, and ends with its starts.
  const auto* end = reinterpret_cast<const std::byte*>(call.from->entries.starts.end());
  const auto bytes = static_cast<std::size_t>(end - call.from->plan.data()) + Arena::alignment - 1;
  TBE_DETAIL_TRY(copy_arena(call.from->memory, call.to->memory, bytes, queue));
  return write_head(layout, *call.to, sizeof(PartRuns) - sizeof(double), queue);
}

TBE_CUDA_NAMESPACE_END
