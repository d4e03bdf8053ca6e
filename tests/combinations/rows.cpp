// The calls on rows, keys and memory that come between steps.
#include "../support/catch.hpp"
#include "kinds.hpp"
#include "steps.hpp"

namespace test::combinations {

void evaluate(History& history) {
  forward(history, {draw_batch(history.design(), history.random)});
  INFO("gather_rows");
  const std::vector<Name> names = draw_rows(history.design(), history.random);
  history.look_up([&](Trainer& owner, Floats& output) { return owner.gather_rows(names, output); },
                  history.rules.gather_rows(names), history.rules.gather_tolerance());
}

void update_rows(History& history) {
  RowValues written{draw_rows(history.design(), history.random), {}};
  written.values = history.random.values(history.design().width_of(written.names));
  const bool reset_state = history.random.one_in(2);
  INFO("update_rows");
  const History::Call update = [&](Trainer& owner) { return owner.update_rows(written, reset_state); };
  if (!history.rules.has_room_for(written.names)) return history.refuse(update);
  history.run(update, [&](const Contents& after) { history.rules.update_rows(written, reset_state, after); });
}

void erase_keys(History& history) {
  std::vector<Name> keys;
  for (const Name& name : draw_rows(history.design(), history.random)) {
    if (history.design().table(name.first).shape.keys) keys.push_back(name);
  }
  if (keys.empty()) return;
  INFO("erase");
  history.run([&](Trainer& owner) { return owner.erase(keys); },
              [&](const Contents& /*after*/) { history.rules.erase(keys); });
}

void grow_table(History& history) {
  const int place = history.random.below(history.design().table_count());
  const TableDesign& table = history.design().table(place);
  const std::int64_t rows = table.shape.rows + 1 + history.random.below(2);
  // A table that had room for all its keys would stop evicting.
  if (!table.shape.keys || 4 * rows > 3 * static_cast<std::int64_t>(table.ids.size())) return;
  INFO("grow");
  history.run([&](Trainer& owner) { return owner.grow(place, rows); },
              [&](const Contents& /*after*/) { history.rules.grow(place, rows); });
}

void prepare_memory(History& history) {
  // Only in the trainer, since neither call may change any result.
  REQUIRE(history.trainer().warm(draw_rows(history.design(), history.random)).ok());
  REQUIRE(history.trainer().reserve(1 + history.random.below(30)).ok());
}

}  // namespace test::combinations
