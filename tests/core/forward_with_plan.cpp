// An owner's forward that also plans: its results, and what it asks of a device with a side stream.
#include <optional>
#include <string>
#include <tbe/tbe.hpp>

#include "../backend/mirror.hpp"
#include "../support/trial.hpp"

namespace test {
namespace {

/// Writes down what it is asked to run, and on which of its two streams.
struct TwoStreams : tbe::Meta {
  std::string* log = nullptr;
  bool has_side = true;
  bool is_side = false;

  struct Overlap {
    static tbe::Status fork(const TwoStreams& device) { return device.note("fork"); }
    static tbe::Status join(const TwoStreams& device) { return device.note("join"); }
  };

  std::optional<TwoStreams> side() const {
    return has_side ? std::optional(TwoStreams{{}, log, false, true}) : std::nullopt;
  }

  tbe::Status run(const tbe::Layout& /*layout*/,
                  const tbe::calls::Forward<int, float, float, tbe::Sum>& /*call*/) const {
    return note("forward");
  }
  tbe::Status run(const tbe::Layout& /*layout*/, const tbe::calls::Plan<int, tbe::Sum>& /*call*/) const {
    return note("plan");
  }

  using tbe::Meta::run;

  tbe::Status note(const std::string& step) const {
    *log += (is_side ? "side " : "") + step + ";";
    return {};
  }
};

TEST_CASE("a forward that plans trains to the same bits as the two calls") {
  const tbe::Layout layout = layout_of({3, 16}, 20, {1, 0, 1});
  tbe::EmbeddingBags<int> together(layout, {}, make_device());
  tbe::EmbeddingBags<int> apart(layout, {}, make_device());
  Random random;
  for (int table = 0; table < layout.table_count(); ++table) {
    const Floats rows = random.rough_values(20 * static_cast<std::size_t>(layout.table(table).dim));
    together.write_rows(table, 0, rows);
    apart.write_rows(table, 0, rows);
  }
  tbe::PlanBuffer plan;
  // Each step's output shows the rows that the steps before it left.
  for (const int ranks : {0, 3, 1, 0, 2, 0}) {
    const MirroredBatch<int> input(random.batch(layout, {9, 6, ranks != 1, ranks, true}));
    Floats output(apart.output_shape(input.batch).size());
    Floats expected(output.size());
    const Floats gradient = random.rough_values(output.size());
    together.forward(input.batch, output, plan);
    together.backward(plan, gradient);
    apart.forward(input.batch, expected);
    apart.backward(input.batch, gradient);
    require_same_bits(output, expected);
  }
  REQUIRE(together.step_record().step == 6);
}

TEST_CASE("a forward that fails leaves no plan to step on") {
  tbe::EmbeddingBags<int> bags(layout_of({2}, 4), {}, make_device());
  const MirroredBatch<int> good(Input({1}, {0, 1}));
  Floats values(2);
  tbe::PlanBuffer plan;
  bags.forward(good.batch, values, plan);
  SECTION("for a bad id") {
    require_error(bags.try_forward(MirroredBatch<int>(Input({4}, {0, 1})).batch, values, plan), tbe::Code::bad_id,
                  {"id 4"});
  }
  SECTION("for an output of the wrong size") {
    Floats wrong(3);
    require_error(bags.try_forward(good.batch, wrong, plan), tbe::Code::invalid_argument, {"the output has 3"});
  }
  require_error(bags.try_backward(plan, values), tbe::Code::invalid_argument, {"the plan was not filled"});
  REQUIRE(bags.step_record().step == 0);
}

TEST_CASE("a forward that plans forks to a side stream only if there is one, and always joins it") {
  std::string log;
  const tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, TwoStreams> bags(layout_of({2}, 4), {},
                                                                            TwoStreams{{}, &log});
  const MirroredBatch<int> input(Input({1}, {0, 1}));
  Floats values(2);
  tbe::PlanBuffer plan;
  SECTION("with one") {
    bags.forward(input.batch, values, plan);
    REQUIRE(log == "fork;forward;side plan;join;");
  }
  SECTION("with none") {
    bags.forward(input.batch, values, plan, TwoStreams{{}, &log, false});
    REQUIRE(log == "forward;plan;");
  }
  SECTION("after an error") {
    values.pop_back();
    require_error(bags.try_forward(input.batch, values, plan), tbe::Code::invalid_argument, {"the output has 1"});
    REQUIRE(log == "fork;join;");
  }
  SECTION("never for a plain forward") {
    bags.forward(input.batch, values);
    REQUIRE(log == "forward;");
  }
}

}  // namespace
}  // namespace test
