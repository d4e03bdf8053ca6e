// The memory of a keyed table that grows.
#include "keyed_tables.hpp"
#include "ledger.hpp"

namespace test::growth {

constexpr int tables = 3;

KeyedBags owner_of(std::int64_t capacity, tbe::Placement placement, Ledger& ledger) {
  std::vector<tbe::Table> shapes(tables, keyed_table(capacity, 4));
  for (tbe::Table& shape : shapes) {
    shape.placement = placement;
    if (placement == tbe::Placement::cached) shape.cache_rows = 2;
  }
  return {tbe::Layout(shapes), {}, {tbe::Bounds::fail, 0, ledger.allocator(), true}, make_device()};
}

TEST_CASE("grow frees what it replaces") {
  constexpr std::int64_t capacity = 5000;
  const tbe::Placement placement = GENERATE(tbe::Placement::device, tbe::Placement::cached);
  Ledger of_grown;
  Ledger of_fresh;
  KeyedBags grown = owner_of(capacity, placement, of_grown);
  const KeyedBags fresh = owner_of(capacity + 2, placement, of_fresh);
  for (const std::int64_t rows : {capacity + 1, capacity + 2}) {
    for (int table = 0; table < tables; ++table) grown.grow(table, rows);
  }
  grown.synchronize();
  // Blocks may be aligned differently.
  const auto about = [](std::size_t bytes) { return bytes + bytes / 50; };
  REQUIRE(grown.table_bytes() <= about(fresh.table_bytes()));
  REQUIRE(grown.host_bytes() <= about(fresh.host_bytes()));
  REQUIRE(of_grown.live_bytes - grown.workspace_bytes() <= about(of_fresh.live_bytes));
}

TEST_CASE("a grow that the allocator refuses leaves everything as it was") {
  const tbe::Placement placement = GENERATE(tbe::Placement::device, tbe::Placement::cached);
  Ledger ledger;
  Ledger of_twin;
  KeyedBags bags = owner_of(3, placement, ledger);
  KeyedBags twin = owner_of(3, placement, of_twin);
  const KeyedBatch keys(singles({1, 2, 3, 4, 5, 6}));
  const Mirror<float> gradient(Floats(24, 1));
  tbe::PlanBuffer plan;
  tbe::PlanBuffer twins_plan;
  bags.prefetch(keys.batch, plan);
  twin.prefetch(keys.batch, twins_plan);
  const auto step_both = [&] {
    require_ok(finished(bags, bags.try_backward(plan, gradient.span())));
    require_ok(finished(twin, twin.try_backward(twins_plan, gradient.span())));
    for (int table = 0; table < tables; ++table) REQUIRE(rows_by_key(bags, table) == rows_by_key(twin, table));
  };
  step_both();

  std::size_t allowed = 0;
  for (;; ++allowed) {
    CAPTURE(allowed);
    const std::size_t live_bytes = ledger.live_bytes;
    ledger.allowed = allowed;
    const tbe::Status status = finished(bags, bags.try_grow(1, 2000));
    ledger.allowed = Ledger::no_limit;
    if (status.ok()) break;
    require_error(status, tbe::Code::out_of_memory, {"cannot allocate"});
    REQUIRE(bags.layout().table(1).rows == 3);
    REQUIRE(ledger.live_bytes == live_bytes);
    step_both();
  }
  REQUIRE(allowed > 0);
  REQUIRE(bags.layout().table(1).rows == 2000);
  step_both();
}

}  // namespace test::growth
