// Any range of rows, from any number of files.
#include "support.hpp"

namespace test {
namespace {

tbe::Layout item_shard(std::int64_t first_row, std::int64_t rows) {
  return tbe::Layout({shard({"item", rows, 7}, 1, first_row)});
}

/// Writes the files "0", "13" and "30": a saved model's items, cut at those rows.
template <class Make>
void cut_items(const std::string& whole, Make make) {
  for (const auto& [first_row, rows] : {std::pair{0, 13}, {13, 17}, {30, 20}}) {
    auto part = make(first_row, rows);
    tbe::load(part, whole);
    tbe::save(part, std::to_string(first_row), {{50}});
  }
}

Trainer item_trainer(int first_row, int rows) { return {item_shard(first_row, rows), {}, tracking()}; }

bool is_changed(const Trainer& bags, int table, int row) {
  return (bags.memory(table).changed[row / 32] >> row % 32 & 1) != 0;
}

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "any range of rows loads from shards that were cut elsewhere") {
  Trainer whole = trained(5);
  whole.set_rate_factor(1, 2);
  tbe::save(whole, "whole");
  cut_items("whole", item_trainer);
  const tbe::FileInfo file = tbe::inspect("13");
  CHECK(file.layout.table(0).first_row == 13);
  CHECK(file.total_rows == std::vector<std::int64_t>{50});

  for (const auto& [first_row, rows] : {std::pair{0, 50}, {5, 40}, {12, 2}, {14, 3}, {49, 1}}) {
    Trainer part = item_trainer(first_row, rows);
    tbe::load(part, {"30", "0", "13"});
    CHECK(rows_of(part, 0) == rows_of(whole, 1, first_row, rows));
    CHECK(part.step_record().tables[0].rate_factor == 2);
    for (int row = 0; row < rows; ++row) {
      CHECK(part.memory(0).state[1][7 * row + 6] == whole.memory(1).state[1][7 * (first_row + row) + 6]);
      CHECK(part.memory(0).state[2][row] == whole.memory(1).state[2][first_row + row]);
      CHECK(is_changed(part, 0, row) == is_changed(whole, 1, first_row + row));
    }
  }

  Trainer users(tbe::Layout({{"user", 100, 4}}), {}, tracking());
  tbe::load(users, "whole");
  tbe::save(users, "users");
  Trainer joined(two_tables(), {}, tracking());
  tbe::load(joined, {"0", "13", "users", "30"});
  CHECK(Snapshot(joined) == Snapshot(whole));
}

TEST_CASE_METHOD(ScratchFolder, "shards are refused for gaps, overlaps and different moments") {
  tbe::save(trained(5), "whole");
  cut_items("whole", item_trainer);
  Trainer part = item_trainer(5, 40);
  check_load_refused(part, {"0", "30"}, "0 and 1 more: rows 13 to 29 of table \"item\" (id 1) are missing");
  check_load_refused(part, {"13", "30"}, "rows 5 to 12 of");
  check_load_refused(part, {"0", "13"}, "rows 30 to 44 of");
  check_load_refused(part, {"0", "13", "13", "30"}, "row 13 of table \"item\" (id 1) is also in 13");
  check_load_refused(item_trainer(45, 6), {"30"}, "has 6 rows from row 45, but 50 were saved");

  const auto save_changed = [](const std::function<void(Trainer&)>& change) {
    Trainer last = item_trainer(30, 20);
    tbe::load(last, "30");
    change(last);
    tbe::save(last, "changed");
  };
  const std::vector<std::string> paths{"0", "13", "changed"};
  save_changed([](Trainer& bags) { train(bags, 5); });
  check_load_refused(part, paths, "changed: it is from step 6, but 0 is from step 5");
  check_load_refused(item_trainer(0, 13), paths, "it is from step 6");
  save_changed([](Trainer& bags) { bags.set_seed(1); });
  check_load_refused(part, paths, "its seed is not that of 0");
  save_changed([](Trainer& bags) { bags.set_frozen(0, true); });
  check_load_refused(part, paths, "frozen flag");

  save_changed([](Trainer& bags) { bags.tables().step_record()->skipped_rows = 2; });
  tbe::load(part, paths);
  CHECK(part.step_record().skipped_rows == 2);

  // No delta of either shard's own history may follow.
  save_changed([](Trainer& bags) { bags.set_version(3); });
  tbe::load(part, paths);
  CHECK((part.version() & 0xffffffff) == 3);
  CHECK(part.version() != 3);
}

TEST_CASE_METHOD(ScratchFolder, "shards of a pruned table number their own stored rows") {
  tbe::save(trained(1), "model");
  Server whole = pruned_server(item_shard(0, 50), {RowFormat::int4}, keep_every(3, 50));
  tbe::load(whole, "model");
  tbe::save(whole, "whole");
  const auto compact = [](int first_row, int rows) {
    std::vector<std::int32_t> remapping;
    std::int32_t stored = 0;
    for (int row = first_row; row < first_row + rows; ++row) remapping.push_back(row % 3 == 0 ? stored++ : tbe::no_row);
    return pruned_server(item_shard(first_row, rows), {RowFormat::int4}, remapping);
  };
  cut_items("whole", compact);

  Server part = compact(10, 30);
  tbe::load(part, {"0", "13", "30"});
  for (int id = 12; id < 40; id += 3) CHECK(rows_of(part, 0, (id - 12) / 3, 1) == rows_of(whole, 0, (49 - id) / 3, 1));

  Server later = compact(30, 20);
  later.set_version(1);
  tbe::save(later, "later");
  check_load_refused(part, {"0", "13", "later"}, "later: it is at version 1, but 0 is at version 0");
  check_load_refused(part, {"0", "model"}, "only one of it and 0 holds quantized tables");
}

TEST_CASE_METHOD(ScratchFolder, "one owner may hold several shards of a table") {
  tbe::save(trained(1), "whole");
  Trainer halves(tbe::Layout({shard({"item", 30, 7}, 1, 20), shard({"item", 20, 7}, 1, 0)}));
  tbe::load(halves, "whole");
  tbe::save(halves, "halves");
  CHECK(tbe::inspect("halves").total_rows == std::vector<std::int64_t>{50, 50});
  Trainer joined = item_trainer(0, 50);
  tbe::load(joined, "halves");
  CHECK(rows_of(joined, 0) == rows_of(trained(1), 1));
}

}  // namespace test
