// Steps that fail. None may count, admit, evict or train anything, but one with a NaN trains its other rows.
#include <limits>

#include "../support/catch.hpp"
#include "kinds.hpp"

namespace test::combinations {
namespace {

void add_to_bag(Input& input, std::size_t bag, std::int64_t id) {
  input.indices.insert(input.indices.begin() + input.offsets[bag], id);
  if (!input.weights.empty()) input.weights.push_back(1);
  for (std::size_t later = bag + 1; later < input.offsets.size(); ++later) ++input.offsets[later];
}

/// Gives a batch one fault that its model can have, and names that fault.
std::string spoil(Input& input, const Design& design, Random& random) {
  input.bounds.reset();
  const std::vector<std::size_t> features = features_of_bags(design, input);
  const std::size_t bag = random.below(features.size());
  const Feature& feature = design.features[features[bag]];
  const TableDesign& table = design.table(feature.table);
  if (feature.pooling.name == "sequence") {
    for (int extra = 0; extra <= feature.pooling.max_length; ++extra) add_to_bag(input, bag, one_of(random, table.ids));
    return "an overlong sequence";
  }
  if (!table.shape.keys) {
    add_to_bag(input, bag, random.one_in(2) ? table.shape.rows : -2);
    return "a bad id";
  }
  input.offsets[bag + 1] = random.one_in(2) ? -1 : static_cast<std::int64_t>(input.indices.size()) + 1;
  return "bad offsets";
}

/// A caller may go on with a step whose first call has failed, as on CUDA it does not know.
tbe::Status first_failure(const tbe::Status& first, const tbe::Status& second) { return first.ok() ? second : first; }

}  // namespace

void fail_on_bad_batch(History& history) {
  Random& random = history.random;
  const Source good{draw_batch(history.design(), random)};
  const Floats incoming = random.values(history.rules.output_size(good.input));
  Source bad = good;
  const std::string fault = spoil(bad.input, history.design(), random);
  const auto route = one_of<std::string>(random, {"backward", "sparse_backward", "prefetch", "plan", "forward"});
  INFO(fault << " in " << route);
  if (route == "backward") return history.refuse([&](Trainer& owner) { return owner.backward(bad, incoming); });
  if (route == "sparse_backward") {
    return history.refuse([&](Trainer& owner) {
      REQUIRE(owner.sparse_backward(good, incoming, 0).ok());
      const tbe::Status summed = owner.sparse_backward(bad, incoming, 1);
      return first_failure(summed, owner.apply({0, 1}));
    });
  }
  bad.plan = random.below(plan_buffers);
  history.rules.drop_plan(*bad.plan);
  history.refuse([&](Trainer& owner) {
    Floats output(incoming.size());
    const tbe::Status filled = route == "prefetch" ? owner.prefetch(bad)
                               : route == "plan"   ? owner.plan(bad)
                                                   : owner.forward_and_plan(bad, output);
    return first_failure(filled, owner.backward(bad, incoming));
  });
}

void fail_on_bad_gradient(History& history) {
  Random& random = history.random;
  const Design& design = history.design();
  const int table = random.below(design.table_count());
  if (!design.table(table).shape.keys) {
    INFO("an entry that names no row");
    RowValues entries{draw_rows(design, random), {}};
    entries.names.emplace_back(table, design.table(table).shape.rows);
    entries.values = random.values(design.width_of(entries.names));
    return history.refuse([&](Trainer& owner) { return owner.apply_own(entries); });
  }
  INFO("a gradient that is too short");
  const std::optional<Plan>& plan = history.rules.plan(random.below(plan_buffers));
  const Source source = plan && !plan->was_stepped ? plan->source : Source{draw_batch(design, random)};
  const Floats incoming = random.values(history.rules.output_size(source.input) - 1);
  history.refuse([&](Trainer& owner) { return owner.backward(source, incoming); });
}

void train_on_a_nan(History& history) {
  RowValues entries{draw_rows(history.design(), history.random), {}};
  entries.values = history.random.values(history.design().width_of(entries.names));
  if (entries.names.empty()) return;
  entries.values.back() = std::numeric_limits<float>::quiet_NaN();
  Gradient gradient = history.rules.own_gradient(entries);
  gradient.rows.erase(entries.names.back());
  std::vector<tbe::Code> codes;
  history.run(
      [&](Trainer& owner) {
        codes.push_back(owner.apply_own(entries).code());
        return tbe::Status{};
      },
      [&](const Contents& after) { history.rules.apply(gradient, after); });
  const bool is_refused = history.rules.would_train(entries.names.back());
  REQUIRE(codes == std::vector(2, is_refused ? tbe::Code::not_finite : tbe::Code::ok));
}

}  // namespace test::combinations
