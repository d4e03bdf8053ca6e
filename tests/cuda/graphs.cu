// Graphs that are replayed in another order than they were captured in, or side by side.
#include <deque>

#include "../backend/keyed_tables.hpp"
#include "runtime_hooks.cuh"
#include "streams.cuh"

namespace test::graphs {

constexpr int samples = 6;
constexpr std::size_t ids_in_batch = 2 * samples;
constexpr std::size_t floats = 4 * ids_in_batch;

/// Neither the keys nor the caches have room for two whole batches, and LFU prefers to evict the newest rows.
tbe::Layout tight_layout() {
  std::vector<tbe::Table> tables{{"rows", 40, 4}, keyed_table(10, 4)};
  tables[1].keys->eviction = tbe::Eviction::lfu;
  for (tbe::Table& table : tables) {
    table.placement = tbe::Placement::cached;
    table.cache_rows = 8;
    table.cache_eviction = tbe::Eviction::lfu;
  }
  return tbe::Layout(tables);
}

Ints next_ids(Random& random) {
  Ints ids(ids_in_batch);
  for (std::int64_t& id : ids) id = random.below(random.below(2) == 0 ? 4 : 40);
  return ids;
}

/// The loop of docs/cache.md, whose calls are either made or replayed.
class Loop {
 public:
  explicit Loop(bool replays) : replays_(replays) {
    bags_.initialize(tbe::Uniform{-1, 1});
    bags_.reserve({ids_in_batch, samples});
  }

  tbe::PlanBuffer& plan(std::size_t buffer) { return buffers_[buffer].plan; }
  void stop_replaying() { replays_ = false; }

  /// A buffer is reserved and captured when it is first used, and so after the graphs of the earlier ones.
  void prefetch(std::size_t buffer) {
    Buffer& own = buffers_[buffer];
    own.ids.set(next_ids(random_));
    const auto call = [&] { bags_.prefetch({own.ids.span(), offsets_.span()}, own.plan, tbe::Cuda(side_.handle)); };
    if (replays_ && !own.prefetch) {
      bags_.reserve({ids_in_batch, samples}, own.plan);
      bags_.synchronize();
      own.prefetch.emplace(side_, call);
    }
    replays_ ? own.prefetch->replay() : call();
    require_success(cudaDeviceSynchronize());
  }

  void prefetch_directly(std::size_t buffer) {
    const bool replays = std::exchange(replays_, false);
    prefetch(buffer);
    replays_ = replays;
  }

  void step(std::size_t buffer) {
    Buffer& own = buffers_[buffer];
    const auto call = [&] {
      bags_.forward(own.plan, values_.span());
      bags_.backward(own.plan, values_.span());
    };
    if (replays_ && !own.step) own.step.emplace(main_, call);
    replays_ ? own.step->replay() : call();
    bags_.synchronize();
    for (const float value : values_.floats()) seen_.push_back(value);
    for (const std::int64_t key : bags_.keys(1)) seen_.push_back(static_cast<float>(key));
  }

  Floats outcome() {
    REQUIRE(bags_.key_counts(1).evicted > 0);
    REQUIRE(bags_.cache_counts(0).refused > 0);
    Floats rows(160);
    bags_.read_rows(0, 0, rows);
    seen_.insert(seen_.end(), rows.begin(), rows.end());
    return seen_;
  }

 private:
  struct Buffer {
    Mirror<std::int64_t> ids{ids_in_batch};
    tbe::PlanBuffer plan;
    std::optional<Graph> prefetch;
    std::optional<Graph> step;
  };

  bool replays_;
  Stream main_;
  Stream side_;
  KeyedBags bags_{tight_layout(), {}, main_.handle};
  Random random_;
  Mirror<std::int32_t> offsets_{singles(Ints(ids_in_batch)).offsets};
  Mirror<float> values_{floats};
  Buffer buffers_[3];
  Floats seen_;
};

TEST_CASE("a replayed prefetch spares the plans that are live when it runs, as a call does") {
  const int history = GENERATE(0, 1, 2, 3);
  const auto outcome = [&](bool replays) {
    Loop loop(replays);
    if (history != 0) loop.prefetch_directly(2);
    loop.prefetch(0);
    for (std::size_t step = 0; step < 8; ++step) {
      if (step == 3 && history == 1) loop.plan(2).clear();
      if (step == 3 && history == 2) loop.plan(2) = {};
      if (step == 3 && history == 3) loop.prefetch_directly(2);
      if (step == 6) loop.stop_replaying();
      loop.prefetch((step + 1) % 2);
      loop.step(step % 2);
    }
    if (history == 3) loop.step(2);
    return loop.outcome();
  };
  require_same_bits(outcome(true), outcome(false));
}

TEST_CASE("an owner whose prefetch has been captured refuses a buffer that it cannot list, until another goes") {
  const Stream stream;
  KeyedBags bags(tbe::Layout({keyed_table(4, 4)}), {}, stream.handle);
  const KeyedBatch input(singles({1}));
  std::deque<tbe::PlanBuffer> plans(33);
  bags.prefetch(input.batch, plans[0]);
  const Graph graph(stream, [&] { bags.prefetch(input.batch, plans[0]); });
  for (std::size_t plan = 1; plan < 32; ++plan) bags.prefetch(input.batch, plans[plan]);
  require_error(bags.try_prefetch(input.batch, plans[32]), tbe::Code::limit_exceeded, {"32 buffers"});
  plans[5] = {};
  require_ok(finished(bags, bags.try_prefetch(input.batch, plans[32])));
}

TEST_CASE("within one graph, a prefetch on another stream keeps its order with a lookup") {
  const bool prefetches_first = GENERATE(false, true);
  const Stream main;
  const Stream side;
  tbe::Keys keys;
  keys.initial = tbe::Uniform{1, 2};
  KeyedBags bags(tbe::Layout({keyed_table(4, 1, keys)}), {}, main.handle);
  const KeyedBatch input(singles({7}));
  const Mirror<float> output(1);
  tbe::PlanBuffer plan;
  bags.reserve({1, 1}, plan);
  const bool looks_up_on_side = GENERATE(false, true);
  const tbe::Cuda looking((looks_up_on_side ? side : main).handle);
  const tbe::Cuda prefetching((looks_up_on_side ? main : side).handle);
  Graph(main, [&] {
    side.wait_for(main);
    if (prefetches_first) bags.prefetch(input.batch, plan, prefetching);
    bags.forward(input.batch, output.span(), looking);
    if (!prefetches_first) bags.prefetch(input.batch, plan, prefetching);
    main.wait_for(side);
  }).replay();
  bags.synchronize();
  REQUIRE((output.floats()[0] != 0) == prefetches_first);
}

/// Captures some work as a graph for each of its kernels, so that other work can be run between any two.
class CutGraph {
 public:
  template <class Work>
  CutGraph(const Stream& stream, Work work) : stream_(stream.handle) {
    const AfterEachLaunch cut([&](cudaStream_t /*stream*/) {
      end_part();
      begin_part();
    });
    begin_part();
    work();
    end_part();
  }
  ~CutGraph() {
    for (const cudaGraphExec_t part : parts_) cudaGraphExecDestroy(part);
  }

  template <class Between>
  void replay(Between between) const {
    for (const cudaGraphExec_t part : parts_) {
      require_success(cudaGraphLaunch(part, stream_));
      require_success(cudaDeviceSynchronize());
      between();
      require_success(cudaDeviceSynchronize());
    }
  }

 private:
  void begin_part() { require_success(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal)); }
  void end_part() {
    cudaGraph_t graph = nullptr;
    require_success(cudaStreamEndCapture(stream_, &graph));
    require_success(cudaGraphInstantiateWithFlags(&parts_.emplace_back(), graph, 0));
    require_success(cudaGraphDestroy(graph));
  }

  cudaStream_t stream_;
  std::vector<cudaGraphExec_t> parts_;
};

TEST_CASE("the graph of a lookup may run beside other lookups, whichever stream captured them") {
  const int kind = GENERATE(0, 1, 2, 3);
  const bool other_is_graph = GENERATE(false, true);
  const Stream stream;
  KeyedBags bags(tight_layout(), {}, stream.handle);
  bags.initialize(tbe::Uniform{-1, 1});
  const Ints ids[2] = {{0, 1, 2, 3, 4, 5, 6, 7}, {7, 6, 5, 4, 3, 2, 1, 0}};
  require_ok(step_on(bags, singles({0, 1, 2, 3, 4, 5, 6, 7, 0, 1, 2, 3, 4, 5, 6, 7})));
  std::deque<KeyedBatch> inputs;
  std::deque<RowList<std::int64_t>> lists;
  std::deque<Mirror<float>> outputs;
  for (const int side : {0, 1}) {
    Input input = singles(ids[side]);
    if (kind == 1) input.sizes = {2 + 4 * side, 6 - 4 * side};
    input.ranks = kind == 1 ? 1 : 0;
    inputs.emplace_back(input);
    lists.emplace_back(Ints(8, side), ids[side]);
    outputs.emplace_back(Floats(kind == 2 ? 8 : 32));
  }
  const Mirror<float> gradient(Random().values(32));
  const auto look_up = [&](std::size_t side) {
    if (kind <= 1) bags.forward(inputs[side].batch, outputs[side].span());
    if (kind == 2) bags.weight_gradient(inputs[side].batch, gradient.span(), outputs[side].span());
    if (kind == 3) bags.gather_rows(lists[side].ids(), outputs[side].span());
  };
  look_up(0);
  bags.synchronize();
  const Floats expected = outputs[0].floats();
  outputs[0].set(Floats(expected.size()));

  const CutGraph first(stream, [&] { look_up(0); });
  const Graph second(stream, [&] { look_up(1); });
  first.replay([&] { other_is_graph ? second.replay() : look_up(1); });
  require_same_bits(outputs[0].floats(), expected);

  const std::size_t bytes = bags.workspace_bytes();
  const Graph again(stream, [&] { look_up(1); });
  REQUIRE(bags.workspace_bytes() == bytes);
}

}  // namespace test::graphs
