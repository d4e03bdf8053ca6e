// Keyed tables in checkpoints and deltas.
#include "keyed.hpp"

namespace test::keyed {

TEST_CASE_METHOD(ScratchFolder, "a full keyed table resumes with the bits of never stopping") {
  Trainer<> unbroken(layout_of(20), {}, tracking(5));
  train(unbroken, 0, 6);
  tbe::save_delta(unbroken, "first");
  train(unbroken, 6, 6);
  const Ints held = held_by(unbroken);
  unbroken.erase(RowList<std::int64_t>({0, 0}, {held[3], held[1]}).ids());
  tbe::save(unbroken, "model");
  const tbe::FileInfo file = tbe::inspect("model");
  CHECK(file.key_counts[0].held == 18);
  Trainer<> resumed(file.layout, {}, tracking());
  train(resumed, 100, 3);
  tbe::load(resumed, "model");
  for (auto [bags, name] : {std::pair(&unbroken, "unbroken"), std::pair(&resumed, "resumed")}) {
    train(*bags, 12, 2);
    tbe::save_delta(*bags, std::string(name) + ".delta");
    train(*bags, 14, 8);
    tbe::save(*bags, name);
  }
  CHECK(unbroken.key_counts(0).evicted > file.key_counts[0].evicted);
  CHECK(read_file("resumed") == read_file("unbroken"));
  CHECK(read_file("resumed.delta") == read_file("unbroken.delta"));
}

TEST_CASE_METHOD(ScratchFolder, "keys load at another capacity and under another sharding, with their pending counts") {
  Trainer<> whole(layout_of(100));
  train(whole, 0, 12);
  const auto shard_files = [](int ranks) {
    std::vector<std::string> paths(static_cast<std::size_t>(ranks));
    for (int rank = 0; rank < ranks; ++rank) tbe::Span{paths}[rank] = std::to_string(10 * ranks + rank);
    return paths;
  };
  std::vector<std::string> before;
  int step = 0;
  for (const int ranks : {2, 3, 5, 1}) {
    const std::vector<std::string> after = shard_files(ranks);
    for (int rank = 0; rank < ranks; ++rank) {
      Trainer<> shard(layout_of(60 + ranks, rank, ranks));
      if (!before.empty()) tbe::load(shard, before);
      train(shard, step, 3);
      tbe::save(shard, tbe::Span(after)[rank]);
      if (ranks == 1) CHECK(rows_by_key(shard) == rows_by_key(whole));
    }
    before = after;
    step += 3;
  }
  check_refused(tbe::try_load(whole, {"30", "32"}), "saved by 3 ranks, and the keys of rank 1 are missing");
  check_refused(tbe::try_load(whole, {"30", "31", "31", "32"}), "the keys of rank 1");
}

TEST_CASE_METHOD(ScratchFolder, "too small a capacity, or a table of the other kind, is refused") {
  Trainer<> saved(layout_of(100));
  train(saved, 0, 8);
  saved.erase(RowList<std::int64_t>({0}, {saved.keys(0)[0]}).ids());
  tbe::save(saved, "keyed");
  const std::int64_t held = saved.key_counts(0).held;
  Trainer<> small(layout_of(held - 1));
  train(small, 50, 4);
  const auto before = rows_by_key(small);
  check_refused(tbe::try_load(small, "keyed"),
                "capacity of " + std::to_string(held - 1) + " keys, but " + std::to_string(held) + " were saved");
  CHECK(rows_by_key(small) == before);
  small.grow(0, held);
  tbe::load(small, "keyed");
  CHECK(rows_by_key(small) == rows_by_key(saved));

  Trainer<> plain(tbe::Layout({{"keyed", 100, 3}}));
  tbe::save(plain, "plain");
  check_refused(tbe::try_load(plain, "keyed"), "was saved with keys");
  check_refused(tbe::try_load(saved, "plain"), "has keys, but was saved without");
  check_refused(tbe::try_load_tensor(saved, 0, "plain", "keyed.weights"), "has keys");
}

TEST_CASE_METHOD(ScratchFolder, "the weights alone come with their keys and fresh state, and servers learn what went") {
  Trainer<> other(layout_of(40));
  train(other, 50, 4);
  tbe::save(other, "other");
  Trainer<> trainer(layout_of(40), {}, tracking());
  Server<> server(layout_of(40), {RowFormat::fp32});
  train(trainer, 0, 8);
  tbe::save_delta(trainer, "1");
  tbe::load(trainer, "other", {true});
  CHECK(trainer.memory(0).state[0][0] == 0);
  tbe::save_delta(trainer, "2");
  for (const char* delta : {"1", "2"}) tbe::load_delta(server, delta);
  CHECK(rows_by_key(server) == rows_by_key(other));
}

TEST_CASE_METHOD(ScratchFolder,
                 "servers follow new, changed and evicted keys, and no slice shows a key another's row") {
  Trainer<> trainer(layout_of(20), {}, tracking());
  train(trainer, 0, 5);
  tbe::save(trainer, "model");
  Server<> server(layout_of(20), {RowFormat::fp32});
  Server<> half(layout_of(20, 1, 2), {RowFormat::fp32});
  for (Server<>* each : {&server, &half}) tbe::load(*each, "model");
  for (int step = 5; step < 25; step += 4) {
    const auto before = rows_by_key(trainer);
    train(trainer, step, 4);
    const auto after = rows_by_key(trainer);
    tbe::save_delta(trainer, "delta");
    tbe::PreparedDelta delta;
    tbe::prepare_delta(server, "delta", delta);
    while (!delta.done()) {
      tbe::commit_delta(server, delta, 3);
      for (const auto& [key, row] : rows_by_key(server))
        CHECK(((before.count(key) != 0 && before.at(key) == row) || (after.count(key) != 0 && after.at(key) == row)));
    }
    CHECK(rows_by_key(server) == after);
    tbe::load_delta(half, "delta");
    auto share = after;
    for (const auto& [key, row] : after) {
      if (tbe::rank_of_key(key, 2) != 1) share.erase(key);
    }
    CHECK(rows_by_key(half) == share);
  }
  Trainer<> small(layout_of(19));
  check_refused(tbe::try_load_delta(small, "delta"), "capacity of 19 keys, but 20");

  tbe::save(server, "served");
  const tbe::FileInfo file = tbe::inspect("served");
  Server<> copy(file.layout, file.formats, file.options);
  tbe::load(copy, "served");
  CHECK(rows_by_key(copy) == rows_by_key(trainer));
}

TEST_CASE("the kept checkpoint and delta of a keyed table load") {
  const std::string folder = TBE_TEST_IO "/version_" + std::to_string(GENERATE(2, 3));
  Trainer<> expected(layout_of(20));
  Trainer<> loaded(layout_of(20));
  Server<> server(layout_of(20), {RowFormat::fp32});
  tbe::load(loaded, folder + "/keyed.safetensors");
  tbe::load(server, folder + "/keyed.safetensors");
  tbe::load_delta(server, folder + "/keyed_delta.safetensors");
  train(expected, 0, 10, /*prefetches=*/true);
  train(loaded, 8, 2, /*prefetches=*/true);
  CHECK(held_by(loaded) == held_by(expected));
  CHECK(held_by(server) == held_by(expected));
  for (const auto& [key, row] : rows_by_key(expected)) {
    require_close(rows_by_key(loaded).at(key), {row.begin(), row.end()});
    require_close(rows_by_key(server).at(key), {row.begin(), row.end()});
  }
}

}  // namespace test::keyed
