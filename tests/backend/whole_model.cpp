// A ranking model of 29 features in one owner, against the reference, on `ops/` and on Meta.
#include "whole_model.hpp"

namespace test::whole_model {

struct Ranking {
  /// Twelve fields each have a linear table and a wider one. The candidate item, the user's history and the maximum
  /// over that history share a table.
  Ranking() {
    std::vector<tbe::Table> tables;
    std::vector<int> features;
    const auto add_table = [&](int rows, int dim, const char* optimizer, float lr) {
      tables.emplace_back("table " + std::to_string(tables.size()), rows, dim);
      specs.emplace_back(trained_by(optimizer)).settings.lr = lr;
    };
    const auto add_feature = [&](const Pooled& pooled) {
      features.push_back(static_cast<int>(tables.size()) - 1);
      poolings.push_back(pooled);
    };
    for (int field = 0; field < 12; ++field) {
      add_table(5 + field, 1, "cowclip", 0.3F);
      add_feature({"sum"});
      add_table(5 + field, 4 << field % 3, "rowwise_adagrad", 0.1F);
      add_feature({field % 2 == 0 ? "mean" : "sqrtn"});
    }
    add_table(20, 24, "adam", 0.02F);
    for (const Pooled& pooled : {Pooled{"sum"}, Pooled{"sequence", longest_bag}, Pooled{"max"}}) add_feature(pooled);
    add_table(9, 7, "adam", 0.05F);
    for (const Pooled& pooled : {Pooled{"sequence", longest_bag + 2}, Pooled{"max"}}) add_feature(pooled);
    plain = tbe::Layout(tables, features);
    layout = mixed_layout(plain, poolings);
  }

  static constexpr int longest_bag = 3;
  std::vector<Spec> specs;
  std::vector<Pooled> poolings;
  tbe::Layout plain;
  tbe::Layout layout;
};

/// One reference pools and sums the gradients, and one for each table steps it with its own optimizer.
struct References {
  References(const Ranking& model, const WholeModel<>& bags) : whole(model.plain, mixing(model.poolings)) {
    for (const Spec& spec : model.specs) {
      const auto table = static_cast<int>(parts.size());
      const Floats values = per_table::table_of(bags, table);
      parts.emplace_back(tbe::Layout({model.plain.table(table)}), spec);
      whole.tables[parts.size() - 1].weights = parts.back().tables[0].weights = {values.begin(), values.end()};
    }
  }

  void backward(const Input& input, const Floats& gradient) {
    std::vector<RowGradients> by_table(parts.size());
    for (const auto& [key, sum] : whole.row_gradients(input, gradient))
      tbe::Span(by_table)[key.first][{0, key.second}] = sum;
    for (std::size_t table = 0; table < parts.size(); ++table) {
      parts[table].apply(by_table[table]);
      whole.tables[table].weights = parts[table].tables[0].weights;
    }
  }

  Reference whole;
  std::vector<Reference> parts;
};

/// The same step through `ops/`, with buffers of exactly the sizes that it names.
void step_with_ops(const WholeModel<>& owner, tbe::Batch<int> batch, tbe::Span<float> output,
                   tbe::Span<const float> gradient) {
  const tbe::Layout& layout = owner.layout();
  const Device& device = owner.device();
  const Mirror<std::byte> map_storage(tbe::ops::map_bytes(layout, batch.batch_sizes.ranks));
  tbe::BagMap map(map_storage.span());
  if (batch.batch_sizes.given()) {
    require_ok(tbe::ops::map_bags(layout, batch.batch_sizes, map, device));
    batch.batch_sizes = {};
    batch.map = &map;
  }
  tbe::Capacity capacity;
  require_ok(tbe::ops::capacity_of<Mixed>(layout, batch, capacity));
  const Mirror<std::byte> storage(tbe::ops::plan_bytes(layout, capacity, device));
  const Mirror<std::byte> scratch(tbe::ops::scratch_bytes(layout, capacity, device));
  tbe::Plan plan(storage.span());
  require_ok(tbe::ops::forward<Mixed>(owner.tables(), batch, output, device));
  require_ok(tbe::ops::plan<Mixed>(owner.tables(), batch, plan, scratch.span(), device));
  require_ok(tbe::ops::backward(owner.tables(), plan, gradient, owner.optimizer(), scratch.span(), device));
  require_ok(tbe::ops::synchronize(owner.tables(), device));
}

TEST_CASE("a model of 29 features, five poolings and three optimizers trains in one owner") {
  const Ranking model;
  REQUIRE(model.layout.feature_count() == 29);
  const per_table::Optimizers optimizers = per_table::list_of(model.specs);
  WholeModel<> bags(model.layout, optimizers, make_device());
  WholeModel<> on_ops(model.layout, optimizers, make_device());
  WholeModel<tbe::Meta> meta(model.layout, optimizers,
                             Device::on_host ? tbe::Meta::like_cpu() : tbe::Meta::like_cuda());
  for (WholeModel<>* owner : {&bags, &on_ops}) owner->initialize(tbe::TruncatedNormal{});
  References references(model, bags);

  Random random;
  for (const int ranks : {0, 2, 1, 0}) {
    const Input input = random.batch(model.plain, {3, Ranking::longest_bag, ranks == 1, ranks, true});
    const MirroredBatch<int> mirrored(input);
    const Floats gradient = random.values(references.whole.output_size(input));
    const Mirror<float> incoming(gradient);
    const Mirror<float> output(gradient.size());
    bags.forward(mirrored.batch, output.span());
    bags.backward(mirrored.batch, incoming.span());
    bags.synchronize();
    const Floats pooled = output.floats();
    require_close(pooled, references.whole.forward(input), 1e-4);
    references.backward(input, gradient);

    step_with_ops(on_ops, mirrored.batch, output.span(), incoming.span());
    require_same_bits(output.floats(), pooled);
    for (int table = 0; table < model.layout.table_count(); ++table) {
      INFO("table " << table << ", with " << ranks << " ranks");
      require_close(per_table::table_of(bags, table), tbe::Span(references.whole.tables)[table].weights, 1e-4);
      require_same_bits(per_table::table_of(on_ops, table), per_table::table_of(bags, table));
    }

    const tbe::Span<float> nothing(static_cast<float*>(nullptr), gradient.size());
    meta.forward(mirrored.batch, nothing);
    meta.backward(mirrored.batch, nothing);
    REQUIRE(meta.workspace_bytes() == bags.workspace_bytes());
  }
  REQUIRE(meta.table_bytes() == bags.table_bytes());
}

}  // namespace test::whole_model
