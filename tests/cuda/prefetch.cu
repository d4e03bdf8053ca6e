// Keyed and cached tables on two streams, and in graphs.
#include <deque>

#include "../backend/keyed_tables.hpp"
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
