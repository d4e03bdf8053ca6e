// Owners with cached tables, against owners without. On the CPU the placement must change nothing.
#include <cmath>
#include <deque>
#include <list>

#include "keyed_tables.hpp"
#include "ledger.hpp"

namespace test::cached_tables {

constexpr bool has_caches = !Device::on_host;

tbe::Table cached(tbe::Table table, std::int64_t cache_rows, tbe::Eviction eviction = tbe::Eviction::lru) {
  if (cache_rows != 0) table.placement = tbe::Placement::cached;
  table.cache_rows = cache_rows;
  table.cache_eviction = eviction;
  return table;
}

/// One owner's way through a seeded mix of calls. `seen` collects all that they give.
class History {
 public:
  History(std::int64_t cache_rows, std::uint64_t seed)
      : random_(seed),
        bags_(tbe::Layout({cached({"rows", 40, 6}, cache_rows),
                           cached(keyed_table(25, 3), cache_rows, tbe::Eviction::lfu),
                           {"device", 40, 4}},
                          {0, 1, 2, 0}),
              {}, make_device()) {
    bags_.initialize(tbe::Uniform{-1, 1});
  }

  void take_turn() {
    constexpr std::array turns{&History::prefetch, &History::prefetch,  &History::prefetch,    &History::finish,
                               &History::finish,   &History::finish,    &History::drop,        &History::plain_step,
                               &History::bad_step, &History::overwrite, &History::look_around, &History::edit};
    (this->*turns[random_.below(turns.size())])();
  }

  Floats outcome() {
    while (!ahead_.empty()) finish();
    bags_.grow(1, 30);
    plain_step();
    for (const int table : {0, 1, 2}) {
      bags_.with_memory(table, [&](const tbe::TableMemory<float>& memory) {
        note(to_host<float>({memory.weights.data, memory.weights.shape().size()}));
        note(to_host<float>(memory.state[0]));
      });
    }
    return seen_;
  }

  tbe::CacheCounts counts() const { return bags_.cache_counts(0); }

 private:
  struct Planned {
    tbe::PlanBuffer plan;
    std::size_t outputs = 0;
  };

  void note(const Floats& values) { seen_.insert(seen_.end(), values.begin(), values.end()); }
  Input next_batch() { return random_.batch(ids_, {3, 4, random_.one_in(2), random_.below(2) * 2, true}); }

  void prefetch() {
    if (ahead_.size() == 3) finish();
    const KeyedBatch input(next_batch());
    Planned& planned = ahead_.emplace_back();
    planned.outputs = bags_.output_shape(input.batch).size();
    require_ok(finished(bags_, bags_.try_prefetch(input.batch, planned.plan)));
  }

  void finish() {
    if (ahead_.empty()) return;
    const Mirror<float> values(ahead_.front().outputs);
    bags_.forward(ahead_.front().plan, values.span());
    require_ok(finished(bags_, bags_.try_backward(ahead_.front().plan, values.span())));
    note(values.floats());
    ahead_.pop_front();
  }

  void drop() {
    if (!ahead_.empty()) ahead_.pop_back();
  }

  void plain_step() {
    const Input input = next_batch();
    const Floats output = looked_up(bags_, input);
    note(output);
    require_ok(step_on(bags_, input, output));
  }

  void bad_step() { require_error(step_on(bags_, Input({1, 2, 3, 40}, {0, 1, 2, 3, 4})), tbe::Code::bad_id, {"rows"}); }

  void overwrite() {
    const RowList<std::int64_t> list({0, 1}, {random_.below(40), random_.below(40)});
    require_ok(update(bags_, list.ids(), random_.values(9), {random_.one_in(2)}));
    bags_.write_rows(0, random_.below(38), random_.values(12));
  }

  void look_around() {
    const RowList<std::int64_t> list({0, 1, 0}, {random_.below(40), random_.below(40), random_.below(40)});
    note(gathered<float>(bags_, list.ids(), 15));
    require_ok(finished(bags_, bags_.try_warm(list.ids())));
    Floats rows(60);
    bags_.read_rows(0, random_.below(30), rows);
    note(rows);
    if (random_.one_in(3)) bags_.flush();
  }

  void edit() {
    const Floats values = random_.values(60);
    bags_.with_memory(0, [&](const tbe::TableMemory<float>& memory) {
      require_ok(bags_.device().copy(memory.weights.row(random_.below(30)), values.data(), 60 * sizeof(float)));
    });
  }

  Random random_;
  tbe::Layout ids_ = layout_of({6, 3, 4}, 40, {0, 1, 2, 0});
  KeyedBags bags_;
  std::deque<Planned> ahead_;
  Floats seen_;
};

TEST_CASE("a cache of any size changes no bit of a long history") {
  for (std::uint64_t seed = 1; seed <= (TBE_FULL_TESTS ? 4 : 1); ++seed) {
    Floats expected;
    for (const int cache_rows : {0, 2, 14}) {
      CAPTURE(seed, cache_rows);
      History history(cache_rows, seed);
      for (int turn = 0; turn < (TBE_FULL_TESTS ? 300 : 70); ++turn) history.take_turn();
      if (cache_rows == 0) expected = history.outcome();
      if (cache_rows != 0) require_same_bits(history.outcome(), expected);
      REQUIRE((history.counts().write_backs > 0) == (has_caches && cache_rows != 0));
      REQUIRE((history.counts().refused > 0) == (has_caches && cache_rows != 0));
    }
  }
}

/// The hits of an exact LRU that sees one id at a time.
class ExactLru {
 public:
  explicit ExactLru(std::size_t capacity) : capacity_(capacity) {}

  bool hit(std::int64_t id) {
    const auto [place, is_new] = places_.try_emplace(id);
    if (!is_new) order_.erase(place->second);
    place->second = order_.insert(order_.end(), id);
    if (order_.size() > capacity_) {
      places_.erase(order_.front());
      order_.pop_front();
    }
    return !is_new;
  }

 private:
  std::size_t capacity_;
  std::list<std::int64_t> order_;
  std::map<std::int64_t, std::list<std::int64_t>::iterator> places_;
};

#ifdef __CUDACC__
TEST_CASE("on Zipf ids the hit rate is within a point of an exact LRU's, and only missed rows move", "[large]") {
  constexpr std::int64_t rows = 20'000;
  constexpr int steps = 60;
  constexpr int batch_size = 500;
  std::vector<double> odds;
  for (int rank = 1; rank <= rows; ++rank) odds.push_back(std::pow(rank, -1.05));
  std::discrete_distribution<std::int64_t> zipf(odds.begin(), odds.end());
  std::mt19937_64 engine(1);
  KeyedBags bags(tbe::Layout({cached({"zipf", rows, 1}, rows / 10)}));
  ExactLru exact(rows / 10);
  double exact_hits = 0;
  for (int step = 0; step < steps; ++step) {
    Ints ids(batch_size);
    for (std::int64_t& id : ids) exact_hits += exact.hit(id = zipf(engine) * 7919 % rows) ? 1 : 0;
    require_ok(step_on(bags, singles(ids)));
  }
  const tbe::CacheCounts counts = bags.cache_counts(0);
  REQUIRE(counts.hits + counts.misses == steps * batch_size);
  REQUIRE(std::abs(counts.hit_rate() - exact_hits / (steps * batch_size)) < 0.01);
  REQUIRE(counts.loads == counts.misses);
  REQUIRE(counts.write_backs == counts.loads - rows / 10);
}

TEST_CASE("a forward fills nothing, only changed rows go back, and each policy keeps its own rows") {
  const tbe::Eviction eviction = GENERATE(tbe::Eviction::lru, tbe::Eviction::lfu);
  KeyedBags bags(tbe::Layout({cached({"items", 10, 2}, 2, eviction)}));
  looked_up(bags, singles({1, 2}));
  REQUIRE(bags.cache_counts(0).loads == 0);
  tbe::PlanBuffer plan;
  for (const std::int64_t id : {1, 1, 2, 3, 1})
    require_ok(finished(bags, bags.try_prefetch(KeyedBatch(singles({id})).batch, plan)));
  REQUIRE(bags.cache_counts(0).hits == (eviction == tbe::Eviction::lfu ? 2 : 1));
  require_ok(step_on(bags, singles({1})));
  REQUIRE(bags.cache_counts(0).write_backs == 0);
  for (int again = 0; again < 2; ++again) bags.flush();
  REQUIRE(bags.cache_counts(0).write_backs == 1);
  REQUIRE_THROWS_WITH(bags.memory(0),
                      Catch::Matchers::Equals("tbe: table 0 has a cache, so only with_memory gives views of it"));
}

TEST_CASE("a cache or a host table that cannot be had is an error with its size, and leaves nothing") {
  const auto [allowed, words] = GENERATE(std::pair(0U, "cache"), std::pair(1U, "page-locked host memory"));
  Ledger ledger;
  ledger.allowed = allowed;
  std::optional<KeyedBags> bags;
  const tbe::Layout layout({cached({"items", 1000, 64}, 100)});
  require_error(KeyedBags::try_create(bags, layout, {}, {tbe::Bounds::fail, 0, ledger.allocator()}),
                tbe::Code::out_of_memory, {words, allowed == 0 ? "allocate 3" : "allocate 260"});
  REQUIRE(ledger.live_bytes == 0);
}
#endif

TEST_CASE("a warmed serving cache takes updates, in a pruned table too") {
  using Server = tbe::QuantizedBags<std::int64_t, tbe::Sum, Device>;
  const std::vector<std::int32_t> remapping{3, -1, 0, 2, -1, 1, 4, 5};
  tbe::QuantizedOptions options;
  options.remappings = {remapping};
  const Input all = singles({0, 1, 2, 3, 4, 5, 6, 7});
  std::vector<Floats> outcomes;
  for (const int cache_rows : {0, 3}) {
    Random random;
    Server server(tbe::Layout({cached({"items", 8, 10}, cache_rows)}), {tbe::RowFormat::int4}, options, make_device());
    Floats& seen = outcomes.emplace_back();
    const auto note = [&](const Floats& values) { seen.insert(seen.end(), values.begin(), values.end()); };
    server.write_rows(0, 0, random.values(60));
    require_ok(finished(server, server.try_warm(RowList<>(Ints(3), {1, 5, 0}).ids())));
    note(looked_up(server, all));
    REQUIRE(server.cache_counts(0).hits == (has_caches && cache_rows != 0 ? 2 : 0));
    require_ok(update(server, RowList<>(Ints(3), {5, 1, 7}).ids(), random.values(30)));
    server.write_rows(0, 3, random.values(10));
    note(looked_up(server, all));
    tbe::PlanBuffer plan;
    const Mirror<float> output(80);
    require_ok(finished(server, server.try_prefetch(KeyedBatch(singles({7, 6, 5, 4, 3, 2, 1, 0})).batch, plan)));
    server.forward(plan, output.span());
    note(output.floats());
  }
  require_same_bits(outcomes[1], outcomes[0]);
}

TEST_CASE("Meta gives the bytes of a cached table on each side") {
  using MetaBags = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Meta>;
  const tbe::Layout huge({cached({"items", 200'000'000, 128}, 2'000'000)});
  const MetaBags on_gpu(huge, {}, tbe::Meta::like_cuda());
  REQUIRE(on_gpu.host_bytes() / 200'000'000 == 516);
  REQUIRE(on_gpu.table_bytes() / 2'000'000 == 516 + 32);
  REQUIRE(MetaBags(huge, {}, tbe::Meta::like_cpu()).host_bytes() == 0);
  const tbe::Layout small({cached({"items", 100, 3}, 10)});
  const MetaBags meta(small, {}, Device::on_host ? tbe::Meta::like_cpu() : tbe::Meta::like_cuda());
  const KeyedBags real(small);
  REQUIRE(meta.table_bytes() == real.table_bytes());
  REQUIRE(meta.host_bytes() == real.host_bytes());
}

}  // namespace test::cached_tables
