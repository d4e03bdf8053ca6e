#include "history.hpp"

#include <limits>

#include "../support/trial.hpp"

namespace test::combinations {
namespace {

/// The first values of every id. Those of keys come from tables that are whole and larger, and meet the keys in
/// another order.
Contents first_rows_of(Design design) {
  design.features.clear();
  Input input({}, {0});
  for (int place = 0; place < design.table_count(); ++place) {
    TableDesign& table = design.table(place);
    if (table.shape.keys) table.shape.keys = tbe::Keys{table.shape.keys->initial};
    table.shape.rows = static_cast<std::int64_t>(table.ids.size());
    design.features.push_back({place});
    input.indices.insert(input.indices.end(), table.ids.rbegin(), table.ids.rend());
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  const std::unique_ptr<Trainer> trainer = make_trainer(simplified(design));
  require_ok(trainer->prefetch({input, 0}));
  return trainer->contents();
}

Ints numbers_of(const tbe::KeyCounts& counts) {
  return {counts.held, counts.admitted, counts.evicted, counts.refused, counts.forgotten};
}

}  // namespace

History::History(std::uint64_t seed)
    : random(~seed),
      rules(draw_design(seed), first_rows_of(draw_design(seed))),
      trainer_(make_trainer(design())),
      twin_(make_trainer(simplified(design()))) {
  remote = trainer_->make_server(design());
  local = trainer_->make_server(design());
  check({});
}

void History::run(const Call& call, const std::function<void(const Contents& after)>& follow) {
  require_ok(call(*trainer_));
  require_ok(call(*twin_));
  check(follow);
}

void History::refuse(const Call& call) {
  REQUIRE(!call(*trainer_).ok());
  REQUIRE(!call(*twin_).ok());
  check({});
}

void History::look_up(const Lookup& call, const Doubles& expected, double tolerance) {
  Floats of_trainer(expected.size(), std::numeric_limits<float>::infinity());
  Floats of_twin = of_trainer;
  require_ok(call(*trainer_, of_trainer));
  require_ok(call(*twin_, of_twin));
  require_close(of_twin, expected, tolerance);
  INFO("the trainer's output, against its twin's");
  require_same_bits(of_trainer, of_twin);
  check({});
}

void History::prefetch(const Source& source) {
  INFO("prefetch");
  run([&](Trainer& owner) { return owner.prefetch(source); },
      [&](const Contents& after) { rules.prefetch(source, after); });
}

void History::prefetch_beside(const Source& source, bool twin_is_first, const std::function<void()>& work) {
  const auto prefetch_in_twin = [&] {
    INFO("prefetch");
    require_ok(twin_->prefetch(source));
    check([&](const Contents& after) { rules.prefetch(source, after); });
  };
  is_loading_ = true;
  if (twin_is_first) prefetch_in_twin();
  trainer_->start_prefetch(source, random.one_in(2));
  work();
  require_ok(trainer_->finish_prefetch());
  if (!twin_is_first) prefetch_in_twin();
  is_loading_ = false;
}

void History::restart(const std::string& path, const std::vector<Source>& in_flight) {
  INFO("a restart with " << in_flight.size() << " batches in flight");
  trainer_ = make_trainer(design());
  trainer_->load(path);
  for (const Source& source : in_flight) require_ok(trainer_->prefetch(source));
  check_trainer();
}

void History::check_trainer() {
  INFO("the trainer, against its twin");
  const Contents own = trainer_->contents();
  REQUIRE(own.record.step == contents_.record.step);
  REQUIRE(own.record.skipped_steps == contents_.record.skipped_steps);
  REQUIRE(own.record.max_counter == contents_.record.max_counter);
  for (std::size_t table = 0; table < own.tables.size(); ++table) {
    CAPTURE(table);
    const TableContents& expected = contents_.tables[table];
    REQUIRE(numbers_of(own.tables[table].counts) == numbers_of(expected.counts));
    for (const auto& [id, row] : own.tables[table].rows) {
      const auto found = expected.rows.find(id);
      if (found == expected.rows.end()) FAIL("only the trainer has key " << id);
      if (!(row == found->second)) FAIL("the rows of id " << id << " differ");
    }
  }
}

void History::check(const std::function<void(const Contents& after)>& follow) {
  contents_ = twin_->contents();
  if (follow) follow(contents_);
  rules.check(contents_);
  // Only now and then, since a flush after every call would hide a changed row that a cache loses.
  if (!is_loading_ && random.one_in(8)) check_trainer();
}

}  // namespace test::combinations
