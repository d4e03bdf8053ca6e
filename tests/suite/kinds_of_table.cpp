// Every compiled model gives the same bits with cached and keyed tables as with plain ones in device memory.
#include <algorithm>
#include <numeric>
#include <sstream>

#include "../support/trial.hpp"

namespace test {
namespace kinds_of_table {

Spec spec_named(const std::string& name) {
  Spec spec;
  std::istringstream(name) >> spec.pooling >> spec.optimizer >> spec.index >> spec.table >> spec.values >> spec.tuning;
  if (spec.pooling == "mixed") spec.poolings = {{"max"}, {"sequence", 4}, {"mean"}, {"sum"}, {"max"}};
  spec.settings.weight_decay = 0.01F;
  spec.settings.counter_halflife = 4;
  spec.settings.initial_accumulator = 0.125F;
  return spec;
}

constexpr std::int64_t rows = 23;

/// With a cache, tables 0 and 2 are cached, and the others have one placement each. With keys, tables 0 and 1 have
/// them. Table 2 is a shard with a padding row.
tbe::Layout layout_with(const std::vector<int>& dims, std::int64_t cache_rows, bool keyed = false) {
  std::vector<tbe::Table> tables = layout_of(dims, rows).tables();
  tables[2].padding_row = 3;
  tables[2].first_row = 1000;
  if (cache_rows != 0) {
    tables[0].placement = tables[2].placement = tbe::Placement::cached;
    tables[0].cache_rows = tables[2].cache_rows = cache_rows;
    tables[3].placement = tbe::Placement::managed;
  }
  if (keyed) tables[0].keys = tables[1].keys = tbe::Keys{};
  return {tables, {2, 0, 2, 1, 3}};
}

/// Backwards, so that a key's row is not the one that the same id has in a plain table.
void write_every_id(Model& model, int table, Random& random) {
  Ints ids(rows);
  std::iota(ids.rbegin(), ids.rend(), 0);
  const auto floats = static_cast<std::size_t>(rows * model.layout().table(table).dim);
  require_ok(model.update_rows(Ints(rows, table), ids, random.values(floats)));
}

/// All that a seeded run of every kind of step gives. What it leaves is sorted, since keys have rows of their own.
Floats history(const tbe::Layout& layout, const Spec& spec, int rounds) {
  const std::unique_ptr<Model> model = make_model(layout, spec);
  Random random(7);
  Floats seen;
  const auto note = [&](const Floats& values) { seen.insert(seen.end(), values.begin(), values.end()); };
  require_ok(model->initialize(-1, 1));
  for (const int table : {0, 1}) write_every_id(*model, table, random);
  for (int step = 0; step < 4 * rounds; ++step) {
    const bool takes_weights = spec.pooling != "sequence" && spec.pooling != "max" && spec.pooling != "mixed";
    const Input input = random.batch(layout, {3, 4, takes_weights && step % 2 == 1, step % 3 == 1 ? 2 : 0, true});
    const Floats output = look_up(*model, input);
    const Floats gradient = random.rough_values(output.size());
    note(output);
    if (!input.weights.empty()) {
      Floats of_weights(input.weights.size());
      require_ok(model->weight_gradient(input, gradient, of_weights));
      note(of_weights);
    }
    if (step % 4 == 0) {
      require_ok(model->backward(input, gradient));
    } else if (step % 4 == 1) {
      Floats again(output.size());
      require_ok(model->prefetch(input, 0));
      require_ok(model->forward(0, again));
      require_same_bits(again, output);
      require_ok(model->backward(0, gradient));
    } else if (step % 4 == 2) {
      require_ok(model->sparse_backward(input, gradient, 0));
      require_ok(model->apply({0}));
    } else {
      // The step between them moves the planned rows in and out of the cache.
      const Input other = random.batch(layout, {3, 4});
      require_ok(model->plan(input, 0));
      require_ok(model->backward(other, random.rough_values(look_up(*model, other).size())));
      require_ok(model->backward(0, gradient));
    }
  }
  Floats left = snapshot(*model);
  std::sort(left.begin(), left.end());
  note(left);
  return seen;
}

TEST_CASE("cached and keyed tables have the bits of plain ones, in every model", "[every model]") {
  for (const auto& [name, factory] : compiled_models()) {
    const Spec spec = spec_named(name);
    const std::vector<int> dims = spec.pooling == "sequence" ? std::vector{6, 6, 6, 6} : std::vector{8, 4, 5, 3};
    const int rounds = TBE_FULL_TESTS ? 6 : 1;
    const Floats expected = history(layout_with(dims, 0), spec, rounds);
    for (const int cache_rows : TBE_FULL_TESTS ? std::vector{1, 5, 16, 100} : std::vector{5}) {
      CAPTURE(name, cache_rows);
      require_same_bits(history(layout_with(dims, cache_rows, true), spec, rounds), expected);
    }
    if (TBE_FULL_TESTS) require_same_bits(history(layout_with(dims, 0, true), spec, rounds), expected);
  }
}

TEST_CASE("cached rows may be of any width", "[every model]") {
  const Spec spec = spec_named(trained_by("adam").name());
  for (const std::vector<int>& dims : {std::vector{1, 2, 130, 2}, std::vector{1030, 2, 520, 2}})
    require_same_bits(history(layout_with(dims, 4), spec, 1), history(layout_with(dims, 0), spec, 1));
}

TEST_CASE("a cached table needs a cache") {
  tbe::Table table("items", 10, 4);
  table.placement = tbe::Placement::cached;
  require_error(creation(tbe::Layout({table})), tbe::Code::invalid_argument, {"cache_rows", "at least 1"});
}

}  // namespace kinds_of_table
}  // namespace test
