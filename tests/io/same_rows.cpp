// A server that has its trainer's version has its trainer's rows, and a file says what decides a lookup.
#include <functional>

#include "keyed.hpp"
#include "support.hpp"

namespace test::same_rows {

/// A server at a trainer's checkpoint, and the file "delta" that leads on from there.
struct Following : ScratchFolder {
  Trainer trainer = trained(1);
  Server server{two_tables(), served_formats()};

  Following() {
    tbe::save(trainer, "model");
    tbe::load(server, "model");
    train(trainer, 1);
    tbe::save_delta(trainer, "delta", {served_formats()});
  }
};

TEST_CASE_METHOD(Following, "a server that is changed in any other way refuses deltas until it loads a checkpoint") {
  const RowList<std::int32_t> row({0}, {9});
  const Floats values(4, 1);
  tbe::LoadOptions weights_only;
  weights_only.weights_only = true;
  const std::vector<std::function<void()>> changes{
      [&] { server.write_rows(0, 9, values); },
      [&] { server.update_rows(row.ids(), values); },
      [&] { server.write_encoded_rows(0, 9, std::vector<std::byte>(8)); },
      [&] { server.quantize(0, 9, tbe::MatrixView<const float>(values.data(), 1, 4)); },
      [&] { server.with_memory(0, [](const auto& /*memory*/) {}); },
      [&] { tbe::load(server, "model", weights_only); },
      [&] { tbe::load_tensor(server, 0, "model", "user.weights"); }};
  const std::uint64_t version = server.version();
  for (const auto& change : changes) {
    change();
    CHECK(server.version() != version);
    check_delta_refused(server, "delta", "changed in another way");
    tbe::load(server, "model");
  }
  REQUIRE(!server.try_write_rows(0, 100, values).ok());
  tbe::load_delta(server, "delta");
  CHECK(server.version() == trainer.version());
}

TEST_CASE_METHOD(Following, "a copy of the trainer that takes a step of its own refuses deltas") {
  Trainer copy(two_tables());
  tbe::save(trainer, "model");
  tbe::load(copy, "model");
  tbe::save_delta(trainer, "delta");
  train(copy, 5);
  check_refused(tbe::try_load_delta(copy, "delta"), "changed in another way");
}

TEST_CASE_METHOD(Following,
                 "after mark_published, a delta is taken only by servers that have the rows which it dropped") {
  tbe::load_delta(server, "delta");
  GENERATE(false, true) ? train(trainer, 2) : trainer.write_rows(0, 9, Floats(4, 1));
  Server second(two_tables(), served_formats());
  tbe::save(trainer, "model");
  tbe::load(second, "model");
  trainer.mark_published();
  tbe::save(trainer, "model");
  Trainer restarted(two_tables(), {}, tracking());
  tbe::load(restarted, "model");
  train(restarted, 3);
  tbe::save_delta(restarted, "delta", {served_formats()});
  check_delta_refused(server, "delta", "mark_published dropped");
  tbe::load_delta(second, "delta");
  CHECK(rows_of(second, 0) == quantized_rows_of(restarted, 0, RowFormat::int8));
}

TEST_CASE_METHOD(ScratchFolder,
                 "a partial load into too few rows keeps the keys that score best, and reports the rest") {
  tbe::Keys keys;
  keys.eviction = GENERATE(tbe::Eviction::lru, tbe::Eviction::lfu);
  keyed::Trainer<> trainer(tbe::Layout({keyed_table(5, 2, keys)}));
  for (const std::int64_t key : {2, 2, 2, 1, 3, 3, 4, 5}) require_ok(step_on(trainer, singles({key})));
  tbe::save(trainer, "model");
  keyed::Trainer<> smaller(tbe::Layout({keyed_table(2, 2, keys)}));
  tbe::LoadOptions options;
  options.partial = true;
  const tbe::LoadReport report = tbe::load(smaller, "model", options);
  CHECK(held_by(smaller) == (keys.eviction == tbe::Eviction::lru ? Ints{4, 5} : Ints{2, 3}));
  for (const auto& [key, row] : rows_by_key(smaller)) CHECK(row == rows_by_key(trainer).at(key));
  REQUIRE(report.unused.size() == 1);
  CHECK(report.unused[0].rows == 3);
}

TEST_CASE_METHOD(Following, "rows that with_memory writes are in the next delta") {
  tbe::load_delta(server, "delta");
  trainer.with_memory(0, [](const auto& memory) { memory.weights.row(77)[0] = tbe::Half(5.0F); });
  tbe::save_delta(trainer, "delta", {served_formats()});
  tbe::load_delta(server, "delta");
  CHECK(rows_of(server, 0) == quantized_rows_of(trainer, 0, RowFormat::int8));
}

TEST_CASE_METHOD(ScratchFolder, "a delta that was prepared for other tables erases no key, but outlasts a growth") {
  keyed::Trainer<> trainer(keyed::layout_of(20), {}, tracking());
  keyed::Server<> server(keyed::layout_of(20), {RowFormat::fp32});
  const keyed::Server<> other(keyed::layout_of(20), {RowFormat::int8});
  keyed::train(trainer, 0, 8);
  tbe::save_delta(trainer, "delta");
  tbe::load_delta(server, "delta");
  const Ints before = held_by(server);
  keyed::train(trainer, 8, 8);
  tbe::save_delta(trainer, "delta");
  tbe::PreparedDelta delta;
  tbe::prepare_delta(other, "delta", delta);
  REQUIRE(!tbe::try_commit_delta(server, delta).ok());
  CHECK(held_by(server) == before);
  tbe::prepare_delta(server, "delta", delta);
  server.grow(0, 40);
  tbe::commit_delta(server, delta);
  CHECK(rows_by_key(server) == rows_by_key(trainer));
}

TEST_CASE_METHOD(ScratchFolder, "a version depends on which keys went, and not on when checkpoints were saved") {
  const auto version_after = [](bool saves, std::size_t erased) {
    keyed::Trainer<> trainer(keyed::layout_of(20), {}, tracking());
    tbe::save(trainer, "start");
    keyed::train(trainer, 0, 8);
    if (saves) tbe::save(trainer, "hourly");
    keyed::train(trainer, 8, 8);
    tbe::save_delta(trainer, "delta");
    trainer.erase(RowList<std::int64_t>({0}, {held_by(trainer)[erased]}).ids());
    tbe::save_delta(trainer, "delta");
    return trainer.version();
  };
  CHECK(version_after(true, 0) == version_after(false, 0));
  CHECK(version_after(false, 1) != version_after(false, 0));
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint or a delta of means is not served as sums") {
  tbe::EmbeddingBags<std::int32_t, float, tbe::Sgd, tbe::Mean> trainer(two_tables(), {}, tracking());
  tbe::save(trainer, "model");
  tbe::save_delta(trainer, "delta");
  Server sums(two_tables(), served_formats());
  check_load_refused(sums, {"model"}, "is pooled by sum, but was saved with mean");
  check_delta_refused(sums, "delta", "is pooled by sum, but by mean in the trainer");
  const tbe::FileInfo file = tbe::inspect("model");
  tbe::QuantizedBags<std::int32_t, tbe::Mean> means(file.layout, file.formats);
  tbe::load(means, "model");
  tbe::load_delta(means, "delta");
  CHECK(means.version() == trainer.version());
}

struct ByKey {
  TBE_HOST_DEVICE float operator()(const tbe::KeyUse& use) const { return static_cast<float>(use.key); }
};

TEST_CASE_METHOD(ScratchFolder, "a trainer with an eviction score does not resume without one") {
  keyed::Trainer<> trainer(keyed::layout_of(20));
  keyed::Trainer<> resumed(keyed::layout_of(20));
  trainer.set_eviction_score(ByKey{});
  keyed::train(trainer, 0, 8);
  tbe::save(trainer, "model");
  check_refused(tbe::try_load(resumed, "model"), "call set_eviction_score first");
  resumed.set_eviction_score(ByKey{});
  tbe::load(resumed, "model");
  CHECK(rows_by_key(resumed) == rows_by_key(trainer));
}

TEST_CASE_METHOD(ScratchFolder, "the start that initialize gave to keys is in the checkpoint") {
  keyed::Trainer<> trainer(tbe::Layout({keyed_table(4, 1)}));
  keyed::Trainer<> resumed(tbe::Layout({keyed_table(4, 1)}));
  trainer.initialize(tbe::Uniform{3, 3});
  tbe::save(trainer, "model");
  tbe::load(resumed, "model");
  require_ok(step_on(resumed, singles({7})));
  CHECK(looked_up(resumed, singles({7})) == Floats{3});
}

TEST_CASE_METHOD(ScratchFolder, "a shard that holds another rank's key is not split") {
  keyed::Trainer<> trainer(keyed::layout_of(20, 0, 2));
  std::int64_t foreign = 0;
  while (tbe::rank_of_key(foreign, 2) == 0) ++foreign;
  trainer.update_rows(RowList<std::int64_t>({0}, {foreign}).ids(), Floats(3, 1));
  tbe::save(trainer, "model");
  keyed::Trainer<> part(keyed::layout_of(20, 0, 4));
  check_refused(tbe::try_load(part, "model"), "rank_of_key gives to rank 1");
}

}  // namespace test::same_rows
