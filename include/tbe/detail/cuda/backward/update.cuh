// The fused update: the sink of a reduction that steps an optimizer. With caches the plan is that of any table, so
// sums and random numbers are the same. Its runs are split by where their rows are now, and each part is stepped.
#pragma once

#include "optimizer_row.cuh"
#include "reduce.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Also marks the slots that are about to change. A prefetch may be running, but it moves no row of this plan.
template <class Job>
TBE_DETAIL_KERNEL void split_runs(const TBE_DETAIL_IN_PLACE Job job) {
  if (*job.scratch.going_ahead == 0) return;
  for_each_thread(job.entries, [&](std::int32_t entry) {
    const std::int32_t length = job.plan.lengths[entry];
    std::uint32_t row = length == 0 ? 0 : job.plan.rows[entry];
    bool on_host = false;
    if (length != 0 && job.tables.tables[job.plan.tables[entry]].cache != nullptr) {
      const TableInfo& table = job.tables.tables[job.plan.tables[entry]];
      const std::uint32_t slot = slot_of(table, row);
      on_host = slot == KeyIndex::none;
      if (!on_host && !is_frozen(*job.tables.step, job.plan.tables[entry])) {
        table.cache->dirty[slot] = 1;
        if (table.keys != nullptr) table.cache->names.index.records[slot] = table.keys->index.records[row];
      }
      row = slot;
    }
    job.scratch.split.slots[entry] = row;
    job.scratch.split.in_slots[entry] = on_host ? 0 : length;
    job.scratch.split.on_host[entry] = on_host ? length : 0;
  });
}

/// Calls `step(part)` for each part of an update that has started. Without caches the whole is one.
template <class grad_t, class Tuning, class Step>
Status step_where_rows_are(const Summing<grad_t>& job, const Queue<Tuning>& queue, Step step) {
  if (!Tuning::caches || !job.tables.has_caches()) return step(job);
  TBE_DETAIL_TRY(queue.launch_threads(split_runs, job.entries, PlannedRuns(job)));
  Summing<grad_t> part = job;
  part.plan.lengths = job.scratch.split.on_host;
  TBE_DETAIL_TRY(step(part));
  part.tables = job.tables.in_slots();
  part.plan.rows = job.scratch.split.slots;
  part.plan.lengths = job.scratch.split.in_slots;
  return step(part);
}

/// Copies one float of state for each stepped row from its slot to the host. A scan of that state can then read the
/// host alone, even while a prefetch moves rows.
struct WriteStateThrough : PlannedRuns {
  Range among;  // The tables.
  int state_slot;

  TBE_DETAIL_DEVICE void operator()(std::int64_t entry) const {
    if (*scratch.going_ahead == 0 || scratch.split.in_slots[entry] == 0) return;
    if (plan.tables[entry] < among.begin || plan.tables[entry] >= among.end) return;
    const TableInfo& table = tables.tables[plan.tables[entry]];
    if (table.cache != nullptr && table.resets[state_slot].floats == 1)
      table.state[state_slot][plan.rows[entry]] = table.cache->slots->state[state_slot][scratch.split.slots[entry]];
  }
};

template <class emb_t, class Optimizer>
struct StepRows {
  using Slots = SlotKinds<StateOf<Optimizer>>;
  static constexpr int chunk = widest_chunk<emb_t>;

  const TableList& tables;
  TableInfo table;
  TableUpdate<Optimizer> update;

  TBE_DETAIL_DEVICE int dim() const { return table.dim; }

  /// The row and its state are requested before `sum_gradient` runs, so that all their loads are in flight together.
  template <class Form, class SumGradient>
  TBE_DETAIL_DEVICE void in_registers(const Run& listed, const RowLane<Form>& lane, SumGradient sum_gradient) const {
    const Run run = listed;  // A refusal reads it again, so that not all of it takes registers.
    auto stored = LaneChunks<emb_t, Form>::load(weights_of(run), lane.share);
    with_register_state<0>(run, lane, [&](auto&... state) {
      LaneFloats<Form> gradient = sum_gradient();
      LaneFloats<Form> weights = stored.widened();
      RegisterRow weights_row(weights, lane);
      RegisterRow gradient_row(gradient, lane);
      update.optimizer(Step{update.step.number, update.step.lr, lane.dim}, weights_row, gradient_row, state...);
      if (refuses(listed, lane, weights_row, gradient_row, state...)) return false;
      const Run& place = std::is_same_v<emb_t, float> ? run : listed;  // Rounding leaves no register to keep it in.
      with_rounding(place, [&](auto round) {
        unrolled<Form::chunks>(
            [&](int i) { stored.parts[i] = round(weights.parts[i].floats(), lane.share.column + i * Form::spacing); });
      });
      stored.store(weights_of(place), lane.share);
      return true;
    });
  }

  /// The row is widened into `spare`, so that it is rounded once, and its state is copied there too. Only with the
  /// guard off is what is fp32 changed where it is.
  TBE_DETAIL_DEVICE void in_scratch(const Run& run, float* gradient, float* spare) const {
    const bool copied = !std::is_same_v<emb_t, float> || update.guard.on;
    if (copied) MemoryRow::copy(spare, weights_of(run), dim());
    MemoryRow weights_row(copied ? spare : reinterpret_cast<float*>(weights_of(run)), dim());
    MemoryRow gradient_row(gradient, dim());
    if (!with_memory_state<0>(run, spare, weights_row, gradient_row) || !copied) return;
    with_rounding<MemoryRow::chunk>(run, [&](auto round) {
      MemoryRow::for_each_share(dim(), [&](Share share) {
        round(Chunk<float, MemoryRow::chunk>::load(spare + share.column).floats(), share.column)
            .store(weights_of(run) + share.column, share.count);
      });
    });
  }

 private:
  /// Whether the guard refuses a row that has been stepped, which it then reports. A sum of products is finite only if
  /// all their factors are, so most rows pass with half an instruction for each value. The others get the exact test.
  template <class Lane, class Row, class... State>
  TBE_DETAIL_DEVICE bool refuses(const Run& run, const Lane& lane, Row& weights, Row& gradient, State&... state) const {
    float total = -0.0F;  // Adding to this takes no instruction.
    ((total = add_products(state, total)), ...);
    const bool fine = fabsf(weights.add_products(total)) <= largest_finite<float>();
    if (TBE_DETAIL_LIKELY(!lane.meet(!fine || update.guard.template limits_weights<emb_t>()))) return false;
    const RowGuard guard(*tables.step);
    if (!guard.on || !guard.refuses<emb_t>(weights, gradient, state...)) return false;
    if (lane.lane == 0) report_refused(run);
    return true;
  }

  TBE_DETAIL_DEVICE static float add_products(float scalar, float total) { return total + scalar; }
  template <class Row>
  TBE_DETAIL_DEVICE static float add_products(const Row& row, float total) {
    return row.add_products(total);
  }

  /// One thread calls this for each refused row. Entries are sorted by table and row, so the lowest of those wins.
  TBE_DETAIL_DEVICE void report_refused(const Run& run) const {
    add_to_count(tables.step->skipped_rows, 1);
    if (tables.step->guarded == 0)
      record_fault_at(tables.faults, refusal_of(tables, run.table, run.row), first_entry_place + run.begin);
  }

  TBE_DETAIL_DEVICE emb_t* weights_of(const Run& run) const { return table.row<emb_t>(run.row); }

  /// Calls `body(round)`, where `round(floats, first_column)` makes a chunk of the run's row.
  template <int size = chunk, class Body>
  TBE_DETAIL_DEVICE void with_rounding(const Run& run, Body body) const {
    using Part = Chunk<emb_t, size>;
    if constexpr (!std::is_same_v<emb_t, float>) {
      if (update.stochastic) {
        const RowRandom random = update.random.row(run.row);
        return body([&](const Floats<size>& values, int column) { return Part::stochastic(values, random, column); });
      }
    }
    body([](const Floats<size>& values, int /*column*/) { return Part::nearest_saturated(values); });
  }

  /// Every lane works on its own copy of a row's scalar, and one stores it. All have read it, since they have
  /// met in `refuses`.
  template <int slot, class Lane, class Body>
  TBE_DETAIL_DEVICE bool with_scalar(const Run& run, const Lane& lane, Body body) const {
    float* address = table.state[slot] + run.row;
    float state = *address;
    if (!body(state)) return false;
    if (lane.lane == 0) *address = state;
    return true;
  }

  /// Loads the state from `slot` on, calls `body` with all of it, and stores it unless that returns false.
  template <int slot, class Form, class Body, class... Loaded>
  TBE_DETAIL_DEVICE bool with_register_state(const Run& run, const RowLane<Form>& lane, Body body,
                                             Loaded&... loaded) const {
    if constexpr (slot == Slots::count) {
      return body(loaded...);
    } else if constexpr (Slots::template per_weight<slot>) {
      float* address = table.state[slot] + std::int64_t{run.row} * lane.dim;
      LaneFloats<Form> state = LaneFloats<Form>::load(address, lane.share);
      RegisterRow row(state, lane);
      if (!with_register_state<slot + 1>(run, lane, body, loaded..., row)) return false;
      state.store(address, lane.share);
      return true;
    } else {
      return with_scalar<slot>(
          run, lane, [&](float& state) { return with_register_state<slot + 1>(run, lane, body, loaded..., state); });
    }
  }

  template <int slot, class... Loaded>
  TBE_DETAIL_DEVICE bool with_memory_state(const Run& run, float* spare, Loaded&... loaded) const {
    if constexpr (slot == Slots::count) {
      update.optimizer(update.step, loaded...);
      return !refuses(run, MemoryRow::lane(), loaded...);
    } else if constexpr (Slots::template per_weight<slot>) {
      float* address = table.state[slot] + std::int64_t{run.row} * dim();
      float* copy = spare + round_up(dim(), warp_size);
      if (update.guard.on) MemoryRow::copy(copy, address, dim());
      MemoryRow row(update.guard.on ? copy : address, dim());
      if (!with_memory_state<slot + 1>(run, copy, loaded..., row)) return false;
      if (update.guard.on) MemoryRow::copy(address, copy, dim());
      return true;
    } else {
      return with_scalar<slot>(run, MemoryRow::lane(),
                               [&](float& state) { return with_memory_state<slot + 1>(run, spare, loaded..., state); });
    }
  }
};

struct StartStep {
  StepRecord* record;

  TBE_DETAIL_DEVICE bool operator()(bool plan_is_good) const {
    if (!plan_is_good || !takes_step(*record)) return false;
    ++record->step;
    return true;
  }
};

template <class emb_t, class Optimizer>
struct StepTables {
  static constexpr int chunk = StepRows<emb_t, Optimizer>::chunk;
  /// The weights, the gradient and the state.
  static constexpr int rows_held = 2 + static_cast<int>(SlotKinds<StateOf<Optimizer>>::per_weight_count);

  TableList tables;
  Optimizer optimizer;

  static bool covers(int /*table*/) { return true; }
  TBE_DETAIL_DEVICE bool wants(int table) const { return !is_frozen(*tables.step, table); }

  TBE_DETAIL_DEVICE StepRows<emb_t, Optimizer> open(int table) const {
    return {tables, tables.tables[table], {optimizer, tables, table}};
  }
};

template <class Job>
TBE_DETAIL_KERNEL void mark_stepped_rows(const Job job) {
  if (*job.scratch.going_ahead == 0) return;
  for_each_thread(job.entries, [&](std::int32_t entry) {
    if (job.plan.lengths[entry] == 0 || is_frozen(*job.tables.step, job.plan.tables[entry])) return;
    job.tables.tables[job.plan.tables[entry]].mark_changed(job.plan.rows[entry]);
  });
}

template <class emb_t, class grad_t, class Optimizer, class Tuning>
Status run(const Layout& layout, const calls::Backward<emb_t, grad_t, Optimizer>& call, const Queue<Tuning>& queue) {
  const auto finish = [&](const Summing<grad_t>& job) -> Status {
    TBE_DETAIL_TRY(step_where_rows_are(job, queue, [&](const Summing<grad_t>& part) {
      return reduce_runs(layout, part, StepTables<emb_t, Optimizer>{part.tables, call.optimizer}, queue);
    }));
    TBE_DETAIL_TRY(each_stretch<CounterHook>(call.optimizer, layout.table_count(), [&](const auto& own, Range among) {
      const WriteStateThrough write{job, among, std::decay_t<decltype(own)>::counter_slot};
      return job.tables.has_caches() ? run(ForEachCall<WriteStateThrough>{job.entries, write}, queue) : Status{};
    }));
    return call.marks_changes ? queue.launch_threads(mark_stepped_rows, job.entries, PlannedRuns(job)) : Status{};
  };
  return reduce(layout, call.reduction, StartStep{call.reduction.tables.step}, queue, finish);
}

TBE_CUDA_NAMESPACE_END
