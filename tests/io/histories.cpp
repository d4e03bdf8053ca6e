// Files that do not belong together.
#include "support.hpp"

namespace test::histories {
namespace {

/// Trainers that have the same seed and first rows, and differ only in their data.
Trainer trained_on(int data) {
  Trainer trainer = trained(0);
  train(trainer, data);
  return trainer;
}

Server server_from(const tbe::PathList& paths) {
  Server server(two_tables(), served_formats());
  tbe::load(server, paths);
  return server;
}

void publish(Trainer& trainer, const std::string& path) { tbe::save_delta(trainer, path, {served_formats()}); }

tbe::Layout half_of_items(int half) { return tbe::Layout({shard({"item", 25, 7}, 1, 25 * half)}); }

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "a server refuses the first delta of another trainer") {
  Trainer own = trained_on(1);
  tbe::save(own, "early");
  train(own, 2);
  tbe::save(own, "late");
  Trainer other_data = trained_on(2);
  Trainer other_seed = trained_on(1);
  other_seed.set_seed(1);
  Trainer other_row = trained_on(1);
  other_row.write_rows(1, 49, std::vector<float>(7));
  other_row.mark_published();
  publish(other_data, "data");
  publish(other_seed, "seed");
  publish(other_row, "row");
  train(own, 3);
  publish(own, "own");

  tbe::save(server_from("early"), "quantized");
  for (const char* checkpoint : {"early", "late", "quantized"}) {
    Server server = server_from(checkpoint);
    for (const char* delta : {"data", "seed", "row"}) check_delta_refused(server, delta, "it is from another history");
    tbe::load_delta(server, "own");
    CHECK(rows_of(server, 0) == quantized_rows_of(own, 0, RowFormat::int8));
  }

  Server told = server_from("early");
  told.set_version(0);
  CHECK(tbe::try_load_delta(told, "data").ok());
}

TEST_CASE_METHOD(ScratchFolder, "a new server adopts the history of its first delta, even an empty one") {
  Trainer own = trained_on(1);
  Trainer other = trained_on(2);
  own.mark_published();
  other.mark_published();
  publish(own, "own 1");
  publish(other, "other 1");
  REQUIRE(own.version() == other.version());
  publish(own, "own 2");
  publish(other, "other 2");
  Server server(two_tables(), served_formats());
  tbe::load_delta(server, "own 1");
  check_delta_refused(server, "other 2", "it is from another history");
  tbe::load_delta(server, "own 2");
}

TEST_CASE_METHOD(ScratchFolder, "a repeated run repeats its files, and a failed save names no history") {
  for (const std::string run : {"a", "b"}) {
    Trainer trainer = trained(0);
    if (run == "b") {
      CHECK_FALSE(tbe::try_save(trainer, "absent/model").ok());
      CHECK_FALSE(tbe::try_save_delta(trainer, "absent/delta").ok());
    }
    train(trainer, 1);
    tbe::save(trainer, run + " model");
    train(trainer, 2);
    publish(trainer, run + " delta");
  }
  CHECK(read_file("a model") == read_file("b model"));
  CHECK(read_file("a delta") == read_file("b delta"));
}

TEST_CASE_METHOD(ScratchFolder, "a trainer that cannot publish starts a history with each checkpoint") {
  Trainer often(two_tables());
  Trainer once(two_tables());
  for (int step = 0; step < 3; ++step) {
    train(often, step);
    train(once, step);
    tbe::save(often, "often");
  }
  tbe::save(once, "once");
  CHECK(read_file("often") == read_file("once"));

  Trainer heir(two_tables(), {}, tracking());
  tbe::load(heir, "once");
  train(heir, 3);
  publish(heir, "heir");
  Trainer other = trained_on(1);
  publish(other, "other");
  Server server = server_from("once");
  check_delta_refused(server, "other", "it is from another history");
  tbe::load_delta(server, "heir");
}

TEST_CASE_METHOD(ScratchFolder, "a history from a version 1 file adopts the identity of its next delta") {
  const std::string old = TBE_TEST_IO "/version_1/training.safetensors";
  const tbe::FileInfo file = tbe::inspect(old);
  Server server(file.layout, file.formats);
  tbe::load(server, old);
  for (const std::string name : {"own", "other"}) {
    Trainer trainer(file.layout, {}, tracking(name.size()));
    trainer.set_version(file.version);
    tbe::save_delta(trainer, name + " 1");
    tbe::save_delta(trainer, name + " 2");
  }
  tbe::load_delta(server, "own 1");
  check_delta_refused(server, "other 2", "it is from another history");
  tbe::load_delta(server, "own 2");
}

TEST_CASE_METHOD(ScratchFolder, "shards may differ in their history, but under no option in their step") {
  for (int half = 0; half < 2; ++half) {
    Trainer trainer = trained(2, half_of_items(half));
    Server server(half_of_items(half), {RowFormat::int8});
    for (const char* moment : {" now", " later"}) {
      tbe::save(trainer, std::to_string(half) + moment, {{50}});
      tbe::load(server, std::to_string(half) + moment);
      tbe::save(server, std::to_string(half) + moment + " quantized", {{50}});
      train(trainer, 2);
    }
  }
  const tbe::Layout whole({shard({"item", 50, 7}, 1, 0)});
  Trainer joined(whole, {}, tracking());
  Server server(whole, {RowFormat::int8});
  tbe::load(joined, {"0 now", "1 now"});
  tbe::load(server, {"1 now quantized", "0 now quantized"});

  const Snapshot trainer_before(joined);
  const Snapshot server_before(server);
  for (int bits = 0; bits < 8; ++bits) {
    const tbe::LoadOptions options{(bits & 1) != 0, (bits & 2) != 0, (bits & 4) != 0};
    const std::string cause = "it is from step 3, but 0 now";
    check_refused(tbe::try_load(joined, {"0 now", "1 later"}, options), cause);
    check_refused(tbe::try_load(server, {"0 now", "1 later"}, options), cause);
    check_refused(tbe::try_load(server, {"0 now quantized", "1 later quantized"}, options), cause);
  }
  CHECK(Snapshot(joined) == trainer_before);
  CHECK(Snapshot(server) == server_before);

  train(joined, 2);
  tbe::save_delta(joined, "delta");
  CHECK(tbe::try_load_delta(server, "delta").ok());
}

}  // namespace test::histories
