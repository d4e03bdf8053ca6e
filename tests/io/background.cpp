// Saves that are finished in the background. devices.cu runs these on CUDA too.
#include <chrono>

#include "../support/held_writes.hpp"
#include "keyed.hpp"

namespace test {
namespace {

/// A tensor, for HeldWrites, and as much memory as the save wants.
tbe::SaveOptions roomy(const std::vector<float>& dense) {
  tbe::SaveOptions options{{}, {{"dense", dense}}, {{"epoch", "3"}}};
  options.extra_bytes = SIZE_MAX;
  return options;
}

/// Long enough for a call to be seen to wait.
constexpr std::chrono::milliseconds a_while(50);

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "a save in the background has the tables and the tensors as they were at its call") {
  std::vector<float> dense{1, 2, 3};
  Trainer twin = trained(2);
  tbe::save(twin, "blocking", roomy(dense));
  Trainer trainer = trained(2);
  tbe::PendingSave saving;
  CHECK(saving.done());
  const auto go_on = [](Trainer& bags) {
    for (int step = 2; step < 6; ++step) train(bags, step);
    bags.update_rows(RowList<std::int32_t>({1, 0}, {49, 98}).ids(), Mirror<float>(Floats(11, 2)).span(), {true});
    bags.initialize_rows(RowList<std::int32_t>({0}, {97}).ids(), tbe::Uniform{3, 4});
    bags.set_learning_rate(0.5F);
  };
  {
    const HeldWrites held;
    saving = tbe::begin_save(trainer, "background", roomy(dense));
    dense[0] = 7;
    Trainer moved = std::move(trainer);
    go_on(moved);
    trainer = std::move(moved);
    CHECK(trainer.version() == 0);
    CHECK(!saving.done());
  }
  saving.wait();
  CHECK(saving.done());
  CHECK(read_file("background") == read_file("blocking"));
  go_on(twin);
  CHECK(Snapshot(trainer) == Snapshot(twin));
  CHECK(trainer.history().identity == tbe::inspect("background").history);
}

TEST_CASE_METHOD(ScratchFolder, "a save in the background keeps the keys and rows that are evicted meanwhile") {
  std::vector<tbe::Table> tables = keyed::layout_of(20).tables();
  tables[0].placement = GENERATE(tbe::Placement::device, tbe::Placement::cached);
  tables[0].cache_rows = 9;
  const bool prefetches = GENERATE(false, true);
  const std::vector<float> dense{1};
  keyed::Trainer<> trainer(tbe::Layout(tables), {}, tracking());
  keyed::train(trainer, 0, 8);
  tbe::save(trainer, "blocking", roomy(dense));
  keyed::Trainer<> again(trainer.layout(), {}, tracking());
  keyed::train(again, 0, 8);
  std::optional<HeldWrites> held(std::in_place);
  const tbe::PendingSave saving = tbe::begin_save(again, "background", roomy(dense));
  keyed::train(again, 8, 8, prefetches);
  CHECK(again.key_counts(0).evicted > trainer.key_counts(0).evicted);
  held.reset();
  saving.wait();
  CHECK(read_file("background") == read_file("blocking"));
}

TEST_CASE_METHOD(ScratchFolder, "with any bound on its memory a save in the background writes the same file") {
  // The wide table has several segments, and the keys take several pages.
  tbe::Table keys = keyed_table(600, 2);
  keys.keys->admit_after = 2;
  keyed::Trainer<> trainer(tbe::Layout({{"wide", 700, 200}, keys}), {}, tracking());
  Random random(1);
  const auto step = [&] {
    Input input({}, {0, 40, 640});
    for (int place = 0; place < 640; ++place) input.indices.push_back(random.below(700));
    tbe::check(step_on(trainer, input, random.values(202)));
  };
  for (int steps = 0; steps < 3; ++steps) step();
  const std::vector<float> dense(3000, 1);
  tbe::SaveOptions options = roomy(dense);
  for (const std::size_t bytes : {0U, 9000U, 40000U, 200000U}) {
    CAPTURE(bytes);
    options.extra_bytes = bytes;
    tbe::save(trainer, "blocking", options);
    const HeldWrites held(a_while);
    const tbe::PendingSave saving = tbe::begin_save(trainer, "background", options);
    for (int steps = 0; steps < 3; ++steps) step();
    saving.wait();
    CHECK(read_file("background") == read_file("blocking"));
  }
}

TEST_CASE_METHOD(ScratchFolder, "a call that cannot name its rows, or that needs the file, waits for the save") {
  const std::vector<float> dense{1};
  const std::vector<std::function<void(keyed::Trainer<>&)>> calls{
      [](auto& bags) { bags.write_rows(0, 0, Floats(6, 1)); },
      [](auto& bags) {
        bags.initialize(tbe::Uniform{1, 2});
      },
      [](auto& bags) { bags.with_memory(0, [](const auto& /*memory*/) {}); },
      [](auto& bags) { bags.grow(0, 30); },
      [](auto& bags) { tbe::load(bags, "background"); },
      [](auto& bags) { tbe::save(bags, "background"); },
      [](auto& bags) { tbe::begin_save(bags, "other").wait(); },
      [](auto& bags) { tbe::save_delta(bags, "delta"); }};
  for (const auto& call : calls) {
    CAPTURE(&call - calls.data());
    keyed::Trainer<> trainer(keyed::layout_of(20), {}, tracking());
    keyed::train(trainer, 0, 4);
    const HeldWrites held(a_while);
    const tbe::PendingSave saving = tbe::begin_save(trainer, "background", roomy(dense));
    call(trainer);
    CHECK(!HeldWrites::are_held());
    CHECK(saving.done());
    CHECK(saving.try_wait().ok());
  }
  CHECK(tbe::inspect("delta").history == tbe::inspect("background").history);
}

TEST_CASE_METHOD(ScratchFolder, "a save in the background that fails leaves the old file, and tells wait") {
  const std::vector<float> dense{1};
  std::optional<Trainer> trainer = trained(1);
  tbe::save(*trainer, "model");
  const std::string old = read_file("model");
  const tbe::PendingSave nowhere = tbe::begin_save(*trainer, "no/folder");
  CHECK(nowhere.done());
  check_refused(nowhere.try_wait(), "No such file", tbe::Code::io_error);
  CHECK_THROWS_AS(nowhere.wait(), tbe::Error);

  const HeldWrites held(std::chrono::seconds(1));
  const tbe::PendingSave saving = tbe::begin_save(*trainer, "model", roomy(dense));
  trainer.reset();
  check_refused(saving.try_wait(), "owner was destroyed", tbe::Code::invalid_argument);
  CHECK(read_file("model") == old);
  CHECK(!std::filesystem::exists("model.partial"));
}

}  // namespace test
