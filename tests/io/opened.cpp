// Servers that answer from a file, held to those that have loaded it.
#include <atomic>
#include <shared_mutex>
#include <tbe/io/open.hpp>
#include <thread>

#include "keyed.hpp"

namespace test::opened {
namespace {

using Poolings = tbe::PerFeature<tbe::Sum, tbe::Mean, tbe::Max, tbe::Sequence>;
using Trainer = tbe::EmbeddingBags<std::int64_t, float, tbe::Sgd, Poolings>;
using Server = tbe::QuantizedBags<std::int64_t, Poolings>;
using Builder = tbe::BatchBuilder<std::int64_t>;

constexpr int keyed_place = 2;

/// A padded table, one that servers prune, and one with keys.
tbe::Layout mixed_layout(std::int64_t capacity = 40) {
  tbe::Table padded("padded", 60, 8);
  padded.padding_row = 3;
  tbe::Layout layout({padded, {"pruned", 90, 12}, keyed_table(capacity, 4)}, {0, 1, 2, 2, 0, 1});
  layout = tbe::with_pooling<Poolings>(layout, 3, tbe::Mean{});
  layout = tbe::with_pooling<Poolings>(layout, 4, tbe::Mean{});
  layout = tbe::with_pooling<Poolings>(layout, 5, tbe::Sequence{3});
  return tbe::with_feature_names(layout, {"a", "b", "c", "d", "e", "f"});
}

Builder random_bags(const tbe::Layout& layout, Random& random, std::int64_t keys = 70) {
  Builder builder(layout);
  for (int sample = 0; sample < 9; ++sample) {
    for (int feature = 0; feature < layout.feature_count(); ++feature) {
      const tbe::Table& table = layout.table(layout.table_of(feature));
      Ints ids(static_cast<std::size_t>(random.below(5)));
      for (std::int64_t& id : ids)
        id = table.keys ? random.below(keys) * 0x123456789abLL - 1 : random.below(table.rows + 1) - 1;
      builder.add(feature, ids);
    }
  }
  return builder;
}

void train(Trainer& trainer, Random& random, std::int64_t keys = 70) {
  Builder bags = random_bags(trainer.layout(), random, keys);
  trainer.backward(bags.batch(), random.values(trainer.output_shape(bags.batch()).size()));
}

template <class Input>
Floats output_of(const Server& server, const Input& input, std::size_t size) {
  Floats output(size);
  server.forward(input, output);
  return output;
}

Floats output_of(const Server& server, const tbe::Batch<std::int64_t>& batch) {
  return output_of(server, batch, server.output_shape(batch).size());
}

void require_alike(Server& opened, const Server& loaded, Random& random) {
  Builder bags = random_bags(loaded.layout(), random);
  const Floats expected = output_of(loaded, bags.batch());
  REQUIRE(output_of(opened, bags.batch()) == expected);
  REQUIRE(output_of(opened, bags.variable_batch()) == output_of(loaded, bags.variable_batch()));
  tbe::PlanBuffer plan;
  opened.prefetch(bags.batch(), plan);
  Floats output(expected.size());
  opened.forward(plan, output);
  REQUIRE(output == expected);
  output_of(loaded, bags.batch());

  REQUIRE(opened.version() == loaded.version());
  for (const int table : {0, 1}) REQUIRE(rows_of(opened, table, 0, 30) == rows_of(loaded, table, 0, 30));
  REQUIRE(rows_by_key(opened, keyed_place) == rows_by_key(loaded, keyed_place));
  REQUIRE(opened.key_counts(keyed_place).held == loaded.key_counts(keyed_place).held);
  const RowList<std::int64_t> some({0, 0, 1, 1, 2}, {3, random.below(60), 0, random.below(90), 0x123456789aaLL});
  Floats gathered(44);
  Floats wanted(44);
  opened.gather_rows(some.ids(), gathered);
  loaded.gather_rows(some.ids(), wanted);
  REQUIRE(gathered == wanted);
}

struct Fleet : ScratchFolder {
  Random random{7};
  std::vector<RowFormat> formats{RowFormat::int8, RowFormat::int4, RowFormat::fp16};
  std::vector<std::int32_t> remapping = keep_every(2, 90);
  Trainer trainer{mixed_layout(), {}, tracking()};
  Server loaded{mixed_layout(), formats, {tbe::Bounds::fail, {}, 1, {}, {{}, remapping, {}}}};

  Fleet() {
    trainer.initialize(tbe::Uniform{-1, 1});
    train(trainer, random);
    tbe::save_delta(trainer, "delta");
    tbe::save(trainer, "model");
    tbe::load(loaded, "model");
    tbe::save(loaded, "served");
  }
};

}  // namespace

TEST_CASE_METHOD(Fleet, "an opened server answers as a loaded one, through deltas, updates and a save") {
  const std::string bytes = read_file("served");
  auto opened = tbe::open<Server>("served", {GENERATE(tbe::Checksums::verify, tbe::Checksums::ignore)});
  CHECK(opened.layout().find_feature("e") == 4);
  for (int round = 0; round < 12; ++round) {
    require_alike(opened, loaded, random);
    for (int step = 0; step <= round % 3; ++step) train(trainer, random);
    tbe::save_delta(trainer, "delta", {formats});
    for (Server* server : {&opened, &loaded}) {
      tbe::PreparedDelta delta;
      tbe::prepare_delta(*server, "delta", delta);
      while (!delta.done()) tbe::commit_delta(*server, delta, 1 + round * round);
    }
  }
  CHECK(opened.key_counts(keyed_place).absent == loaded.key_counts(keyed_place).absent);
  CHECK(opened.key_counts(keyed_place).absent > 0);
  CHECK(read_file("served") == bytes);

  const std::int64_t gone = held_by(loaded, keyed_place)[0];
  const Floats values = random.values(28);
  for (Server* server : {&opened, &loaded}) {
    server->erase(RowList<std::int64_t>({2}, {gone}).ids());
    server->update_rows(RowList<std::int64_t>({0, 2, 1, 2}, {5, 99, 4, 99}).ids(), values);
  }
  require_alike(opened, loaded, random);
  tbe::save(opened, "served");
  require_alike(opened, loaded, random);
  auto again = tbe::open<Server>("served");
  require_alike(again, loaded, random);
  tbe::load(loaded, "served");
  require_alike(opened, loaded, random);
}

TEST_CASE_METHOD(Fleet, "servers follow a trainer that has grown, and its dense weights arrive with their rows") {
  auto opened = tbe::open<Server>("served");
  Server& server = GENERATE(0, 1) == 0 ? opened : loaded;
  std::vector<float> dense{0, 0};
  std::string position;
  tbe::LoadOptions options;
  options.tensors["dense"] = dense;
  options.strings["position"] = &position;

  // Each delta is prepared before the one ahead of it is committed.
  trainer.grow(keyed_place, 500);
  std::vector<tbe::PreparedDelta> deltas(4);
  for (std::size_t round = 0; round < deltas.size(); ++round) {
    for (int step = 0; step < 3; ++step) train(trainer, random, 400);
    const std::vector<float> own{static_cast<float>(round + 1), 2};
    tbe::save_delta(trainer, "delta", {formats, {}, {}, {{"dense", own}}, {{"position", std::to_string(round)}}});
    tbe::prepare_delta(server, "delta", deltas[round], options);
  }
  for (std::size_t round = 0; round < deltas.size(); ++round) {
    while (!deltas[round].done()) {
      REQUIRE(dense[0] == static_cast<float>(round));
      tbe::commit_delta(server, deltas[round], 16);
    }
    CHECK(dense == std::vector<float>{static_cast<float>(round + 1), 2});
    CHECK(position == std::to_string(round));
  }
  CHECK(held_by(server, keyed_place).size() > 160);
  CHECK(server.layout().table(keyed_place).rows <= 500);
  Server expected(trainer.layout(), formats, {tbe::Bounds::fail, {}, 1, {}, {{}, remapping, {}}});
  tbe::save(trainer, "model");
  tbe::load(expected, "model");
  require_alike(server, expected, random);

  tbe::save_delta(trainer, "delta", {formats});
  check_refused(tbe::try_load_delta(server, "delta", options), "it has no tensor \"dense\"");
  check_refused(tbe::try_load_delta(server, "delta", tbe::LoadOptions{true}), "a delta takes only",
                tbe::Code::invalid_argument);
  CHECK(server.version() == expected.version());
}

TEST_CASE_METHOD(Fleet, "lookups beside the deltas of a growing trainer see the rows of one version") {
  auto opened = tbe::open<Server>("served");
  const bool in_place = GENERATE(true, false);
  auto other = tbe::open<Server>("served");
  Server& server = in_place ? opened : loaded;
  Builder bags = random_bags(server.layout(), random);
  const tbe::Batch<std::int64_t> batch = bags.batch();
  std::map<std::uint64_t, Floats> expected{{other.version(), output_of(other, batch)}};
  trainer.grow(keyed_place, 300);
  for (int round = 0; round < 8; ++round) {
    train(trainer, random, 300);
    tbe::save_delta(trainer, std::to_string(round), {formats});
    tbe::load_delta(other, std::to_string(round));
    expected[other.version()] = output_of(other, batch);
  }
  tbe::FairSharedMutex turn;
  std::atomic<bool> is_over{false};
  std::atomic<int> wrong{0};
  std::thread reader([&] {
    while (!is_over) {
      const std::shared_lock lock(turn);
      wrong += output_of(server, batch) != expected.at(server.version()) ? 1 : 0;
    }
  });
  for (int round = 0; round < 8; ++round) {
    tbe::PreparedDelta delta;
    tbe::prepare_delta(server, std::to_string(round), delta);
    const std::unique_lock lock(turn);
    tbe::commit_delta(server, delta);
  }
  is_over = true;
  reader.join();
  CHECK(wrong == 0);
  CHECK(server.layout().table(keyed_place).rows > 40);
}

TEST_CASE_METHOD(Fleet, "open refuses a file by cause, and an opened server the calls that would write it") {
  std::optional<Server> server;
  check_refused(tbe::try_open(server, "model"), "it is a training checkpoint");
  check_refused(tbe::try_open(server, "delta"), "it is a delta");
  check_refused(tbe::try_open(server, "served", {{}, {}, {"keyed.keys"}}), "not a matrix of F32, F16 or BF16");
  std::string bytes = read_file("served");
  write_file("short", bytes.substr(0, bytes.size() - 1));
  CHECK(tbe::try_open(server, "short", {tbe::Checksums::ignore}).code() == tbe::Code::bad_file);
  bytes[bytes.size() - 300] ^= 1;
  write_file("damaged", bytes);
  check_refused(tbe::try_open(server, "damaged"), "checksum");
  std::optional<tbe::QuantizedBags<std::int64_t>> sums;
  CHECK(!tbe::try_open(sums, "served").ok());
  CHECK(!server.has_value());

  auto opened = tbe::open<Server>("served");
  const std::string cause = "not for a server that was opened in place";
  const Floats row(8);
  check_refused(tbe::try_load(opened, "served"), cause, tbe::Code::invalid_argument);
  check_refused(opened.try_write_rows(0, 0, row), cause, tbe::Code::invalid_argument);
  CHECK_THROWS_WITH(opened.memory(0), ContainsSubstring(cause));
  require_alike(opened, loaded, random);

  opened.update_rows(RowList<std::int64_t>({0}, {1}).ids(), row);
  Builder bags(opened.layout());
  bags.add(0, 60);
  bags.end_sample();
  Floats output(opened.output_shape(bags.batch()).size());
  CHECK(opened.try_forward(bags.batch(), output).message() == loaded.try_forward(bags.batch(), output).message());
  const RowList<std::int64_t> outside({0}, {60});
  output.resize(8);
  CHECK(opened.try_gather_rows(outside.ids(), output).message() ==
        loaded.try_gather_rows(outside.ids(), output).message());
}

TEST_CASE_METHOD(ScratchFolder, "a matrix of any file opens as a table") {
  const test::Trainer trainer = trained(2);
  tbe::save(trainer, "model");
  const auto server = tbe::open<test::Server>("model", {{}, {}, {"item.weights", "user.weights"}});
  CHECK(server.layout().find_table("user.weights") == 1);
  const std::vector<std::int32_t> ids{49, 99};
  const std::vector<std::int32_t> offsets{0, 1, 2};
  Floats output(11);
  server.forward(tbe::Batch<std::int32_t>{ids, offsets}, output);
  Floats expected = rows_of(trainer, 1, 49, 1);
  for (const float value : rows_of(trainer, 0, 99, 1)) expected.push_back(value);
  CHECK(output == expected);
}

TEST_CASE("the kept files of every format open, and keyed ones get an index") {
  const std::string folder = TBE_TEST_IO "/version_" + std::to_string(GENERATE(1, 2, 3));
  for (const std::string name : {"/quantized.safetensors", "/keyed_quantized.safetensors"}) {
    if (folder.back() == '1' && name[1] == 'k') continue;
    const tbe::FileInfo file = tbe::inspect(folder + name);
    keyed::Server<> loaded(file.layout, file.formats, file.options);
    tbe::load(loaded, folder + name);
    const auto opened = tbe::open<keyed::Server<>>(folder + name);
    Builder bags(file.layout);
    const Ints ids = file.layout.has_keys() ? loaded.keys(0) : Ints{1, 2};
    for (int feature = 0; feature < file.layout.feature_count(); ++feature) bags.add(feature, ids);
    Floats expected(static_cast<std::size_t>(file.layout.total_dim()));
    Floats output(expected.size());
    loaded.forward(bags.batch(), expected);
    opened.forward(bags.batch(), output);
    CHECK(output == expected);
    CHECK(output[0] != 0);
  }
}

}  // namespace test::opened
