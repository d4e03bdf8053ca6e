// Keyed and cached tables on two streams, and in graphs.
#include <deque>
#include <thread>

#include "../backend/keyed_tables.hpp"
#include "runtime_hooks.cuh"
#include "streams.cuh"

namespace test::prefetch {

constexpr int samples = 6;
constexpr std::size_t ids_in_batch = 4 * samples;

tbe::Layout layout_with(std::int64_t cache_rows) {
  std::vector<tbe::Table> tables{{"rows", 60, 4}, keyed_table(40, 4)};
  for (tbe::Table& table : tables) {
    if (cache_rows != 0) table.placement = tbe::Placement::cached;
    table.cache_rows = cache_rows;
  }
  return tbe::Layout(tables);
}

Input next_input(Random& random) {
  Input input({}, {0});
  for (std::size_t id = 0; id < ids_in_batch; ++id) {
    input.indices.push_back(random.below(60));
    if (id % 2 == 1) input.offsets.push_back(input.offsets.back() + 2);
  }
  return input;
}

Floats tables_of(const KeyedBags& bags) {
  bags.synchronize();
  Floats all(240);
  bags.read_rows(0, 0, all);
  for (const auto& [key, row] : rows_by_key(bags, 1)) {
    all.push_back(static_cast<float>(key));
    all.insert(all.end(), row.begin(), row.end());
  }
  return all;
}

/// The host never waits. With `ahead_first` each prefetch runs before the step beside it, and otherwise after.
Floats trained_on_two_streams(std::int64_t cache_rows, bool ahead_first) {
  constexpr std::size_t steps = 10;
  const Stream main;
  const Stream side;
  KeyedBags bags(layout_with(cache_rows), {}, main.handle);
  bags.initialize(tbe::Uniform{-1, 1});
  Random random;
  std::deque<KeyedBatch> inputs;
  while (inputs.size() <= steps) inputs.emplace_back(next_input(random));
  const Mirror<float> values(8 * samples);
  tbe::PlanBuffer plans[2];
  bags.prefetch(inputs[0].batch, plans[0]);
  for (std::size_t step = 0; step < steps; ++step) {
    const auto prefetch = [&] {
      side.wait_for(main);
      bags.prefetch(inputs[step + 1].batch, plans[(step + 1) % 2], tbe::Cuda(side.handle));
      main.wait_for(side);
    };
    if (ahead_first) prefetch();
    bags.forward(plans[step % 2], values.span());
    bags.backward(plans[step % 2], values.span());
    if (!ahead_first) prefetch();
  }
  return tables_of(bags);
}

TEST_CASE("a prefetch on a second stream gives the same bits whether it runs before or after the step beside it") {
  const Floats expected = trained_on_two_streams(0, true);
  require_same_bits(trained_on_two_streams(0, false), expected);
  for (const int cache_rows : {5, 20}) {
    for (const bool ahead_first : {false, true})
      require_same_bits(trained_on_two_streams(cache_rows, ahead_first), expected);
  }
}

TEST_CASE("a prefetch on another thread's own stream spares the step that is still queued on this one's") {
  const auto trained = [](bool on_two_threads) {
    KeyedBags bags(layout_with(5), {}, cudaStreamPerThread);
    bags.initialize(tbe::Uniform{-1, 1});
    Random random;
    std::deque<KeyedBatch> inputs;
    while (inputs.size() < 5) inputs.emplace_back(next_input(random));
    const Mirror<float> values(8 * samples);
    tbe::PlanBuffer plans[2];
    for (tbe::PlanBuffer& plan : plans) bags.reserve({ids_in_batch, samples}, plan);
    bags.prefetch(inputs[0].batch, plans[0]);
    for (std::size_t step = 0; step + 1 < inputs.size(); ++step) {
      bags.synchronize();
      bags.forward(plans[step % 2], values.span());
      bags.backward(plans[step % 2], values.span());
      tbe::Status status;
      const auto prefetch = [&] {
        status = finished(bags, bags.try_prefetch(inputs[step + 1].batch, plans[(step + 1) % 2]));
      };
      on_two_threads ? std::thread(prefetch).join() : prefetch();
      require_ok(status);
    }
    return tables_of(bags);
  };
  require_same_bits(trained(true), trained(false));
}

/// Runs the kernels of each prefetch among those of the step beside it, in an order that `seed` picks. The interpreter
/// runs only what is waited for, and so follows that order. A GPU picks its own.
template <class emb_t, class Optimizer>
Floats trained_in_shuffled_order(const Optimizer& optimizer, std::uint64_t seed) {
  constexpr std::size_t steps = 8;
  constexpr std::size_t ids = 3 * 24;
  std::vector<tbe::Table> tables{{"cached", 120, 4}, keyed_table(44, 4), keyed_table(50, 4)};
  for (const std::size_t table : {0, 2}) {
    tables[table].placement = tbe::Placement::cached;
    tables[table].cache_rows = 26;
  }
  tables[0].cache_eviction = tbe::Eviction::lfu;
  tables[1].keys->admit_after = 2;
  tables[1].keys->evict_after = 3;
  const Stream main;
  const Stream side;
  tbe::EmbeddingBags<std::int32_t, emb_t, Optimizer, tbe::Sum, tbe::Cuda> bags(tbe::Layout(tables), optimizer,
                                                                               main.handle);
  bags.initialize(0, tbe::Uniform{-1, 1});
  Random random;
  std::deque<MirroredBatch<std::int32_t>> inputs;
  while (inputs.size() <= steps) {
    Ints keys(ids);
    for (std::int64_t& key : keys) key = random.below(random.below(2) == 0 ? 20 : 120);
    inputs.emplace_back(singles(keys));
  }
  const Mirror<float> gradient(random.values(4 * ids));
  const Mirror<float> output(4 * ids);
  tbe::PlanBuffer plans[2];
  bags.reserve({ids, ids / 3});
  for (tbe::PlanBuffer& plan : plans) bags.reserve({ids, ids / 3}, plan);
  bags.prefetch(inputs[0].batch, plans[0]);
  bags.synchronize();

  Floats all;
  Random order(seed);
  std::deque<cudaEvent_t> marks[2];
  for (std::size_t step = 0; step < steps; ++step) {
    {
      const AfterEachLaunch mark([&](cudaStream_t stream) {
        cudaEvent_t& event = marks[stream == side.handle ? 1 : 0].emplace_back();
        require_success(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
        require_success(cudaEventRecord(event, stream));
      });
      bags.prefetch(inputs[step + 1].batch, plans[(step + 1) % 2], tbe::Cuda(side.handle));
      bags.forward(plans[step % 2], output.span());
      bags.backward(plans[step % 2], gradient.span());
    }
    REQUIRE((!marks[0].empty() && !marks[1].empty()));
    while (const auto left = static_cast<int>(marks[0].size() + marks[1].size())) {
      const int drawn = seed == 0 ? 0 : static_cast<int>(order.below(left));
      std::deque<cudaEvent_t>& next = marks[drawn < static_cast<int>(marks[0].size()) ? 0 : 1];
      require_success(cudaEventSynchronize(next.front()));
      require_success(cudaEventDestroy(next.front()));
      next.pop_front();
    }
    for (const float value : output.floats()) all.push_back(value);
  }
  REQUIRE(bags.key_counts(2).evicted > 0);
  REQUIRE(bags.cache_counts(2).write_backs > 0);
  REQUIRE(bags.cache_counts(2).refused > 0);
  for (int table = 0; table < 3; ++table) {
    Floats rows(4 * static_cast<std::size_t>(bags.layout().table(table).rows));
    bags.read_rows(table, 0, rows);
    all.insert(all.end(), rows.begin(), rows.end());
  }
  return all;
}

TEST_CASE("the kernels of a prefetch and of the step beside it give the same bits in any order") {
  tbe::GlobalDecayAdagrad decaying;
  decaying.weight_decay = 0.1F;
  const Floats rounded = trained_in_shuffled_order<tbe::Half>(tbe::Adam{}, 0);
  const Floats decayed = trained_in_shuffled_order<float>(decaying, 0);
  for (std::uint64_t seed = 1; seed <= (TBE_FULL_TESTS ? 20 : 6); ++seed) {
    INFO("seed " << seed);
    require_same_bits(trained_in_shuffled_order<tbe::Half>(tbe::Adam{}, seed), rounded);
    require_same_bits(trained_in_shuffled_order<float>(decaying, seed), decayed);
  }
}

TEST_CASE("a captured step admits keys and fills caches") {
  const bool prefetches = GENERATE(false, true);
  const Stream stream;
  KeyedBags captured(layout_with(9), {}, stream.handle);
  KeyedBags direct(layout_with(0));
  Random random;
  Mirror<std::int64_t> ids(ids_in_batch);
  const Mirror<std::int32_t> offsets(next_input(random).offsets);
  const tbe::Batch<std::int64_t> batch{ids.span(), offsets.span()};
  const Mirror<float> output(8 * samples);
  const Mirror<float> gradient(random.values(8 * samples));
  tbe::PlanBuffer plan;
  tbe::PlanBuffer direct_plan;
  captured.reserve({ids_in_batch, samples});
  captured.reserve({ids_in_batch, samples}, plan);
  const Graph graph(stream, [&] {
    if (prefetches) {
      captured.prefetch(batch, plan);
      captured.forward(plan, output.span());
      captured.backward(plan, gradient.span());
    } else {
      captured.forward(batch, output.span());
      captured.backward(batch, gradient.span());
    }
  });
  for (int step = 0; step < 10; ++step) {
    ids.set(next_input(random).indices);
    graph.replay();
    captured.synchronize();
    if (prefetches) direct.prefetch(batch, direct_plan);
    require_ok(finished(direct, prefetches ? direct.try_backward(direct_plan, gradient.span())
                                           : direct.try_backward(batch, gradient.span())));
  }
  require_same_bits(tables_of(captured), tables_of(direct));
  REQUIRE(captured.key_counts(1).evicted > 0);
  REQUIRE(captured.cache_counts(0).write_backs > 0);
}

}  // namespace test::prefetch
