// One fault protocol for batches, lists of rows, sparse gradients and routing.
#include <tuple>

#include "../support/trial.hpp"
#include "mirror.hpp"

namespace test::faults {
namespace {

using Int32s = std::vector<std::int32_t>;

/// Two tables of width 1, read in the other order, and a step that takes 1 from row 2 of the first.
struct Trainer {
  tbe::Layout layout{{{"a", 5, 1}, {"b", 7, 1}}, {1, 0}};
  tbe::EmbeddingBags<std::int32_t, float, tbe::Sgd, tbe::Sum, Device> bags{layout, tbe::Sgd{1}, make_device()};
  MirroredBatch<std::int32_t> good{Input({2}, {0, 0, 1})};
  Mirror<float> gradient{Floats{1, 1}};

  /// What the call returned, or else what it left on the device.
  tbe::Status outcome(const tbe::Status& returned) const { return returned.ok() ? bags.try_synchronize() : returned; }

  void step() { bags.backward(good.batch, gradient.span()); }

  float trained() const {
    Floats value(1);
    bags.read_rows(0, 2, value);
    return value[0];
  }

  /// Routes the lengths {1, -3}, with the tables' own record.
  tbe::Status route_badly() const {
    std::size_t bytes = 0;
    require_ok(tbe::ops::routing_bytes({0, 2}, bytes));
    const Mirror<std::byte> scratch(bytes);
    const Mirror<std::int32_t> lengths(Int32s{1, -3});
    const Mirror<std::int32_t> offsets(3);
    const tbe::Status status = tbe::ops::lengths_to_offsets(
        lengths.span(), offsets.span(), {scratch.span(), bags.tables().fault_record()}, bags.device());
    static_cast<void>(offsets.floats());  // Waits, since the arguments are about to be freed.
    return status;
  }
};

TEST_CASE("a fault of a batch names its table") {
  Trainer trainer;
  for (const Input& input : {Input({1, 5}, {0, 1, 2}), Input({1, 1}, {0, 1, 3})}) {
    const MirroredBatch<std::int32_t> bad(input);
    const tbe::Fault fault = trainer.outcome(trainer.bags.try_backward(bad.batch, trainer.gradient.span())).fault();
    REQUIRE(std::tie(fault.feature, fault.table, fault.row, fault.entry, fault.gradient, fault.routing) ==
            std::tuple(1, 0, -1, -1, -1, 0));
  }
}

TEST_CASE("a fault of a list of rows names its table, row and entry") {
  Trainer trainer;
  const Mirror<std::int32_t> tables(Int32s{0, 0, 1});
  const Mirror<std::int32_t> rows(Int32s{0, 1, 9});
  const Mirror<float> values(Floats{1, 2, 3});
  const auto update = [&](std::size_t count) {
    const tbe::RowIds<std::int32_t> ids{{tables.span().data(), count}, {rows.span().data(), count}};
    return trainer.outcome(trainer.bags.try_update_rows(ids, values.span())).fault();
  };
  const tbe::Fault row = update(3);
  REQUIRE(std::tie(row.code, row.table, row.row, row.entry, row.limit) == std::tuple(tbe::Code::bad_row, 1, 9, 2, 7));
  REQUIRE(std::tie(row.feature, row.bag, row.position) == std::tuple(0, 0, 0));
  const tbe::Fault size = update(2);
  REQUIRE(std::tie(size.code, size.value, size.limit, size.table) == std::tuple(tbe::Code::bad_size, 3, 2, -1));
}

TEST_CASE("a fault of a sparse gradient names the gradient and its entry") {
  Trainer trainer;
  const Mirror<std::int32_t> tables(Int32s{0, 0, 1});
  const Mirror<std::int64_t> rows(Ints{0, 1, 9});
  const Mirror<float> values(Floats{1, 2, 3});
  const Mirror<std::int32_t> counts(Int32s{0, 1, 2, 3, 4});
  const auto with_count = [&](int count) {
    return tbe::SparseGradient{tables.span(), rows.span(), {values.span().data(), 3, 1}, &counts.span()[count]};
  };
  const tbe::Fault entry = trainer.outcome(trainer.bags.try_apply({with_count(2), with_count(3)})).fault();
  REQUIRE(std::tie(entry.gradient, entry.entry, entry.table, entry.row) == std::tuple(1, 2, 1, 9));
  const tbe::Fault count = trainer.outcome(trainer.bags.try_apply({with_count(4)})).fault();
  REQUIRE(std::tie(count.gradient, count.entry, count.value, count.table) == std::tuple(0, -1, 4, -1));
}

TEST_CASE("a routing fault that the caller has seen does not stop the next update") {
  Trainer trainer;
  require_error(trainer.outcome(trainer.route_badly()), tbe::Code::invalid_argument, {"bag 1", "negative length: -3"});
  trainer.step();
  require_ok(trainer.bags.try_synchronize());
  REQUIRE(trainer.trained() == -1);
}

#ifdef __CUDACC__
TEST_CASE("a routing fault stops the next update, and only that one") {
  Trainer trainer;
  require_ok(trainer.route_badly());
  // A poll takes the fault away before the host can have acted on it.
  const bool polls = GENERATE(false, true);
  if (polls) trainer.bags.poll();
  trainer.step();
  REQUIRE(trainer.trained() == 0);
  REQUIRE(trainer.bags.step_record().step == 0);
  // A caller who does not poll hears of it from this step, which still trains.
  const tbe::Status second = trainer.bags.try_backward(trainer.good.batch, trainer.gradient.span());
  REQUIRE(second.ok() == polls);
  REQUIRE(trainer.trained() == -1);
  require_error(trainer.outcome(second), tbe::Code::invalid_argument, {"bag 1", "negative length: -3"});
  require_ok(trainer.bags.try_synchronize());
}
#endif

}  // namespace
}  // namespace test::faults
