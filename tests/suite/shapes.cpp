// Widths, bag lengths and batch shapes, against the reference.
#include <numeric>

#include "../support/trial.hpp"

namespace test {
namespace {

TEST_CASE("every width up to 136, mixed in one call") {
  std::vector<int> dims(136);
  std::iota(dims.begin(), dims.end(), 1);
  for (const Spec& spec : {Spec{}, pooled_by("mean"), trained_by("rowwise_adagrad")}) {
    INFO(spec.name());
    Trial trial(layout_of(dims, 6), spec);
    for (const bool weighted : {false, true}) trial.check_step(trial.random.batch(trial->layout(), {3, 4, weighted}));
  }
}

TEST_CASE("very wide rows") {
  for (const Spec& spec : {pooled_by("mean"), trained_by("rowwise_adagrad")}) {
    Trial trial(layout_of({255, 256, 257, 512, 1028, 3, 2048, 2049, 4100}, 5), spec);
    for (const bool weighted : {false, true})
      trial.check_step(trial.random.batch(trial->layout(), {3, 4, weighted, 0, true}));
  }
}

TEST_CASE("a large batch of wide rows reaches every column", "[large]") {
  const int dim = GENERATE(1028, 2048, 4100);
  const auto model = make_model(layout_of({dim}, 2), Spec{}.with(&Spec::settings, Settings{1}));
  require_ok(model->write_rows(0, 0, Floats(2 * static_cast<std::size_t>(dim), 1)));
  Input input(Ints(4096, 1), Ints(4097));
  std::iota(input.offsets.begin(), input.offsets.end(), 0);
  const Floats ones(4096 * static_cast<std::size_t>(dim), 1);
  require_same_bits(look_up(*model, input), ones);
  require_ok(model->backward(input, ones));
  Floats expected(static_cast<std::size_t>(dim), 1);
  expected.resize(2 * expected.size(), -4095);
  require_same_bits(rows_of(*model, 0), expected);
}

TEST_CASE("Sequence gives a row for each index") {
  const int dim = GENERATE(1, 3, 16, 40, 129, 2100);
  std::vector<tbe::Table> tables{{"a", 9, dim}, {"b", 4, dim}};
  tables[0].padding_row = 3;
  Trial trial(tbe::Layout(tables, {1, 0, 1}), pooled_by("sequence"));
  for (const int ranks : {0, 2}) {
    Input input = trial.random.batch(trial->layout(), {4, 5, true, ranks, true});
    // Positions before the first bag and after the last are written as zeros.
    input.indices.insert(input.indices.begin(), 99);
    for (std::int64_t& offset : input.offsets) ++offset;
    input.indices.push_back(99);
    input.weights.resize(input.indices.size());
    trial.check_step(input);
  }
}

TEST_CASE("bags of every length up to 70") {
  Trial trial(layout_of({GENERATE(1, 8, 32, 128)}, 300), pooled_by("mean"));
  Input input({}, {0});
  for (int length = 0; length <= 70; ++length) {
    for (int i = 0; i < length; ++i) input.indices.push_back(trial.random.below(300));
    input.offsets.push_back(static_cast<std::int64_t>(input.indices.size()));
  }
  trial.check_step(input);
}

TEST_CASE("empty bags give zeros and update nothing") {
  Trial trial(layout_of({5}, 2), pooled_by("mean"));
  trial.check_step(Input({1}, {0, 0, 1, 1}));
  trial.check_step(Input({}, {0, 0, 0}));
}

TEST_CASE("a batch of no samples is no step, and one with no offsets is an error") {
  const std::string pooling = GENERATE("sum", "mean", "sequence");
  Trial trial(layout_of({4, 4}, 3), pooled_by(pooling));
  trial.check_step(Input({}, {0}));
  if (pooling != "sequence") trial.check_weight_gradient(Input({2}, {0}));
  require_ok(trial->plan(Input({}, {0}), 0));
  require_ok(trial->backward(0, {}));
  REQUIRE(trial->step_record().step == 0);

  Floats none;
  require_error(trial->forward(Input(), none), tbe::Code::invalid_argument, {"no offsets"});
  require_error(trial->backward(Input(), none), tbe::Code::invalid_argument, {"no offsets"});
}

TEST_CASE("a table with no rows or no feature, and a layout with no tables") {
  Trial trial(tbe::Layout({{"empty", 0, 3}, {"unread", 4, 5}, {"plain", 4, 2}}, {0, 2}));
  trial.check_step(Input({-1, 3, 1}, {0, 1, 1, 2, 3}));
  Trial{tbe::Layout()}.check_step(Input({}, {0}));
}

TEST_CASE("the four pairings of index and offset types give the same bits") {
  const tbe::Layout layout = layout_of({3, 32, 100}, 50, {2, 0, 1, 2});
  Random random;
  Input input = random.batch(layout, {20, 9, true, GENERATE(0, 3), true});
  Floats first;
  for (const char* index : {"int32", "int64"}) {
    for (const bool wide_offsets : {false, true}) {
      input.wide_offsets = wide_offsets;
      const auto model = make_model(layout, Spec{}.with(&Spec::index, index));
      require_ok(model->initialize(-1, 1));
      Floats results = look_up(*model, input);
      require_ok(model->backward(input, results));
      const Floats tables = snapshot(*model);
      results.insert(results.end(), tables.begin(), tables.end());
      if (first.empty()) first = results;
      require_same_bits(results, first);
    }
  }
}

TEST_CASE("hot rows, with runs on both sides of every length at which one is cut") {
  const int dim = GENERATE(1, 20, 600);
  Trial trial(layout_of({dim, 2}, 40, {0, 1, 0}), Spec{}.with(&Spec::threads, GENERATE(1, 3)));
  Input input;
  std::int64_t row = 0;
  for (const int run : {1,  2401, 1025, 31,  1024, 135, 136, 2049, 2047, 1208, 1207, 63,
                        64, 65,   1201, 127, 128,  129, 255, 256,  257,  513,  2}) {
    input.indices.insert(input.indices.end(), static_cast<std::size_t>(run), row++);
  }
  for (std::size_t i = 1; i < input.indices.size(); ++i)
    std::swap(input.indices[i], input.indices[trial.random.below(i + 1)]);
  const auto size = static_cast<std::int64_t>(input.indices.size());
  for (std::int64_t feature = 0; feature < 3; ++feature) {
    for (std::int64_t bag = 0; bag < 50; ++bag)
      input.offsets.push_back(feature == 0 ? size * bag / 51
                                           : (feature == 1 ? size * 50 / 51 : size * (2500 + bag) / 2550));
  }
  input.offsets.push_back(size);
  trial.check_backward(input);
  input.weights.assign(input.indices.size(), 0.5F);
  trial.check_backward(input);
}

TEST_CASE("a row that is hit a million times", "[large]") {
  const tbe::Layout layout = layout_of({4}, 3);
  Input input(Ints(1000000, 1), Ints(1001));
  for (std::size_t bag = 0; bag < input.offsets.size(); ++bag)
    input.offsets[bag] = 1000 * static_cast<std::int64_t>(bag);
  const Floats gradient = Random().rough_values(4000);
  const auto trained = [&](int threads) {
    Spec spec = Spec{}.with(&Spec::threads, threads);
    spec.settings.lr = 0x1p-16F;
    Trial trial(layout, spec);
    require_ok(trial->backward(input, gradient));
    trial.reference.backward(input, gradient);
    trial.check_tables();
    return snapshot(*trial);
  };
  require_same_bits(trained(1), trained(3));
}

TEST_CASE("a table in managed memory trains beside one on the device") {
  std::vector<tbe::Table> tables{{"near", 9, 12}, {"far", 20, 32}, {"near too", 3, 1}};
  tables[1].placement = tbe::Placement::managed;
  Trial trial(tbe::Layout(tables), trained_by("rowwise_adagrad"));
  trial.check_step(trial.random.batch(trial->layout()));
}

TEST_CASE("rows past 2^24 and 2^31 elements, and a table stored after them", "[large][every model]") {
  const std::int64_t last = std::int64_t{1} << 24;
  const auto model = make_model(tbe::Layout({{"huge", last + 1, 128}, {"tiny", 2, 128}}),
                                stored_as("fp16").with(&Spec::settings, Settings{1}));
  require_ok(model->write_rows(0, last, Floats(128, 3)));
  require_ok(model->write_rows(1, 0, Floats(256, 5)));
  const Input input({last, 1}, {0, 1, 2});
  Floats expected(128, 3);
  expected.resize(256, 5);
  require_same_bits(look_up(*model, input), expected);

  require_ok(model->backward(input, Floats(256, 1)));
  Floats row(128);
  require_ok(model->read_rows(0, last, row));
  require_same_bits(row, Floats(128, 2));
  expected.assign(128, 5);
  expected.resize(256, 4);
  require_same_bits(rows_of(*model, 1), expected);
}

TEST_CASE("random layouts and batches match the reference") {
  const int seed = GENERATE(range(0, 40));
  INFO("seed " << seed);
  Random random(static_cast<std::uint64_t>(seed));
  const Spec specs[] = {Spec{}, pooled_by("mean"), pooled_by("sequence"), trained_by("rowwise_adagrad"),
                        Spec{}.with(&Spec::index, "int64")};
  const Spec spec = specs[seed % 5].with(&Spec::threads, 1 + random.below(3));

  std::vector<tbe::Table> tables;
  for (int count = 1 + random.below(5); count > 0; --count) {
    const int dim =
        spec.pooling == "sequence" && !tables.empty() ? tables[0].dim : 1 + random.below(random.one_in(4) ? 300 : 40);
    tbe::Table& table = tables.emplace_back("t", 1 + random.below(random.one_in(2) ? 8 : 700), dim);
    if (random.one_in(3)) table.padding_row = random.below(table.rows);
  }
  std::vector<int> features(1 + random.below(std::size_t{7}));
  for (int& table : features) table = random.below(static_cast<int>(tables.size()));

  Trial trial(tbe::Layout(tables, features), spec, static_cast<std::uint64_t>(seed));
  for (int step = 0; step < 3; ++step) {
    Input input = random.batch(trial->layout(), {1 + random.below(20), 1 + random.below(12), random.one_in(2),
                                                 random.below(4), random.one_in(2)});
    input.wide_offsets = random.one_in(2);
    if (random.one_in(3)) input.bounds = tbe::Bounds::trust;
    for (std::size_t feature = 0; step == 1 && feature < features.size(); ++feature)
      input.weights_require_grad.push_back(random.below(2));
    trial.check_step(input);
  }
}

}  // namespace
}  // namespace test
