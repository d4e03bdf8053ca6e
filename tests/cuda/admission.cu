// Calls that are large enough for many blocks to share each table.
#include "../support/catch.hpp"
#include "admission.hpp"
#include "device.cuh"

namespace test::admission {

TEST_CASE("the whole grid gives keys the rows that the CPU does", "[large]") {
  for (std::uint64_t seed = 2; seed < (TBE_FULL_TESTS ? 8 : 4); ++seed) {
    History<tbe::Cuda> history(seed);
    const Trace trace = history.run();
    const Trace expected = trace_on_cpu(seed);
    REQUIRE(trace.size() == expected.size());
    for (std::size_t entry = 0; entry < trace.size(); ++entry) {
      INFO("seed " << seed << ", entry " << entry);
      REQUIRE((trace[entry] == expected[entry]));
    }
    for (const int table : {0, 1, 2}) REQUIRE(history.counts(table).evicted > 0);
    REQUIRE(history.counts(1).forgotten > 0);
  }
}

}  // namespace test::admission
