// A trainer and a server, and every call that they have, in a seeded order. Tests disturb the calls in some way, and
// compare the outcome with that of a walk that nothing disturbed.
#pragma once

#include <algorithm>
#include <optional>
#include <string>
#include <vector>

#include "ledger.hpp"
#include "row_lists.hpp"
#include "whole_model.hpp"

namespace test::call_walk {

/// Whatever a call takes is made beforehand, so that only the library allocates during one.
struct World {
  World(std::uint64_t seed, int samples, const Device& on)  // NOLINT(modernize-pass-by-value): it is used again.
      : device(on),
        random(seed),
        fixed(random.batch(id_ranges, {samples, longest_bag, true, 0, true})),
        variable(random.batch(id_ranges, {samples, longest_bag, false, 3})),
        gradient(random.values(static_cast<std::size_t>(3 * samples) * widest_output)),
        output(Floats(gradient.span().size())) {
    training.allocator = serving.allocator = ledger.allocator();
    training.track_changes = true;
  }

  static constexpr int longest_bag = 4;
  static constexpr std::size_t widest_output = 300;
  static constexpr std::size_t listed_floats = 5 + 40 + 5 + 40 + 3;
  static constexpr int keyed = 1;

  static tbe::Layout model_layout() {
    std::vector<tbe::Table> tables{{"plain", 30, 5}, {"keyed", 12, 40}, {"far", 20, 3}};
    tables[keyed].keys = tbe::Keys{};
    tables[2].placement = tbe::Placement::managed;
    tables[keyed].placement = tbe::Placement::cached;
    tables[keyed].cache_rows = 5;
    return {tables, {0, 1, 2, 0, 1}};
  }

  /// The start of `values`, as much as the batch's output takes.
  template <class Owner>
  static tbe::Span<float> sized(const Mirror<float>& values, const Owner& owner, const tbe::Batch<int>& batch) {
    tbe::Shape shape;
    return {values.span().data(), owner.try_output_shape(batch, shape).ok() ? shape.size() : 0};
  }
  tbe::Span<float> gradient_of(const MirroredBatch<int>& input) const { return sized(gradient, *bags, input.batch); }
  tbe::Span<float> output_of(const MirroredBatch<int>& input) const { return sized(output, *bags, input.batch); }
  tbe::Span<float> outputs(std::size_t count) const { return {output.span().data(), count}; }
  tbe::Span<const float> values(std::size_t count) const { return {gradient.span().data(), count}; }
  /// A plan may have pinned every row of the keyed table, which would leave none for an update.
  tbe::Status unpin() {
    plan.clear();
    return bags->try_synchronize();
  }

  Ledger ledger;
  Device device;
  Random random;
  tbe::Layout layout = model_layout();
  /// The keyed table meets more keys than it can hold.
  tbe::Layout id_ranges{{{"plain", 30, 5}, {"keyed", 25, 40}, {"far", 20, 3}}, {0, 1, 2, 0, 1}};
  per_table::Optimizers optimizers{tbe::Adam{}, tbe::RowwiseAdagrad{}, example::CowClip{}};
  std::vector<tbe::RowFormat> formats{tbe::RowFormat::int8, tbe::RowFormat::int4, tbe::RowFormat::fp16};
  std::vector<tbe::Distribution> distributions{tbe::Normal{}, tbe::Uniform{}, tbe::TruncatedNormal{}};
  tbe::TrainingOptions training;
  tbe::QuantizedOptions serving;
  MirroredBatch<int> fixed;
  MirroredBatch<int> variable;
  Mirror<float> gradient;
  Mirror<float> output;
  Mirror<double> norm{1};
  RowList<> listed{{0, keyed, 0, keyed, 2}, {7, 1000, 2, 3, 19}};
  RowList<> erased{{keyed, keyed}, {1000, 5}};
  Floats host_rows = random.values(15);
  Bytes host_bytes = Bytes(18);
  std::vector<std::int64_t> keys;

  std::optional<WholeModel<>> bags;
  std::optional<Served> served;
  tbe::PlanBuffer plan;
  tbe::GradientBuffer padded;
  tbe::GradientBuffer compact{tbe::Compact{}};
  tbe::GradientBuffer total{tbe::Compact{}};
  tbe::UpdateBuffer update;
  tbe::ChangedRows changed;
};

struct Call {
  const char* name;
  tbe::Status (*run)(World&);
};

/// Calls that belong together, such as a plan and its step.
using Calls = std::vector<Call>;

#define TBE_TEST_CALL(...)                                             \
  Call {                                                               \
#__VA_ARGS__, [](World & w) -> tbe::Status { return __VA_ARGS__; } \
  }

inline Calls creations() {
  return {TBE_TEST_CALL(WholeModel<>::try_create(w.bags, w.layout, w.optimizers, w.training, w.device)),
          TBE_TEST_CALL(Served::try_create(w.served, w.layout, w.formats, w.serving, w.device))};
}

inline std::vector<Calls> steps() {
  return {{TBE_TEST_CALL(w.bags->try_forward(w.variable.batch, w.output_of(w.variable))),
           TBE_TEST_CALL(w.bags->try_backward(w.variable.batch, w.gradient_of(w.variable)))},
          {TBE_TEST_CALL(w.bags->try_forward(w.fixed.batch, w.output_of(w.fixed))),
           TBE_TEST_CALL(w.bags->try_weight_gradient(w.fixed.batch, w.gradient_of(w.fixed),
                                                     w.outputs(w.fixed.batch.indices.size()))),
           TBE_TEST_CALL(w.bags->try_skip_if_not_finite(w.gradient_of(w.fixed))),
           TBE_TEST_CALL(w.bags->try_backward(w.fixed.batch, w.gradient_of(w.fixed)))},
          {TBE_TEST_CALL(w.bags->try_plan(w.variable.batch, w.plan)),
           TBE_TEST_CALL(w.bags->try_backward(w.plan, w.gradient_of(w.variable)))},
          {TBE_TEST_CALL(w.bags->try_forward(w.fixed.batch, w.output_of(w.fixed), w.plan)),
           TBE_TEST_CALL(w.bags->try_backward(w.plan, w.gradient_of(w.fixed)))},
          {TBE_TEST_CALL(w.bags->try_prefetch(w.variable.batch, w.plan)),
           TBE_TEST_CALL(w.bags->try_forward(w.plan, w.output_of(w.variable))),
           TBE_TEST_CALL(w.bags->try_backward(w.plan, w.gradient_of(w.variable)))},
          {TBE_TEST_CALL(w.bags->try_sparse_backward(w.fixed.batch, w.gradient_of(w.fixed), w.padded)),
           TBE_TEST_CALL(w.bags->try_sparse_backward(w.variable.batch, w.gradient_of(w.variable), w.compact)),
           TBE_TEST_CALL(w.bags->try_merge({w.padded, w.compact}, w.total)),
           TBE_TEST_CALL(w.bags->try_gradient_norm(w.total, w.norm.span().data())),
           TBE_TEST_CALL(w.bags->try_clip_by_norm(w.total, {0.5F})),
           TBE_TEST_CALL(w.bags->try_apply({w.total, w.padded, w.compact}))},
          {TBE_TEST_CALL(w.bags->try_reserve({500, 20, 4})), TBE_TEST_CALL(w.bags->try_reserve({500, 20, 4}, w.plan))}};
}

inline Calls settings() {
  return {TBE_TEST_CALL(w.bags->try_set_pooling(0, tbe::Mean{})),
          TBE_TEST_CALL(w.bags->try_set_pooling(3, tbe::Max{true})),
          TBE_TEST_CALL(w.bags->try_set_pooling(4, tbe::Sequence{World::longest_bag})),
          TBE_TEST_CALL(w.bags->try_set_learning_rate(0.05F)),
          TBE_TEST_CALL(w.bags->try_set_rate_factor(1, 2)),
          TBE_TEST_CALL(w.bags->try_set_frozen(2, true)),
          TBE_TEST_CALL(w.bags->try_set_gradient_scale(0.5F)),
          TBE_TEST_CALL(w.bags->try_set_max_gradient(0.4F)),
          TBE_TEST_CALL(w.bags->try_set_rounding(tbe::Rounding::nearest)),
          TBE_TEST_CALL(w.bags->try_set_step(100)),
          TBE_TEST_CALL(w.bags->try_set_seed(7))};
}

template <class Result, class Owner>
tbe::Status read(const Owner& owner, tbe::Status (Owner::*call)(Result&, tbe::OptionalDevice<Device>) const) {
  Result result;
  return (owner.*call)(result, {});
}

inline std::vector<Calls> rows_of_trainer() {
  return {{TBE_TEST_CALL(w.bags->try_initialize(tbe::Uniform{-1, 1}))},
          {TBE_TEST_CALL(w.bags->try_initialize(0, tbe::Normal{}))},
          {TBE_TEST_CALL(w.bags->try_initialize_each(w.distributions))},
          {TBE_TEST_CALL(w.bags->try_initialize_rows(w.listed.ids(), tbe::Normal{}))},
          {TBE_TEST_CALL(w.bags->try_write_rows(0, 4, w.host_rows))},
          {TBE_TEST_CALL(w.bags->try_read_rows(2, 1, w.host_rows))},
          {TBE_TEST_CALL(w.bags->try_gather_rows(w.listed.ids(), w.outputs(World::listed_floats)))},
          {TBE_TEST_CALL(w.unpin()),
           TBE_TEST_CALL(w.bags->try_update_rows(w.listed.ids(), w.values(World::listed_floats), {true}))},
          {TBE_TEST_CALL(w.unpin()),
           TBE_TEST_CALL(w.bags->try_prepare_update(w.listed.ids(), w.values(World::listed_floats), w.update)),
           TBE_TEST_CALL(w.bags->try_commit(w.update))},
          {TBE_TEST_CALL(w.bags->try_changed_rows(w.changed)), TBE_TEST_CALL(w.bags->try_mark_published())},
          {TBE_TEST_CALL(w.bags->try_keys(World::keyed, w.keys))},
          {TBE_TEST_CALL(w.bags->try_warm(w.listed.ids())), TBE_TEST_CALL(w.bags->try_flush())},
          {TBE_TEST_CALL(w.bags->try_erase(w.erased.ids()))},
          {TBE_TEST_CALL(w.bags->try_grow(World::keyed, 18))},
          {TBE_TEST_CALL(read(*w.bags, &WholeModel<>::try_step_record))},
          {TBE_TEST_CALL(w.bags->try_poll()), TBE_TEST_CALL(w.bags->try_synchronize())}};
}

inline std::vector<Calls> calls_of_server() {
  return {{TBE_TEST_CALL(w.served->try_forward(w.variable.batch, w.sized(w.output, *w.served, w.variable.batch)))},
          {TBE_TEST_CALL(w.served->try_write_rows(0, 4, w.host_rows))},
          {TBE_TEST_CALL(w.served->try_read_rows(2, 1, w.host_rows))},
          {TBE_TEST_CALL(w.served->try_read_encoded_rows(0, 4, w.host_bytes)),
           TBE_TEST_CALL(w.served->try_write_encoded_rows(0, 20, w.host_bytes))},
          {TBE_TEST_CALL(w.served->try_quantize(2, 3, tbe::MatrixView<const float>{w.values(12).data(), 4, 3}))},
          {TBE_TEST_CALL(w.served->try_dequantize(0, 3, {w.outputs(20).data(), 4, 5}))},
          {TBE_TEST_CALL(w.served->try_gather_rows(w.listed.ids(), w.outputs(World::listed_floats)))},
          {TBE_TEST_CALL(w.served->try_update_rows(w.listed.ids(), w.values(World::listed_floats)))},
          {TBE_TEST_CALL(w.served->try_prepare_update(w.listed.ids(), w.values(World::listed_floats), w.update)),
           TBE_TEST_CALL(w.served->try_commit(w.update, {1, 3}))},
          {TBE_TEST_CALL(w.served->try_prefetch(w.variable.batch, w.plan)),
           TBE_TEST_CALL(w.served->try_forward(w.plan, w.sized(w.output, *w.served, w.variable.batch)))},
          {TBE_TEST_CALL(w.served->try_erase(w.erased.ids()))},
          {TBE_TEST_CALL(w.served->try_grow(World::keyed, 18))},
          {TBE_TEST_CALL(read<tbe::SkippedIds, Served::TableOwner>(*w.served, &Served::try_skipped_ids))}};
}

#undef TBE_TEST_CALL

/// Every call on the two owners, once they have been made.
inline Calls shuffled_calls(std::uint64_t seed) {
  std::vector<Calls> groups;
  for (const std::vector<Calls>& some : {steps(), rows_of_trainer(), calls_of_server()})
    groups.insert(groups.end(), some.begin(), some.end());
  for (const Call& call : settings()) groups.push_back({call});
  Random random(seed);
  for (std::size_t left = groups.size(); left > 1; --left) std::swap(groups[left - 1], groups[random.below(left)]);
  Calls calls;
  for (const Calls& group : groups) calls.insert(calls.end(), group.begin(), group.end());
  return calls;
}

template <class Values>
void append(Floats& all, const Values& values) {
  for (const auto value : values) all.push_back(static_cast<float>(value));
}

template <class Owner>
void append_rows_and_keys(Floats& all, const Owner& owner) {
  owner.synchronize();
  append(all, std::vector{owner.layout().total_dim()});
  for (int table = 0; table < owner.layout().table_count(); ++table) append(all, per_table::table_of(owner, table));
  append(all, owner.keys(World::keyed));
  const tbe::KeyCounts counts = owner.key_counts(World::keyed);
  append(all, Ints{counts.admitted, counts.evicted, counts.refused});
}

/// All that a failed call must leave as it was.
inline Floats state_of(World& world) {
  Floats all;
  if (world.served) append_rows_and_keys(all, *world.served);
  if (!world.bags) return all;
  append_rows_and_keys(all, *world.bags);
  const tbe::StepRecord record = world.bags->step_record();
  append(all, Ints{record.step, record.skip, record.skipped_steps, static_cast<std::int64_t>(record.seed)});
  append(all, Floats{record.lr, record.gradient_scale, record.max_gradient});
  for (int table = 0; table < world.layout.table_count(); ++table) {
    world.bags->with_memory(table, [&](const tbe::TableMemory<float>& memory) {
      for (const tbe::Span<float> slot : memory.state) append(all, to_host<float>(slot));
      append(all, to_host<std::uint8_t>({reinterpret_cast<std::uint8_t*>(memory.changed.data()), 4}));
    });
  }
  return all;
}

/// That, and what the calls have given out.
inline Floats outcome_of(World& world) {
  Floats all = state_of(world);
  append(all, world.output.floats());
  append(all, world.host_rows);
  append(all, to_host(world.changed.ids().rows));
  return all;
}

class Walk {
 public:
  explicit Walk(std::uint64_t seed, int samples = 3) : seed_(seed), samples_(samples), calls_(creations()) {
    const Calls rest = shuffled_calls(seed);
    calls_.insert(calls_.end(), rest.begin(), rest.end());
    World world(seed, samples, make_device());
    for (const Call& call : calls_) {
      INFO("seed " << seed << ": " << call.name);
      require_ok(call.run(world));
      outcomes_.push_back(outcome_of(world));
    }
  }

  /// Makes each call through `disturbed(call, world)`. One that fails must have run out of memory, changed nothing,
  /// and succeed when it is made again. Returns how many did.
  template <class Disturbed>
  int failures(const Device& device, const Disturbed& disturbed) const {
    World world(seed_, samples_, device);
    int failed = 0;
    for (std::size_t place = 0; place < calls_.size(); ++place) {
      const Call& call = calls_[place];
      INFO("seed " << seed_ << ": " << call.name);
      if (const tbe::Status status = disturbed(call, world); !status.ok()) {
        ++failed;
        require_error(status, tbe::Code::out_of_memory, {"cannot allocate"});
        Floats before = place == 0 ? Floats{} : outcomes_[place - 1];
        const Floats after = state_of(world);
        before.resize(after.size());
        require_same_bits(after, before);
        require_ok(call.run(world));
      }
      require_same_bits(outcome_of(world), outcomes_[place]);
    }
    world.bags.reset();
    world.served.reset();
    world.plan = {};
    world.padded = {};
    world.compact = {};
    world.total = {};
    world.update = {};
    world.changed = {};
    REQUIRE(world.ledger.live_bytes == 0);
    return failed;
  }

  /// Lets `limited(call, world, allowed)` fail each call's first allocation, then its second, and so on to its last.
  /// Returns the number of failures.
  template <class Limited>
  int failures_at_each_allocation(const Limited& limited) const {
    int total = 0;
    for (std::size_t allowed = 0;; ++allowed) {
      INFO(allowed << " allocations allowed");
      const int failed =
          failures(make_device(), [&](const Call& call, World& world) { return limited(call, world, allowed); });
      if (failed == 0) return total;
      total += failed;
    }
  }

 private:
  std::uint64_t seed_;
  int samples_;
  Calls calls_;
  std::vector<Floats> outcomes_;
};

inline constexpr std::uint64_t seeds = TBE_FULL_TESTS ? 8 : Device::on_host ? 3 : 1;

}  // namespace test::call_walk
