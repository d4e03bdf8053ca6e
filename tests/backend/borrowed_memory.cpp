// Owners of tables that lie in the caller's memory.
#include <optional>

#include "keyed_tables.hpp"

namespace test::borrowed_memory {

constexpr int capacity = 3;
constexpr int dim = 2;
constexpr int stride = 3;
constexpr float gap = 77;

/// Rows with a float of the caller's between each two, and none after the last.
struct Lent {
  Mirror<float> weights{Floats{0, 0, gap, 0, 0, gap, 0, 0}};
  Mirror<float> accumulator{Floats(capacity, 0)};
  std::vector<tbe::TableMemory<float>> memory{{{weights.span().data(), capacity, dim, stride}, {accumulator.span()}}};
};

TEST_CASE("an owner of borrowed memory trains it in place, as it would its own") {
  const tbe::Layout layout({GENERATE(tbe::Table{"plain", capacity, dim}, keyed_table(capacity, dim))});
  const Lent lent;
  KeyedBags borrower = KeyedBags::borrow(layout, lent.memory, {}, {}, make_device());
  KeyedBags owner(layout, {}, make_device());
  for (KeyedBags* bags : {&borrower, &owner}) {
    require_ok(step_on(*bags, singles({0, 1, 2})));
    bags->write_rows(0, 1, Floats{1, 2, 3, 4});
    require_ok(step_on(*bags, singles({0, 1, 2})));
  }
  const Floats rows = looked_up(owner, singles({0, 1, 2}));
  REQUIRE(looked_up(borrower, singles({0, 1, 2})) == rows);
  REQUIRE(lent.weights.floats() == Floats{rows[0], rows[1], gap, rows[2], rows[3], gap, rows[4], rows[5]});
  REQUIRE(lent.accumulator.floats()[0] > 0);
}

TEST_CASE("a second borrower goes on from the first one's keys and history") {
  const tbe::Layout layout({keyed_table(capacity, dim)});
  const Lent lent;
  KeyedBags first = KeyedBags::borrow(layout, lent.memory, {}, {}, make_device());
  require_ok(step_on(first, singles({50, 60})));
  first.set_history({4, 5, 6});
  KeyedBags second = KeyedBags::borrow(layout, lent.memory, {}, {}, make_device());
  Ints state = first.key_state(0);
  second.set_key_state(0, state);
  second.set_history(first.history());
  REQUIRE(rows_by_key(second) == rows_by_key(first));
  REQUIRE(second.history().identity == 5);

  state.pop_back();
  require_error(second.try_set_key_state(0, state), tbe::Code::invalid_argument, {"not the key state"});
  require_error(second.try_grow(0, capacity + 1), tbe::Code::invalid_argument, {"cannot grow"});
  REQUIRE(held_by(second) == Ints{50, 60});
}

TEST_CASE("borrowed memory that does not fit the layout or the optimizer is refused") {
  Lent lent;
  std::optional<KeyedBags> bags;
  const auto borrow = [&](const std::vector<tbe::Table>& tables) {
    return KeyedBags::try_borrow(bags, tbe::Layout(tables), lent.memory, {}, {}, make_device());
  };
  require_error(borrow({{"a", capacity, dim}, {"b", capacity, dim}}), tbe::Code::invalid_argument, {"given for 1"});
  require_error(borrow({{"a", capacity + 1, dim}}), tbe::Code::invalid_argument, {"is 4 by 2"});
  lent.memory[0].state[0] = {};
  require_error(borrow({{"a", capacity, dim}}), tbe::Code::invalid_argument, {"accumulator"});
  REQUIRE(!bags);
}

}  // namespace test::borrowed_memory
