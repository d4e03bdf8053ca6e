// A delta that reaches a server between a prefetch and its lookup.
#include <tbe/io/delta.hpp>

#include "../backend/keyed_tables.hpp"
#include "scratch_file.hpp"

namespace test::combinations {

TEST_CASE("a server's plan that was prefetched before a delta reads all of that delta") {
  const ScratchFile file;
  const tbe::Layout layout({keyed_table(8, 1)});
  KeyedBags trainer(layout, {}, {tbe::Bounds::fail, 0, {}, true}, make_device());
  tbe::QuantizedBags<std::int64_t, tbe::Sum, Device> server(layout, {tbe::RowFormat::fp32}, make_device());
  const auto publish = [&](const Ints& keys, const Floats& values) {
    require_ok(update(trainer, RowList<std::int64_t>(Ints(keys.size()), keys).ids(), values));
    tbe::save_delta(trainer, file.path());
    tbe::load_delta(server, file.path());
  };
  publish({1}, {1});
  tbe::PlanBuffer plan;
  require_ok(finished(server, server.try_prefetch(KeyedBatch(singles({1, 2})).batch, plan)));
  publish({1, 2}, {10, 100});
  const Mirror<float> output(2);
  require_ok(finished(server, server.try_forward(plan, output.span())));
  REQUIRE(output.floats() == Floats{10, 100});
}

}  // namespace test::combinations
