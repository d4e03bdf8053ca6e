// Loading into a model that has changed.
#include <algorithm>
#include <map>
#include <random>
#include <tuple>

#include "keyed.hpp"

namespace test::partial {
namespace {

using Optimizers = tbe::PerTable<tbe::RowwiseAdagrad, tbe::Adam>;
using Mixed = tbe::EmbeddingBags<std::int32_t, float, Optimizers>;

const tbe::LoadOptions in_part{false, false, true};

std::string text_of(const std::vector<tbe::TableRows>& list) {
  std::string words;
  for (const tbe::TableRows& rows : list) {
    words += rows.name + "@" + std::to_string(rows.table) + ":" + std::to_string(rows.first_row) + "+" +
             std::to_string(rows.rows) + " ";
  }
  return words;
}

/// One row's weights and all its state.
template <class Bags>
std::vector<float> whole_row(const Bags& bags, int table, std::int64_t row) {
  std::vector<float> values = rows_of(bags, table, row, 1);
  for (const tbe::Span<float> slot : bags.memory(table).state) {
    const auto floats = static_cast<std::int64_t>(slot.size()) / bags.layout().table(table).rows;
    values.insert(values.end(), slot.data() + row * floats, slot.data() + (row + 1) * floats);
  }
  return values;
}

/// Lays a whole row under Adam over a wider one: its weights, its two moments and its count of steps.
std::vector<float> widened(const std::vector<float>& saved, std::vector<float> wider) {
  const std::size_t dim = saved.size() / 3;
  for (std::size_t array = 0; array < 3; ++array)
    std::copy_n(&saved[array * dim], dim, &wider[wider.size() / 3 * array]);
  wider.back() = saved.back();
  return wider;
}

bool is_changed(const Mixed& bags, int table, std::int64_t row) {
  return (bags.memory(table).changed[row / 32] >> row % 32 & 1) != 0;
}

float rate_of(const Mixed& bags, int table) {
  return bags.step_record().lr * bags.step_record().tables[table].rate_factor;
}

/// A table's width, optimizer and rate follow from the letter that names it. Its weights and state are random.
Mixed model_of(const std::vector<std::pair<char, int>>& sizes, std::mt19937& random) {
  std::vector<tbe::Table> tables;
  std::vector<Optimizers::Entry> optimizers;
  for (const auto& [letter, rows] : sizes) {
    const int number = letter - 'a' + 1;
    tables.emplace_back(std::string(1, letter), rows, number);
    tbe::Adam adam;
    tbe::RowwiseAdagrad adagrad;
    adam.lr = adagrad.lr = 0.03F * static_cast<float>(number);
    optimizers.push_back(number % 2 == 0 ? Optimizers::Entry(adam) : adagrad);
  }
  Mixed bags(tbe::Layout(tables), Optimizers(optimizers), tracking(random()));
  bags.initialize(tbe::Uniform{-1, 1});
  bags.mark_published();
  for (int table = 0; table < bags.layout().table_count(); ++table) {
    for (const tbe::Span<float> slot : bags.memory(table).state)
      std::generate(slot.begin(), slot.end(), [&] { return static_cast<float>(random() % 1000); });
  }
  return bags;
}

std::vector<std::pair<char, int>> some_sizes(std::mt19937& random) {
  std::string letters = "abcde";
  for (std::size_t place = 1; place < letters.size(); ++place)
    std::swap(letters[place], letters[random() % (place + 1)]);
  std::vector<std::pair<char, int>> sizes;
  for (const char letter : letters.substr(random() % 3)) sizes.emplace_back(letter, 1 + random() % 70);
  return sizes;
}

}  // namespace

TEST_CASE_METHOD(ScratchFolder, "a partial load takes the rows that both models have, and lists the rest") {
  for (unsigned seed = 0; seed < 20; ++seed) {
    CAPTURE(seed);
    std::mt19937 random(seed);
    const auto old_sizes = some_sizes(random);
    const auto new_sizes = some_sizes(random);
    Mixed old = model_of(old_sizes, random);
    old.set_step(12);
    old.set_learning_rate(old.optimizer().lr() / 4);
    old.write_rows(0, 0, rows_of(old, 0, 0, 1));
    tbe::save(old, "old");
    std::mt19937 same = random;
    const Mixed untouched = model_of(new_sizes, same);
    Mixed changed = model_of(new_sizes, random);
    const tbe::LoadReport report = tbe::load(changed, "old", in_part);

    const std::map<char, int> old_rows(old_sizes.begin(), old_sizes.end());
    const std::map<char, int> new_rows(new_sizes.begin(), new_sizes.end());
    tbe::LoadReport expected;
    int table = 0;
    for (const auto& [letter, rows] : new_sizes) {
      const int saved = old_rows.count(letter) != 0 ? old_rows.at(letter) : 0;
      const auto source =
          static_cast<int>(std::find(old_sizes.begin(), old_sizes.end(), std::pair{letter, saved}) - old_sizes.begin());
      for (int row = 0; row < rows; ++row) {
        REQUIRE(whole_row(changed, table, row) ==
                (row < saved ? whole_row(old, source, row) : whole_row(untouched, table, row)));
        REQUIRE(is_changed(changed, table, row) == (row >= saved || is_changed(old, source, row)));
      }
      // The schedule has reached a quarter, for the added tables too, and still runs from the rate of table 0.
      CHECK(rate_of(changed, table) == Approx(rate_of(untouched, table) / 4));
      if (rows > saved) expected.left_alone.push_back({std::string(1, letter), table, saved, rows - saved});
      ++table;
    }
    for (const auto& [letter, rows] : old_sizes) {
      const int kept = new_rows.count(letter) != 0 ? new_rows.at(letter) : 0;
      if (rows > kept) expected.unused.push_back({std::string(1, letter), -1, kept, rows - kept});
    }
    CHECK(text_of(report.left_alone) == text_of(expected.left_alone));
    CHECK(text_of(report.unused) == text_of(expected.unused));
    CHECK(changed.step_record().lr == Approx(changed.optimizer().lr() / 4));
    CHECK(changed.step_record().step == 12);
  }
}

TEST_CASE_METHOD(ScratchFolder, "a grown trainer and its grown server carry on from one old checkpoint") {
  Trainer old = trained(3);
  tbe::save_delta(old, "old delta");
  tbe::save(old, "old");
  const tbe::Layout grown({{"new", 9, 2}, {"item", 61, 7}});
  Trainer trainer = trained(0, grown);
  Server server(grown, served_formats());
  tbe::load(trainer, "old", in_part);
  CHECK(text_of(tbe::load(server, "old", in_part).left_alone) == "new@0:0+9 item@1:50+11 ");
  CHECK(rows_of(trainer, 1, 0, 50) == rows_of(old, 1));
  train(trainer, 3);
  tbe::save_delta(trainer, "delta", {served_formats()});
  tbe::load_delta(server, "delta");
  CHECK(rows_of(server, 0) == quantized_rows_of(trainer, 0, RowFormat::int8));
  CHECK(rows_of(server, 1) == quantized_rows_of(trainer, 1, RowFormat::int4));
}

TEST_CASE_METHOD(ScratchFolder, "a refusal names the option that allows the load") {
  tbe::save(trained(2), "old");
  const auto check_allows = [](auto&& bags, tbe::LoadOptions options, const std::string& name) {
    check_refused(tbe::try_load(bags, "old"), "LoadOptions::" + name);
    CHECK(tbe::try_load(bags, "old", options).ok());
  };
  tbe::Table padded("user", 100, 4);
  padded.padding_row = 3;
  for (const std::vector<tbe::Table>& tables : {std::vector<tbe::Table>{{"user", 101, 4}},
                                                {{"user", 99, 4}},
                                                {{"user", 100, 5}},
                                                {{"item", 50, 7}, {"user", 100, 4}},
                                                {{"user", 100, 4}, {"item", 50, 7}, {"new", 1, 1}},
                                                {padded}})
    check_allows(Trainer(tbe::Layout(tables)), in_part, "partial");
  check_allows(tbe::EmbeddingBags<std::int32_t>(two_tables()), {true}, "weights_only");
  tbe::Adam other;
  other.eps = 0.5F;
  check_allows(Trainer(two_tables(), other), {false, true}, "allow_other_settings");

  Trainer narrower(tbe::Layout({{"item", 50, 7}, {"user", 100, 3}}));
  tbe::LoadReport report{{{"kept"}}, {}};
  check_refused(tbe::try_load(narrower, "old", in_part, report), "\"user\" (id 1) has dim 3, but was saved with 4");
  CHECK(Snapshot(narrower) == Snapshot(Trainer(narrower.layout())));
  CHECK(text_of(report.left_alone) == "kept@-1:0+0 ");
}

TEST_CASE_METHOD(ScratchFolder, "a partial load copes with shards, padding rows, pruning and shared names") {
  tbe::Table item("item", 50, 7);
  item.padding_row = 49;
  const Trainer old = trained(2, tbe::Layout({{"twin", 5, 2}, {"twin", 6, 2}, item}));
  tbe::save(old, "old");

  item.rows = 60;
  item.padding_row = 10;
  Trainer moved(tbe::Layout({item, {"twin", 8, 2}}));
  CHECK(text_of(tbe::load(moved, "old", in_part).left_alone) == "item@0:10+1 item@0:49+11 twin@1:6+2 ");
  CHECK(rows_of(moved, 0, 11, 38) == rows_of(old, 2, 11, 38));
  CHECK(rows_of(moved, 1, 0, 6) == rows_of(old, 1));

  Trainer straddling(tbe::Layout({shard({"item", 30, 7}, 9, 40)}));
  CHECK(text_of(tbe::load(straddling, "old", {true, false, true}).left_alone) == "item@0:49+21 ");
  CHECK(rows_of(straddling, 0, 0, 9) == rows_of(old, 2, 40, 9));

  Server pruned = pruned_server(tbe::Layout({{"item", 70, 7}}), {RowFormat::fp16}, keep_every(3, 70));
  tbe::load(pruned, "old", in_part);
  CHECK(rows_of(pruned, 0, (69 - 48) / 3, 1) == rows_of(old, 2, 48, 1));
  CHECK(rows_of(pruned, 0, (69 - 51) / 3, 1) == std::vector<float>(7));
}

TEST_CASE_METHOD(ScratchFolder, "tables with rates of their own are joined from one file each") {
  std::mt19937 random(1);
  const Mixed first = model_of({{'a', 5}}, random);
  Mixed second = model_of({{'b', 6}}, random);
  second.set_seed(first.step_record().seed);
  tbe::save(first, "a");
  tbe::save(second, "b");
  Mixed joined = model_of({{'b', 6}, {'a', 5}}, random);
  CHECK(tbe::load(joined, {"a", "b"}, in_part).left_alone.empty());
  CHECK(rate_of(joined, 0) == rate_of(second, 0));
  CHECK(rate_of(joined, 1) == rate_of(first, 0));
}

TEST_CASE_METHOD(ScratchFolder, "a widened and renamed table keeps its columns, their state and its new columns") {
  Trainer old = trained(3);
  tbe::save_delta(old, "old delta");
  tbe::save(old, "old");
  const tbe::Layout layout({{"shopper", 100, 6}, {"item", 50, 7}});
  const Trainer untouched = trained(5, layout);
  Trainer wider = trained(5, layout);
  Server server(layout, served_formats());
  check_refused(tbe::try_load(wider, "old"), "LoadOptions::renamed");
  tbe::LoadOptions options = in_part;
  options.renamed = {{"user", "shopper"}};
  CHECK(tbe::load(wider, "old", options).left_alone.empty());
  tbe::load(server, "old", options);
  for (int row = 0; row < 100; ++row) {
    REQUIRE(whole_row(wider, 0, row) == widened(whole_row(old, 0, row), whole_row(untouched, 0, row)));
  }
  tbe::save_delta(wider, "delta", {served_formats()});
  tbe::load_delta(server, "delta");
  CHECK(rows_of(server, 0) == quantized_rows_of(wider, 0, RowFormat::int8));

  tbe::save(wider, "new");
  CHECK(tbe::load(wider, "new", options).unused.empty());
  options.renamed = {{"usr", "shopper"}};
  check_refused(tbe::try_load(wider, "old", options), "no table \"usr\" to rename");
  options.renamed = {{"user", "item"}};
  check_refused(tbe::try_load(wider, "old", options), R"(both "user" and "item" would be "item")");
}

TEST_CASE_METHOD(ScratchFolder, "a widened keyed table keeps its keys and ages, and starts new columns as new keys") {
  keyed::Trainer<> old(keyed::layout_of(20), {}, tracking(5));
  keyed::train(old, 0, 12);
  tbe::save(old, "old");
  tbe::Table table = old.layout().table(0);
  table.dim = 5;
  keyed::Trainer<> wider(tbe::Layout({table}), {}, tracking(6));
  for (int step = 0; step < 3; ++step) require_ok(step_on(wider, singles({1, 2, 3})));
  tbe::load(wider, "old", in_part);
  CHECK(wider.key_state(0) == old.key_state(0));

  table.keys->admit_after = 1;
  keyed::Trainer<> fresh(tbe::Layout({table}), {}, tracking(5));
  fresh.set_learning_rate(0);
  require_ok(step_on(fresh, singles(held_by(old))));
  const Ints keys = old.keys(0);
  for (int row = 0; row < 20; ++row) {
    std::vector<float> start = rows_by_key(fresh).at(tbe::Span(keys)[row]);
    start.resize(3 * 5 + 1);
    REQUIRE(whole_row(wider, 0, row) == widened(whole_row(old, 0, row), start));
  }
}

}  // namespace test::partial
