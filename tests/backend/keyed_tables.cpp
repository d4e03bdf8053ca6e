// The calls of keyed tables, one at a time.
#include "keyed_tables.hpp"

#include <numeric>

namespace test::keyed_tables {

KeyedBags owner_of(std::int64_t capacity, const tbe::Keys& keys = {}) {
  return {tbe::Layout({keyed_table(capacity, 2, keys)}), {}, {tbe::Bounds::fail, 0, {}, true}, make_device()};
}

template <class Owner>
void prefetch(Owner& bags, const Ints& keys, tbe::PlanBuffer& plan) {
  require_ok(finished(bags, bags.try_prefetch(KeyedBatch(singles(keys)).batch, plan)));
}

void train_each(KeyedBags& bags, const Ints& keys) {
  for (const std::int64_t key : keys) require_ok(step_on(bags, singles({key})));
}

Ints counting(std::int64_t first, std::size_t count) {
  Ints keys(count);
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

TEST_CASE("forward and plan admit nothing, and the plan's backward does") {
  KeyedBags bags = owner_of(4);
  const KeyedBatch keys(singles({INT64_MIN, INT64_MAX, -1, 0}));
  const Mirror<float> values(Floats(8, 1));
  tbe::PlanBuffer plan;
  bags.plan(keys.batch, plan);
  REQUIRE(looked_up(bags, singles({INT64_MIN, 0})) == Floats(4, 0));
  REQUIRE(held_by(bags).empty());
  bags.backward(plan, values.span());
  REQUIRE(held_by(bags) == Ints{INT64_MIN, 0, INT64_MAX});
}

TEST_CASE("a new row has values from its distribution, its key and the seed") {
  tbe::Keys keys;
  keys.initial = tbe::Uniform{3, 4};
  KeyedBags bags = owner_of(4, keys);
  KeyedBags reseeded = owner_of(4, keys);
  reseeded.set_seed(1);
  tbe::PlanBuffer plan;
  for (KeyedBags* owner : {&bags, &reseeded}) prefetch(*owner, {5, 6}, plan);
  const auto rows = rows_by_key(bags);
  for (const float value : looked_up(bags, singles({5, 6}))) REQUIRE((value >= 3 && value <= 4));
  REQUIRE(rows.at(5) != rows.at(6));
  REQUIRE(rows.at(5) != rows_by_key(reseeded).at(5));
}

TEST_CASE("lookups count the keys that they do not find, and growing keeps that count") {
  KeyedBags bags = owner_of(3);
  tbe::PlanBuffer plan;
  prefetch(bags, {1, 2}, plan);
  looked_up(bags, singles({1, 7, tbe::no_row, 7, 2, 8}));
  REQUIRE(bags.key_counts(0).absent == 3);
  bags.grow(0, 5);
  looked_up(bags, singles({9, 1}));
  REQUIRE(bags.key_counts(0).absent == 4);
}

TEST_CASE("a prefetched batch is pinned past its backward, until its plan is cleared or dropped") {
  KeyedBags bags = owner_of(3);
  tbe::PlanBuffer first;
  tbe::PlanBuffer second;
  prefetch(bags, {1, 2}, first);
  prefetch(bags, {3, 4}, second);
  train_each(bags, {5});
  REQUIRE(held_by(bags) == Ints{1, 2, 3});
  REQUIRE(bags.key_counts(0).refused == 2);
  require_ok(finished(bags, bags.try_backward(first, Mirror<float>(Floats(4, 1)).span())));
  train_each(bags, {5});
  REQUIRE(held_by(bags) == Ints{1, 2, 3});
  first.clear();
  require_ok(step_on(bags, singles({6, 7, 8})));
  REQUIRE(held_by(bags) == Ints{3, 6, 7});
  second = {};
  train_each(bags, {9});
  REQUIRE(held_by(bags) == Ints{6, 7, 9});
}

TEST_CASE("a plan whose key has been erased does not train the key that took its row") {
  KeyedBags bags = owner_of(2);
  tbe::PlanBuffer plan;
  prefetch(bags, {1}, plan);
  require_ok(finished(bags, bags.try_erase(RowList<std::int64_t>({0}, {1}).ids())));
  require_ok(update(bags, RowList<std::int64_t>({0}, {2}).ids(), Floats{7, 8}));
  require_ok(finished(bags, bags.try_backward(plan, Mirror<float>(Floats(2, 1)).span())));
  REQUIRE(looked_up(bags, singles({2})) == Floats{7, 8});
}

TEST_CASE("a step that fails admits nothing, but a prefetch's keys outlast its backward") {
  KeyedBags bags(tbe::Layout({keyed_table(4, 2), {"plain", 3, 2}}), {}, make_device());
  require_error(step_on(bags, Input({10, 3}, {0, 1, 2})), tbe::Code::bad_id, {"feature 1"});
  REQUIRE(!step_on(bags, Input({10, 1}, {0, 3, 2})).ok());
  const KeyedBatch good(Input({10, 1}, {0, 1, 2}));
  const Mirror<float> too_short(3);
  REQUIRE(!bags.try_backward(good.batch, too_short.span()).ok());
  REQUIRE(held_by(bags).empty());
  tbe::PlanBuffer plan;
  bags.prefetch(good.batch, plan);
  REQUIRE(!bags.try_backward(plan, too_short.span()).ok());
  REQUIRE(held_by(bags) == Ints{10});
}

TEST_CASE("keys start as the user has said, or else as initialize has, or else as suits the optimizer") {
  tbe::Keys chosen;
  chosen.initial = tbe::Uniform{2, 2};
  const tbe::Layout layout({keyed_table(4, 1), keyed_table(4, 1, chosen)});
  const auto first_rows = [](auto& bags, std::int64_t key) {
    const Input input({key, key}, {0, 1, 2});
    require_ok(step_on(bags, input, Floats{0, 0}));
    return looked_up(bags, input);
  };
  tbe::EmbeddingBags<std::int64_t, float, tbe::Ftrl, tbe::Sum, Device> sparse(layout, {}, make_device());
  REQUIRE(first_rows(sparse, 1) == Floats{0, 2});
  // Lamb's tables have the same state, but a random start, which ops cannot change.
  tbe::EmbeddingBags<std::int64_t, float, tbe::Lamb, tbe::Sum, Device> dense(layout, {}, make_device());
  require_error(tbe::ops::apply(dense.tables(), {}, tbe::Ftrl{}, {}, make_device()), tbe::Code::invalid_argument,
                {"table 0", "Keys::initial"});
  KeyedBags bags(layout, {}, make_device());
  REQUIRE(first_rows(bags, 1)[0] != 0);
  for (const int start : {3, 4}) {
    bags.initialize(tbe::Uniform{static_cast<float>(start), static_cast<float>(start)});
    REQUIRE(first_rows(bags, start) == Floats{static_cast<float>(start), 2});
  }
}

TEST_CASE("publish gives any server the trainer's keys and rows, whatever else has happened to either") {
  using Server = tbe::QuantizedBags<std::int64_t, tbe::Sum, Device>;
  const tbe::Layout layout({keyed_table(4, 2), {"plain", 8, 3}});
  const std::vector formats(2, tbe::RowFormat::fp32);
  KeyedBags trainer(layout, {}, {tbe::Bounds::fail, 0, {}, true}, make_device());
  Server first(layout, formats, make_device());
  Server second(layout, formats, make_device());
  Random random;
  for (int round = 0; round < 20; ++round) {
    Server& server = random.below(4) == 0 ? second : first;
    require_ok(step_on(trainer, Input({random.below(9), random.below(9), random.below(8)}, {0, 2, 3})));
    const RowList<std::int64_t> key({0}, {random.below(9)});
    if (round % 3 == 0) trainer.erase(key.ids());
    if (round % 7 == 4) trainer.mark_published();
    if (round % 7 == 6) require_ok(update(server, key.ids(), Floats{7, 8}));
    tbe::publish(trainer, server);
    REQUIRE(rows_by_key(server) == rows_by_key(trainer));
    const Input all_plain({0, 1, 2, 3, 4, 5, 6, 7}, {0, 0, 8});
    REQUIRE(looked_up(server, all_plain) == looked_up(trainer, all_plain));
  }
  Server small(tbe::Layout({keyed_table(1, 2), {"plain", 8, 3}}), formats, make_device());
  require_error(tbe::try_publish(trainer, small), tbe::Code::invalid_argument, {"a capacity of 1 keys"});
}

TEST_CASE("a server keeps no counts for admission") {
  const auto bytes = [](int admit_after) {
    tbe::Keys keys;
    keys.admit_after = admit_after;
    const tbe::Layout layout({keyed_table(1000, 1, keys)});
    return tbe::QuantizedBags<std::int64_t, tbe::Sum, Device>(layout, {tbe::RowFormat::fp32}, make_device())
        .table_bytes();
  };
  REQUIRE(bytes(5) == bytes(1));
}

TEST_CASE("a sparse gradient holds keys, and apply admits them") {
  KeyedBags fused = owner_of(4);
  KeyedBags split = owner_of(4);
  const Input input = singles({1LL << 40, -5, 1LL << 40});
  const Floats gradient{1, 2, 3, 4, 5, 6};
  require_ok(step_on(fused, input, gradient));
  tbe::GradientBuffer sparse;
  require_ok(
      finished(split, split.try_sparse_backward(KeyedBatch(input).batch, Mirror<float>(gradient).span(), sparse)));
  REQUIRE(to_host<std::int64_t>({sparse.view().rows.data(), 2}) == Ints{1LL << 40, -5});
  REQUIRE(held_by(split).empty());
  split.apply(sparse);
  REQUIRE(rows_by_key(split) == rows_by_key(fused));
}

TEST_CASE("a sparse gradient names every key, and its apply counts once each that it has no room for") {
  KeyedBags bags(tbe::Layout({keyed_table(3, 1)}), {}, make_device());
  tbe::GradientBuffer sparse;
  const Mirror<float> gradient(Floats(6, 1));
  require_ok(
      finished(bags, bags.try_sparse_backward(KeyedBatch(singles({1, 2, 3, 4, 5, 5})).batch, gradient.span(), sparse)));
  REQUIRE(bags.key_counts(0).refused == 0);
  require_ok(finished(bags, bags.try_apply(sparse)));
  REQUIRE(bags.key_counts(0).refused == 2);
}

TEST_CASE("a long gather may name keyed, empty and plain tables in any order") {
  KeyedBags bags(tbe::Layout({keyed_table(300, 1), keyed_table(0, 1), {"plain", 400, 1}, keyed_table(500, 1)}), {},
                 make_device());
  const auto value_of = [](std::int64_t table, std::int64_t id) {
    return table == 1 || id >= 300 ? 0 : static_cast<float>(1000 * table + id + 1);
  };
  Random random;
  Ints tables[2];
  Ints ids[2];
  Floats values[2];
  const auto add = [&](int list, std::int64_t table, std::int64_t id) {
    tables[list].push_back(table);
    ids[list].push_back(id);
    values[list].push_back(value_of(table, id));
  };
  for (std::int64_t id = 0; id < 300; ++id)
    for (const int table : {0, 2, 3}) add(0, table, id);
  for (int entry = 0; entry < 3000; ++entry) add(1, random.below(4), random.below(400));
  require_ok(update(bags, RowList<std::int64_t>(tables[0], ids[0]).ids(), values[0]));
  REQUIRE(gathered<float>(bags, RowList<std::int64_t>(tables[1], ids[1]).ids(), 3000) == values[1]);
}

TEST_CASE("rows are updated and gathered by key, in training and quantized tables") {
  const tbe::Layout layout({keyed_table(3, 2)});
  const auto check = [](auto bags) {
    require_error(bags.try_write_rows(0, 0, Floats{1, 2}), tbe::Code::invalid_argument, {"never had a key"});
    const RowList<std::int64_t> written({0, 0, 0, 0}, {-9, 1LL << 50, -1, -9});
    require_ok(update(bags, written.ids(), Floats{1, 2, 3, 4, 5, 6, 7, 8}));
    const RowList<std::int64_t> read({0, 0, 0}, {1LL << 50, 12, -9});
    REQUIRE(gathered<float>(bags, read.ids(), 6) == Floats{3, 4, 0, 0, 7, 8});
    REQUIRE(looked_up(bags, singles({1LL << 50, 12, -9})) == Floats{3, 4, 0, 0, 7, 8});
    require_error(update(bags, RowList<std::int64_t>({0, 1}, {20, 21}).ids(), Floats(4)), tbe::Code::bad_table, {});
    REQUIRE(held_by(bags) == Ints{-9, 1LL << 50});
    require_error(update(bags, RowList<std::int64_t>(Ints(5), {1, 2, 1, 3, 4}).ids(), Floats(10)), tbe::Code::no_room,
                  {"key 4 (entry 4)", "capacity of 3"});
    REQUIRE(held_by(bags) == Ints{-9, 1LL << 50});
    require_ok(update(bags, RowList<std::int64_t>(Ints(4), {1, 2, 1, 3}).ids(), Floats(8)));
    REQUIRE(held_by(bags) == Ints{1, 2, 3});
  };
  check(KeyedBags(layout, {}, make_device()));
  check(tbe::QuantizedBags<std::int64_t, tbe::Sum, Device>(layout, {tbe::RowFormat::fp16}, make_device()));
}

TEST_CASE("a key's count of steps stops at its largest value") {
  tbe::Keys keys;
  keys.eviction = tbe::Eviction::lfu;
  KeyedBags bags = owner_of(2, keys);
  train_each(bags, {1, 2, 2});
  Ints words = bags.key_state(0);
  constexpr std::size_t first_count = 9 + 2 + 2;  // After the header, the keys and their last steps.
  REQUIRE(words.at(first_count) == 1);
  words[first_count] = UINT32_MAX;
  bags.set_key_state(0, words);
  train_each(bags, {1, 3});
  REQUIRE(held_by(bags) == Ints{1, 3});
}

TEST_CASE("a table grows with its rows, state, scores and pending counts") {
  tbe::Keys keys;
  keys.admit_after = 2;
  KeyedBags grown = owner_of(3, keys);
  KeyedBags large = owner_of(5, keys);
  for (KeyedBags* bags : {&grown, &large}) train_each(*bags, {1, 2, 1, 3, 2, 3, 1, 4});
  require_error(grown.try_grow(0, 2), tbe::Code::invalid_argument, {"3 rows", "2"});
  grown.grow(0, 5);
  for (KeyedBags* bags : {&grown, &large}) train_each(*bags, {4, 5, 5, 3, 6, 6});
  REQUIRE(held_by(grown) == Ints{1, 3, 4, 5, 6});
  REQUIRE(rows_by_key(grown) == rows_by_key(large));
}

struct KeepEvenKeys {
  TBE_HOST_DEVICE float operator()(const tbe::KeyUse& use) const { return use.key % 2 == 0 ? 1.0F : -1.0F; }
};

TEST_CASE("a score of one's own chooses what is evicted") {
  KeyedBags bags = owner_of(4);
  bags.set_eviction_score(KeepEvenKeys{});
  train_each(bags, {2, 4, 1, 3, 6, 8});
  REQUIRE(held_by(bags) == Ints{2, 4, 6, 8});
}

TEST_CASE("a pending count is forgotten once enough other keys have followed it") {
  tbe::Keys keys;
  keys.admit_after = 2;
  keys.pending = 4;
  KeyedBags bags = owner_of(20, keys);
  train_each(bags, {1, 2, 10, 11, 12, 2, 1});
  REQUIRE(held_by(bags) == Ints{2});
}

TEST_CASE("the pending counts that a frozen table loses are reported by the step that loses them") {
  tbe::Keys keys;
  keys.admit_after = 2;
  keys.pending = 4;
  KeyedBags bags = owner_of(20, keys);
  require_ok(step_on(bags, singles(counting(1, 6))));
  bags.set_frozen(0, true);
  train_each(bags, {7, 8});
  REQUIRE(bags.key_counts(0).forgotten == 2);
  bags.set_frozen(0, false);
  train_each(bags, {1});
  REQUIRE(held_by(bags) == Ints{1});
  REQUIRE(bags.key_counts(0).forgotten == 2);
}

TEST_CASE("changed rows are named by key, with the keys that a server must erase") {
  KeyedBags bags = owner_of(2);
  train_each(bags, {9, 7});
  bags.mark_published();
  train_each(bags, {5, 7, 3});
  tbe::ChangedRows changed;
  bags.changed_rows(changed);
  REQUIRE(to_host(changed.ids().rows) == Ints{3, 7});
  REQUIRE(to_host(changed.erased().rows) == Ints{9});
}

TEST_CASE("a large table samples what it evicts, alike on any number of threads, and keeps the keys in use",
          "[large]") {
  constexpr std::int64_t capacity = 3000;
  std::vector<Ints> outcomes;
  for (const int threads : {1, 4}) {
    KeyedBags bags(tbe::Layout({keyed_table(capacity, 1)}), {}, make_device(Spec{}.with(&Spec::threads, threads)));
    for (std::int64_t step = 0; step < 12; ++step) {
      Ints keys = counting(1000 + 400 * step, 400);
      const Ints hot = counting(step % 2 * 200, 200);
      keys.insert(keys.end(), hot.begin(), hot.end());
      require_ok(step_on(bags, singles(keys)));
    }
    const tbe::KeyCounts counts = bags.key_counts(0);
    REQUIRE(Ints{counts.held, counts.admitted, counts.refused} == Ints{capacity, 400 * 13, 0});
    outcomes.push_back(bags.keys(0));
  }
  REQUIRE(outcomes[0] == outcomes[1]);
}

TEST_CASE("ops admit, find and erase keys on the caller's memory") {
  namespace ops = tbe::ops;
  const tbe::Layout layout({keyed_table(3, 2)});
  const Device device = make_device();
  const Mirror<float> weights(6);
  const Mirror<std::byte> index(Bytes(ops::index_bytes(layout.table(0))));
  const Mirror<std::byte> metadata(ops::metadata_bytes(layout));
  const Mirror<std::byte> scratch(ops::key_scratch_bytes(layout, 3));
  const Mirror<tbe::StepRecord> record(std::vector{tbe::StepRecord{}});
  tbe::TableSet<float> tables(layout, metadata.span(), record.span().data());
  tbe::TableMemory<float> memory{{weights.span().data(), 3, 2}};
  require_error(ops::bind(tables, {&memory, 1}, device), tbe::Code::invalid_argument, {"index"});
  memory.index = index.span();
  require_ok(ops::bind(tables, {&memory, 1}, device));

  const KeyedBatch first(singles({70, 80, 70}));
  const KeyedBatch second(singles({90, 100, 80}));
  const Mirror<std::int64_t> pinned_rows(3);
  const Mirror<std::int64_t> rows(3);
  require_ok(ops::admit_keys<tbe::Sum>(tables, first.batch, {pinned_rows.span(), scratch.span()}, device));
  const tbe::Batch<std::int64_t> pinned{pinned_rows.span(), first.batch.offsets};
  require_ok(ops::admit_keys<tbe::Sum>(tables, second.batch, {rows.span(), scratch.span(), {&pinned, 1}}, device));
  REQUIRE(to_host<std::int64_t>(rows.span()) == Ints{2, -1, 1});
  const RowList<std::int64_t> erased({0}, {80});
  require_ok(ops::erase_keys(tables, erased.ids(), scratch.span(), device));
  require_ok(ops::find_keys<tbe::Sum>(tables, first.batch, rows.span(), device));
  REQUIRE(to_host<std::int64_t>(rows.span()) == Ints{0, -1, 0});
  require_ok(ops::read_keys(tables, 0, rows.span(), device));
  REQUIRE(to_host<std::int64_t>(rows.span()) == Ints{70, -1, 90});
}

TEST_CASE("an index takes at most 32 bytes a row, and Meta knows it") {
  using MetaBags = tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Meta>;
  const tbe::Meta meta = Device::on_host ? tbe::Meta::like_cpu() : tbe::Meta::like_cuda();
  const auto bytes_of = [&](const tbe::Table& table) { return MetaBags(tbe::Layout({table}), {}, meta).table_bytes(); };
  constexpr std::size_t rows = 100'000'000;
  REQUIRE(bytes_of(keyed_table(rows, 2)) - bytes_of({"plain", rows, 2}) <= 32 * rows);
  REQUIRE(bytes_of(keyed_table(100, 2)) == KeyedBags(tbe::Layout({keyed_table(100, 2)})).table_bytes());
}

TEST_CASE("bad settings of keys are refused by name") {
  const auto status_of = [](const auto& change) {
    tbe::Table table = keyed_table(4, 2);
    change(table);
    return creation(tbe::Layout({table}));
  };
  const tbe::Code code = tbe::Code::invalid_argument;
  require_error(status_of([](tbe::Table& table) { table.keys->admit_after = 0; }), code, {"admit_after"});
  require_error(status_of([](tbe::Table& table) { table.keys->evict_after = -1; }), code, {"evict_after"});
  require_error(status_of([](tbe::Table& table) { table.keys->rank = 1; }), code, {"rank 1"});
  require_error(status_of([](tbe::Table& table) { table.padding_row = 0; }), code, {"padding row"});
  require_error(status_of([](tbe::Table& table) { table.keys->initial = tbe::Uniform{1, 0}; }), code, {"uniform"});
  require_error(KeyedBags(layout_of({2}, 4)).try_grow(0, 9), code, {"has no keys"});
}

}  // namespace test::keyed_tables
