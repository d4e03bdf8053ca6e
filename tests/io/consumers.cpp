// Several consumers of one trainer's changes, what publishing costs, and the deltas that a server must refuse.
#include <numeric>

#include "../cpu/allocations.hpp"
#include "keyed.hpp"

namespace test::consumers {

using Summing = tbe::EmbeddingBags<std::int64_t>;

Ints keys_from(std::int64_t first, std::int64_t count) {
  Ints keys(static_cast<std::size_t>(count));
  std::iota(keys.begin(), keys.end(), first);
  return keys;
}

keyed::Server<> server_for(const tbe::Layout& layout) { return {layout, {RowFormat::fp32}}; }

/// Returns the number of rows.
std::size_t move_by_hand(keyed::Trainer<>& trainer, keyed::Server<>& server) {
  tbe::ChangedRows changed;
  trainer.changed_rows(changed);
  Floats values(changed.value_count());
  trainer.gather_rows(changed.ids(), values);
  server.erase(changed.erased());
  server.update_rows(changed.ids(), values);
  trainer.mark_published();
  return changed.size();
}

TEST_CASE_METHOD(ScratchFolder, "deltas, lists and two servers in the process each get every change") {
  const tbe::Layout layout = keyed::layout_of(20);
  keyed::Trainer<> trainer(layout, {}, tracking());
  std::array servers{server_for(layout), server_for(layout), server_for(layout), server_for(layout)};
  const auto update = [&](std::size_t which) {
    CAPTURE(which);
    if (which == 0) tbe::save_delta(trainer, "delta"), tbe::load_delta(servers[0], "delta");
    if (which == 1) move_by_hand(trainer, servers[1]);
    if (which > 1) tbe::publish(trainer, servers.at(which));
    REQUIRE(rows_by_key(servers.at(which)) == rows_by_key(trainer));
  };
  for (std::size_t which = 0; which < servers.size(); ++which) update(which);
  Random random;
  for (int step = 0; step < 100; ++step) {
    keyed::train(trainer, step, 1);
    update(random.below(servers.size()));
    if (!random.one_in(10)) continue;
    tbe::save(trainer, "model");
    trainer = keyed::Trainer<>(layout, {}, tracking());
    tbe::load(trainer, "model");
    update(1);
  }
  update(1);
  CHECK(move_by_hand(trainer, servers[1]) == 0);

  INFO("after a rollback");
  tbe::load(trainer, "model");
  for (std::size_t which = 1; which < servers.size(); ++which) update(which);
}

TEST_CASE("publish sends only what has changed, and needs no tracking to send everything") {
  const tbe::Layout layout({{"t", 3, 1}});
  const bool tracks = GENERATE(false, true);
  Summing trainer(layout, tbe::Sgd{1}, tracks ? tracking() : tbe::TrainingOptions{});
  keyed::Server<> server = server_for(layout);
  keyed::Server<> other = server_for(layout);
  tbe::publish(trainer, server);
  trainer.memory(0).weights.row(2)[0] = 5;
  require_ok(step_on(trainer, singles({1})));
  tbe::publish(trainer, other);
  tbe::publish(trainer, server);
  CHECK(rows_of(server, 0) == Floats{0, -1, tracks ? 0.0F : 5.0F});
}

TEST_CASE_METHOD(ScratchFolder, "a checkpoint stays small however many keys come and go, and servers still lose them") {
  constexpr std::int64_t capacity = 500;
  const tbe::Layout layout({keyed_table(capacity, 1)});
  Summing trainer(layout, {}, tracking());
  keyed::Server<> remote = server_for(layout);
  keyed::Server<> local = server_for(layout);
  std::uintmax_t largest = 0;
  for (std::int64_t round = 0; round < 20; ++round) {
    require_ok(step_on(trainer, singles(keys_from(round * capacity, capacity))));
    tbe::save(trainer, "model");
    largest = std::max(largest, std::filesystem::file_size("model"));
    if (round == 3) tbe::load(remote, "model"), tbe::publish(trainer, local);
  }
  CHECK(largest < 64 * capacity);
  tbe::publish(trainer, local);
  CHECK(rows_by_key(local) == rows_by_key(trainer));
  tbe::ChangedRows changed;
  require_error(trainer.try_changed_rows(changed), tbe::Code::invalid_argument, {"more keys have left"});
  if (GENERATE(false, true)) {
    trainer = Summing(layout, {}, tracking());
    tbe::load(trainer, "model");
  }
  for (int delta = 0; delta < 2; ++delta) {
    trainer.erase(RowList<std::int64_t>({0}, {held_by(trainer)[0]}).ids());
    tbe::save_delta(trainer, "delta");
    tbe::load_delta(remote, "delta");
    CHECK(rows_by_key(remote) == rows_by_key(trainer));
  }
  CHECK(std::filesystem::file_size("delta") < 4 * capacity);
}

TEST_CASE_METHOD(ScratchFolder, "a shard takes a delta only if its own keys fit") {
  Summing trainer(tbe::Layout({keyed_table(100, 1)}), {}, tracking());
  const auto own_keys = [&] {
    Ints keys = held_by(trainer);
    keys.erase(std::remove_if(keys.begin(), keys.end(), [](auto key) { return tbe::rank_of_key(key, 2) != 0; }),
               keys.end());
    return keys;
  };
  require_ok(step_on(trainer, singles(keys_from(0, 50))));
  const Ints first = own_keys();
  tbe::Table half = keyed_table(static_cast<std::int64_t>(first.size()), 1);
  half.id = 0;
  half.keys->ranks = 2;
  keyed::Server<> server = server_for(tbe::Layout({half}));
  const auto send = [&] { return tbe::save_delta(trainer, "delta"), tbe::try_load_delta(server, "delta"); };
  REQUIRE(send().ok());

  std::int64_t fresh = 1000;
  const auto admit_own_key = [&] {
    while (tbe::rank_of_key(++fresh, 2) != 0) continue;
    require_ok(step_on(trainer, singles({first[1], fresh})));
  };
  trainer.erase(RowList<std::int64_t>({0}, {first[0]}).ids());
  admit_own_key();
  REQUIRE(send().ok());
  const Ints second = own_keys();
  CHECK(held_by(server) == second);
  admit_own_key();
  check_refused(send(), "but " + std::to_string(first.size() + 1) + " were saved");
  CHECK(held_by(server) == second);
}

TEST_CASE_METHOD(ScratchFolder, "after a rollback, a server takes a delta only if that replaces all its newer rows") {
  const tbe::Layout layout({GENERATE(tbe::Table("t", 20, 1), keyed_table(20, 1))});
  Summing trainer(layout, {}, tracking());
  keyed::Server<> server = server_for(layout);
  require_ok(step_on(trainer, singles({1})));
  tbe::save(trainer, "early");
  require_ok(step_on(trainer, singles({2, 17})));
  tbe::save(trainer, "late");
  tbe::load(server, "late");
  if (GENERATE(false, true)) {
    tbe::save(server, "served");
    server = server_for(layout);
    tbe::load(server, "served");
  }
  const auto send_after = [&](const Ints& ids) {
    tbe::load(trainer, "early");
    require_ok(step_on(trainer, singles(ids)));
    tbe::save_delta(trainer, "delta");
    return tbe::try_load_delta(server, "delta");
  };
  check_refused(send_after({2, 3}), "has gone back");
  REQUIRE(send_after({17, 3, 2}).ok());
  CHECK(looked_up(server, singles(keys_from(0, 20))) == looked_up(trainer, singles(keys_from(0, 20))));
}

TEST_CASE_METHOD(ScratchFolder,
                 "a save and a small delta take memory by their work, and a prepared delta by its size") {
  constexpr std::int64_t part = 50'000;
  const std::int64_t capacity = part * GENERATE(1, 10);
  const tbe::Layout layout({keyed_table(capacity, 1)});
  Summing trainer(layout, {}, tracking());
  for (std::int64_t first = 0; first < capacity; first += part)
    require_ok(step_on(trainer, singles(keys_from(first, part))));
  CHECK(peak_heap_bytes([&] { tbe::save(trainer, "model"); }) < 5 << 20);
  tbe::save_delta(trainer, "delta");
  const keyed::Server<> server = server_for(layout);
  tbe::PreparedDelta delta;
  CHECK(peak_heap_bytes([&] { tbe::prepare_delta(server, "delta", delta); }) <
        2 * std::filesystem::file_size("delta") + (2 << 20));
  require_ok(step_on(trainer, singles(keys_from(capacity, 100))));
  CHECK(peak_heap_bytes([&] { tbe::save_delta(trainer, "delta"); }) < 1 << 18);
}

TEST_CASE_METHOD(ScratchFolder, "a publication whose second file cannot take its name can be finished") {
  Summing trainer(tbe::Layout({{"t", 3, 1}}), {}, tracking());
  require_ok(step_on(trainer, singles({1})));
  std::filesystem::create_directories("second/taken");
  const tbe::FileStatus status = tbe::try_save_deltas(trainer, {{"first"}, {"second"}});
  INFO(status.message());
  REQUIRE(!status.ok());
  // It is found out either before anything is published, or with the remedy.
  REQUIRE((trainer.version() != 0) == (status.message().find("rename second.partial") != std::string::npos));
  REQUIRE((trainer.version() != 0) == std::filesystem::exists("first"));
}

/// It fails every copy to one address.
struct FailingCpu : tbe::Cpu {
  static inline const void* fails_at = nullptr;

  tbe::Status copy(void* to, const void* from, std::size_t bytes) const {
    if (to != nullptr && to == fails_at) return {tbe::Code::device_error, "the copy failed"};
    return tbe::Cpu::copy(to, from, bytes);
  }
};

TEST_CASE_METHOD(ScratchFolder, "a server whose load fails halfway leaves its version") {
  Trainer trainer = trained(1);
  ServerOn<FailingCpu> server(two_tables(), served_formats());
  tbe::save(trainer, "model");
  tbe::load(server, "model");
  tbe::save_delta(trainer, "delta", {served_formats()});
  FailingCpu::fails_at = server.memory(1).rows.data;
  REQUIRE(tbe::try_load(server, "model").code() == tbe::Code::device_error);
  FailingCpu::fails_at = nullptr;
  check_refused(tbe::try_load_delta(server, "delta"), "a load of them has failed");
}

}  // namespace test::consumers
