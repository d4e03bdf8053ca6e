// An optimizer for each table.
#include "per_table.hpp"

#include <cmath>
#include <deque>
#include <optional>

namespace test::per_table {
namespace {

Spec spec_of(const char* optimizer, float lr, float weight_decay = 0) {
  Spec spec = trained_by(optimizer);
  spec.settings.lr = lr;
  spec.settings.weight_decay = weight_decay;
  return spec;
}

/// Beside the owner, a reference for each table that has only that table and its optimizer.
struct Mixed {
  Mixed(const tbe::Layout& layout, const std::vector<Spec>& specs, int threads = 1)
      : bags(layout, list_of(specs), make_device(Spec{}.with(&Spec::threads, threads))), sums(layout, {}) {
    for (int table = 0; table < layout.table_count(); ++table) {
      Doubles& weights =
          references.emplace_back(tbe::Layout({layout.table(table)}), tbe::Span(specs)[table]).tables[0].weights;
      const Floats values = random.values(weights.size());
      weights.assign(values.begin(), values.end());
      bags.write_rows(table, 0, values);
    }
  }

  void check_step(const BatchShape& shape, bool through_sparse_gradient = false) {
    const Input input = random.batch(bags.layout(), shape);
    const Floats gradient = random.values(sums.output_size(input));
    const MirroredBatch<std::int32_t> batch(input);
    const Mirror<float> on_device(gradient);
    if (through_sparse_gradient) {
      bags.sparse_backward(batch.batch, on_device.span(), sparse);
      bags.apply(sparse);
    } else {
      bags.backward(batch.batch, on_device.span());
    }
    bags.synchronize();
    std::vector<RowGradients> by_table(references.size());
    for (const auto& [key, sum] : sums.row_gradients(input, gradient))
      tbe::Span(by_table)[key.first][{0, key.second}] = sum;
    for (std::size_t table = 0; table < references.size(); ++table) references[table].apply(by_table[table]);
    check_tables();
  }

  void check_tables() {
    for (int table = 0; table < bags.layout().table_count(); ++table) {
      INFO("table " << table);
      const ReferenceTable& expected = tbe::Span(references)[table].tables[0];
      require_close(table_of(bags, table), expected.weights, 1e-4);
      // A slot that the table's optimizer lacks is empty on both sides.
      for (std::size_t slot = 0; slot < expected.state.size(); ++slot)
        require_close(to_host<float>(bags.memory(table).state.at(slot)), expected.state.at(slot), 1e-4);
    }
  }

  Bags bags;
  Reference sums;
  std::vector<Reference> references;
  Random random;
  tbe::GradientBuffer sparse{tbe::Compact{}};
};

TEST_CASE("each table steps with its own optimizer, settings and state") {
  const std::vector specs{
      spec_of("adam", 0.02F, 0.1F), spec_of("cowclip", 0.3F), spec_of("rowwise_adagrad", 0.1F, 0.2F),
      spec_of("adam", 0.05F),       spec_of("adam", 0),       spec_of("rowwise_adagrad", 0.4F)};
  Mixed model(layout_of({5, 32, 1, 140, 8, 1030}, 6, {2, 0, 1, 3, 0, 4, 5}), specs, GENERATE(1, 3));
  REQUIRE(model.bags.step_record().lr == 0.02F);
  model.check_step({});
  model.check_step({3, 4, true, 2, true});
  model.check_step({}, true);

  INFO("one rate drives all tables");
  model.bags.set_learning_rate(0.01F);
  for (Reference& reference : model.references) reference.lr /= 2;
  model.bags.set_rate_factor(4, 3);
  model.references[4].lr = 0.03;
  model.bags.set_frozen(3, model.references[3].tables[0].frozen = true);
  model.check_step({});
  REQUIRE(model.bags.step_record().step == 4);
}

TEST_CASE("hundreds of tables each have settings of their own") {
  // More tables, and more distinct settings, than the arguments of one CUDA launch hold.
  Random random(5);
  std::vector<Spec> specs;
  for (int table = 0; table < 530; ++table) {
    const char* optimizer = table % 64 == 63 ? "cowclip" : random.one_in(4) ? "rowwise_adagrad" : "adam";
    specs.push_back(
        spec_of(optimizer, 0.01F * static_cast<float>(table % 7), 0.1F * static_cast<float>(random.below(2))));
  }
  Mixed model(layout_of(std::vector<int>(specs.size(), 2), 1), specs);
  REQUIRE(model.bags.step_record().lr == 0.01F);  // That of table 0 is 0.
  model.check_step({1, 2});
}

TEST_CASE("the guard judges each table's rows by their own optimizer") {
  Mixed model(layout_of({2, 2}, 1), {spec_of("rowwise_adagrad", 0.1F), spec_of("adam", 0.1F)});
  const MirroredBatch<std::int32_t> batch(Input({0, 0}, {0, 1, 2}));
  for (const float spike : {NAN, 1e25F}) {
    const Mirror<float> gradient(Floats{spike, 1, 1, 1});
    model.bags.skip_if_not_finite(gradient.span());
    model.bags.backward(batch.batch, gradient.span());
    model.bags.synchronize();
  }
  model.references[1].apply({{{0, 0}, {1, 1}}});
  model.check_tables();
  REQUIRE(model.bags.step_record().skipped_steps == 1);
  REQUIRE(model.bags.step_record().skipped_rows == 1);

  const tbe::Status status = model.bags.try_backward(batch.batch, Mirror<float>(Floats{1, 1, 1, 1e25F}).span());
  require_error(status.ok() ? model.bags.try_synchronize() : status, tbe::Code::not_finite, {"table 1, row 0"});
  REQUIRE(model.bags.step_record().skipped_rows == 2);
}

TEST_CASE("a list that does not fit its layout is refused, by the table's name") {
  const tbe::Layout layout({{"user", 3, 2}, {"item", 3, 2}});
  const tbe::Adam adam;
  REQUIRE_THROWS_WITH(Bags(layout, {adam}),
                      "tbe: table 1: the layout has 2 tables, but the list has only 1 optimizers (table \"item\")");
  REQUIRE_THROWS_WITH(Bags(layout, {adam, adam, adam}), "tbe: the layout has 2 tables, but the list has 3 optimizers");
  std::optional<Bags> bags;
  const tbe::Status status = Bags::try_create(bags, layout, {adam, tbe::RowwiseAdagrad{0.1F, -1}});
  require_error(status, tbe::Code::invalid_argument, {"table 1", "eps"});
  REQUIRE(status.table() == 1);
}

TEST_CASE("ops take a list, and each table needs only its own state") {
  const tbe::Layout layout = layout_of({2, 2}, 1);
  const Optimizers list = list_of({spec_of("rowwise_adagrad", 0.5F), spec_of("adam", 0.25F)});
  const Device device = make_device();
  std::deque<Mirror<float>> arrays;
  const auto zeros = [&](std::size_t count) { return arrays.emplace_back(Floats(count)).span(); };
  const std::vector<tbe::TableMemory<float>> memory{{{zeros(2).data(), 1, 2}, {zeros(1)}},
                                                    {{zeros(2).data(), 1, 2}, {zeros(2), zeros(2), zeros(1)}}};
  REQUIRE(tbe::ops::table_bytes<float>(layout, list) == 10 * sizeof(float));
  tbe::StepRecord first;
  first.lr = list.lr();
  const Mirror<tbe::StepRecord> record(std::vector{first});
  const Mirror<std::byte> metadata(tbe::ops::metadata_bytes(layout));
  tbe::TableSet<float> tables(layout, metadata.span(), record.span().data());
  require_ok(tbe::ops::bind(tables, {memory}, device));

  const MirroredBatch<std::int32_t> batch(Input({0, 0}, {0, 1, 2}));
  const Mirror<float> gradient(Floats{3, 3, 3, -3});
  tbe::Capacity capacity;
  require_ok(tbe::ops::capacity_of<tbe::Sum>(layout, batch.batch, capacity));
  const Mirror<std::byte> storage(tbe::ops::plan_bytes(layout, capacity, device));
  const Mirror<std::byte> scratch(tbe::ops::scratch_bytes(layout, capacity, device));
  tbe::Plan plan(storage.span());
  require_ok(tbe::ops::plan<tbe::Sum>(tables, batch.batch, plan, scratch.span(), device));
  const auto step = [&](const Optimizers& with) {
    return tbe::ops::backward(tables, plan, gradient.span(), with, scratch.span(), device);
  };
  require_error(step({list[1], list[1]}), tbe::Code::invalid_argument, {"table 0", "first_moment"});
  require_error(step({list[0]}), tbe::Code::invalid_argument, {"table 1", "only 1"});
  require_ok(step(list));
  require_ok(tbe::ops::synchronize(tables, device));
  // This record has no TableStep, so the list's own rate factors hold.
  require_close(to_host<float>({memory[0].weights.data, 2}), {-0.5, -0.5});
  require_close(to_host<float>({memory[1].weights.data, 2}), {-0.25, 0.25});
}

}  // namespace
}  // namespace test::per_table
