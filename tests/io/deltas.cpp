// From a trainer to a server.
#include <cmath>
#include <csignal>

#include "support.hpp"

namespace test {
namespace {

void publish(Trainer& trainer, const std::string& path) { tbe::save_delta(trainer, path, {served_formats()}); }

/// All its rows are unpublished.
Trainer new_trainer(const tbe::Layout& layout = two_tables()) {
  Trainer trainer(layout, {}, tracking(7));
  trainer.initialize(tbe::Uniform{-1, 1});
  return trainer;
}

bool serves(const Server& server, const Trainer& trainer) {
  return server.version() == trainer.version() &&
         rows_of(server, 0) == quantized_rows_of(trainer, 0, RowFormat::int8) &&
         rows_of(server, 1) == quantized_rows_of(trainer, 1, RowFormat::int4);
}

Trainer resumed_from(const std::string& path) {
  Trainer trainer(two_tables(), {}, tracking());
  tbe::load(trainer, path);
  return trainer;
}

/// Runs a trainer from a checkpoint in a process of its own, which saves "last" and is killed.
void run_trainer(const std::string& checkpoint, const std::function<void(Trainer&)>& work) {
  const auto process = [&] {
    Trainer trainer = resumed_from(checkpoint);
    work(trainer);
    tbe::save(trainer, "last");
    return std::raise(SIGKILL) == 0;
  };
  REQUIRE(in_process(process) == -SIGKILL);
}

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "deltas apply once each, and in order") {
  Trainer trainer = new_trainer();
  Server server(two_tables(), served_formats());
  publish(trainer, "1");
  train(trainer, 1);
  publish(trainer, "2");
  publish(trainer, "3");  // Of no rows.
  CHECK(read_file("2").size() < read_file("1").size() / 2);
  CHECK(tbe::inspect("3").from_version == tbe::inspect("2").version);

  check_delta_refused(server, "2", "a delta before it was missed");
  tbe::load_delta(server, "1");
  check_delta_refused(server, "1", "it has been applied already");
  check_delta_refused(server, "3", "a delta before it was missed");
  tbe::load_delta(server, "2");
  check_delta_refused(server, "1", "it is an old one");
  CHECK_FALSE(serves(server, trainer));
  tbe::load_delta(server, "3");
  CHECK(serves(server, trainer));
}

TEST_CASE_METHOD(ScratchFolder, "a server follows a trainer in another process across restarts") {
  tbe::save(new_trainer(), "start");
  Server server(two_tables(), served_formats());
  run_trainer("start", [](Trainer& trainer) {
    publish(trainer, "1");
    train(trainer, 1);
    tbe::save(trainer, "checkpoint");
  });
  tbe::load_delta(server, "1");

  // The rows of step 1 were never published.
  run_trainer("checkpoint", [](Trainer& trainer) {
    train(trainer, 2);
    publish(trainer, "2");
  });
  tbe::load_delta(server, "2");
  REQUIRE(serves(server, resumed_from("last")));

  SECTION("that repeat what was published") {
    run_trainer("checkpoint", [](Trainer& trainer) {
      train(trainer, 2);
      publish(trainer, "2");
      train(trainer, 3);
      publish(trainer, "3");
    });
    check_delta_refused(server, "2", "it has been applied already");
    tbe::load_delta(server, "3");
  }
  SECTION("that count the same versions again, for other rows") {
    run_trainer("checkpoint", [](Trainer& trainer) {
      train(trainer, 102);  // The same ids, with another gradient.
      publish(trainer, "2");
      train(trainer, 3);
      tbe::save(trainer, "checkpoint");
      train(trainer, 4);
      publish(trainer, "3");
    });
    check_delta_refused(server, "2", "it is from another history");
    check_delta_refused(server, "3", "it is from another history");
    tbe::load(server, "checkpoint");
    tbe::load_delta(server, "3");
  }
  CHECK(serves(server, resumed_from("last")));
}

TEST_CASE_METHOD(ScratchFolder, "a delta commits in slices, between which no other can") {
  Trainer trainer = new_trainer();
  publish(trainer, "1");
  Trainer rival = trained(1);
  publish(rival, "rival");
  Server server(two_tables(), served_formats());
  tbe::save(server, "empty");
  tbe::PreparedDelta delta;
  tbe::prepare_delta(server, "1", delta);
  CHECK(delta.size() == 150);
  CHECK(Snapshot(server) == Snapshot(Server(two_tables(), served_formats())));
  check_refused(tbe::try_commit_delta(server, delta, 0), "at least 1 row", tbe::Code::invalid_argument);

  tbe::commit_delta(server, delta, 100);
  CHECK_FALSE(delta.done());
  CHECK(rows_of(server, 0) == quantized_rows_of(trainer, 0, RowFormat::int8));
  CHECK(rows_of(server, 1) == std::vector<float>(350));
  check_delta_refused(server, "rival", "it is from another history");

  SECTION("to the end") { tbe::commit_delta(server, delta, 50); }
  SECTION("from the start again") { tbe::load_delta(server, "1"); }
  SECTION("after a load that undid them") {
    tbe::load(server, "empty");
    int slices = 0;
    for (; !delta.done(); ++slices) tbe::commit_delta(server, delta, 40);
    CHECK(slices == 4);
  }
  CHECK(serves(server, trainer));
  check_refused(tbe::try_commit_delta(server, delta), "applied already");
  CHECK_FALSE(tbe::try_prepare_delta(server, "absent", delta).ok());
  check_refused(tbe::try_commit_delta(server, delta), "not filled by a successful", tbe::Code::invalid_argument);
}

TEST_CASE_METHOD(ScratchFolder, "a publication that fails loses nothing") {
  Trainer trainer = trained(2);
  trainer.write_rows(1, 44, std::vector<float>(7, std::nanf("")));
  const Snapshot before(trainer);
  const auto invalid = tbe::Code::invalid_argument;
  check_refused(tbe::try_save_delta(trainer, "absent/1"), "No such file", tbe::Code::io_error);
  check_refused(tbe::try_save_delta(trainer, "1", {{RowFormat::int8}}), "2 tables, but there are 1 row formats",
                invalid);
  check_refused(tbe::try_save_delta(trainer, "1", {{RowFormat::int8, RowFormat{9}}}), "9 is no row format", invalid);
  check_refused(tbe::try_save_delta(trainer, "1", {served_formats()}), "row 44 of table \"item\" (id 1) has a value",
                invalid);
  CHECK(Snapshot(trainer) == before);
  CHECK(std::filesystem::is_empty("."));
  Trainer untracked(two_tables());
  check_refused(tbe::try_save_delta(untracked, "1"), "track_changes", invalid);
}

TEST_CASE_METHOD(ScratchFolder, "a server takes its own part of a delta") {
  Trainer trainer = new_trainer(tbe::Layout({{"user", 100, 4}, shard({"item", 40, 7}, 1, 10)}));
  publish(trainer, "1");
  Server part = pruned_server(tbe::Layout({shard({"item", 9, 7}, 1, 30)}), {RowFormat::int4}, keep_every(4, 9));
  tbe::load_delta(part, "1");
  const std::vector<float> items = quantized_rows_of(trainer, 1, RowFormat::int4);
  for (int row = 0; row < 9; row += 4)
    CHECK(rows_of(part, 0, 2 - row / 4, 1) ==
          std::vector(items.begin() + 7 * (20 + row), items.begin() + 7 * (21 + row)));

  Server larger(two_tables(), served_formats());
  check_delta_refused(larger, "1", "rows 0 to 9 of table \"item\" (id 1) are missing");
  Server other(tbe::Layout({{"user", 100, 4}}), {RowFormat::fp16});
  check_delta_refused(other, "1", "is fp16, but was saved as int8");
  check_load_refused(other, {"1"}, "it is a delta");
  tbe::save(other, "other");
  check_delta_refused(other, "other", "it is a checkpoint");
}

TEST_CASE_METHOD(ScratchFolder, "a delta past the buffer reaches a copy of the trainer as it is") {
  const tbe::Layout layout({{"wide", 5, 300'000}});
  Trainer trainer = new_trainer(layout);
  tbe::save_delta(trainer, "1");
  Trainer copy(layout);
  tbe::load_delta(copy, "1");
  CHECK(static_cast<bool>(rows_of(copy, 0) == rows_of(trainer, 0)));
}

}  // namespace test
