// Owners and buffers that run out of memory, are moved from, or outlive each other.
#include "call_walk.hpp"

// NOLINTBEGIN(bugprone-use-after-move): what a move leaves behind is what these tests are about.
namespace test::call_walk {

TEST_CASE("a call that runs out of device memory, at any point, changes nothing and can be made again") {
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    const int failures =
        Walk(seed).failures_at_each_allocation([](const Call& call, World& world, std::size_t allowed) {
          world.ledger.allowed = allowed;
          const tbe::Status status = call.run(world);
          world.ledger.allowed = Ledger::no_limit;
          return status;
        });
    REQUIRE(failures > 20);
  }
}

void run_all(World& world, const Calls& calls) {
  for (const Call& call : calls) {
    INFO(call.name);
    require_ok(call.run(world));
  }
}

TEST_CASE("an owner that has been moved from is empty, refuses every call, and can be assigned to") {
  World world(1, 3, make_device());
  run_all(world, creations());
  run_all(world, shuffled_calls(1));
  const Floats before = state_of(world);
  WholeModel<> trainer = std::move(*world.bags);
  Served server(world.layout, world.formats);
  server = std::move(*world.served);

  REQUIRE(world.bags->layout().table_count() + world.served->layout().table_count() == 0);
  REQUIRE(world.bags->table_bytes() + world.bags->workspace_bytes() + world.served->table_bytes() == 0);
  REQUIRE(world.bags->tables().step_record() == nullptr);
  REQUIRE_THROWS_AS(world.bags->memory(0), tbe::Error);
  REQUIRE_THROWS_AS(world.served->encoding(0), tbe::Error);
  REQUIRE_THROWS_AS(world.served->key_counts(World::keyed), tbe::Error);
  for (const Call& call : shuffled_calls(2)) {
    INFO(call.name);
    require_error(call.run(world), tbe::Code::invalid_argument, {"moved from"});
  }

  *world.bags = std::move(trainer);
  *world.served = std::move(server);
  require_same_bits(state_of(world), before);
  run_all(world, shuffled_calls(3));
}

TEST_CASE("a buffer that has been moved from is as new, and the other has its contents") {
  World world(1, 3, make_device());
  run_all(world, creations());
  WholeModel<>& bags = *world.bags;
  const tbe::Span<float> gradient = world.gradient_of(world.variable);
  bags.initialize({-1, 1});
  bags.prefetch(world.variable.batch, world.plan);
  bags.sparse_backward(world.variable.batch, gradient, world.compact);
  bags.prepare_update(world.listed.ids(), world.values(World::listed_floats), world.update);
  bags.changed_rows(world.changed);

  const tbe::PlanBuffer plan = std::move(world.plan);
  const tbe::GradientBuffer sparse = std::move(world.compact);
  const tbe::UpdateBuffer update = std::move(world.update);
  const tbe::ChangedRows changed = std::move(world.changed);
  const Floats before = state_of(world);
  REQUIRE_FALSE(bags.try_forward(world.plan, world.output_of(world.variable)).ok());
  REQUIRE_FALSE(bags.try_backward(world.plan, gradient).ok());
  REQUIRE_FALSE(bags.try_apply(world.compact).ok());
  REQUIRE_FALSE(bags.try_commit(world.update).ok());
  REQUIRE(world.compact.view().count == nullptr);
  REQUIRE(world.update.size() == 0);
  REQUIRE(world.changed.size() + world.changed.value_count() == 0);
  require_same_bits(state_of(world), before);

  // Filling the first anew must not reach the memory of the second.
  bags.plan(world.fixed.batch, world.plan);
  bags.forward(plan, world.output_of(world.variable));
  bags.backward(plan, gradient);
  bags.apply(sparse);
  bags.commit(update);
  bags.synchronize();
  REQUIRE(bags.step_record().step == 2);
  REQUIRE(changed.size() >= 50);
}

TEST_CASE("buffers may outlive their owner, and then give their memory back") {
  World world(1, 3, make_device());
  run_all(world, creations());
  world.bags->prefetch(world.variable.batch, world.plan);
  world.bags->sparse_backward(world.fixed.batch, world.gradient_of(world.fixed), world.padded);
  world.bags.reset();
  world.served.reset();
  REQUIRE(to_host<std::int32_t>({world.padded.view().count, 1})[0] > 0);
  REQUIRE(world.ledger.live_bytes > 0);
  world.plan = {};
  world.padded = {};
  REQUIRE(world.ledger.live_bytes == 0);
}

}  // namespace test::call_walk
// NOLINTEND(bugprone-use-after-move)
