// Every call, while the host's heap or the caller's thread pool fails.
#include <system_error>

#include "../backend/call_walk.hpp"
#include "allocations.hpp"

namespace test::call_walk {

TEST_CASE("a call that runs out of host memory, at any point, changes nothing and does not throw") {
  for (std::uint64_t seed = 1; seed <= seeds; ++seed) {
    const int failures =
        Walk(seed).failures_at_each_allocation([](const Call& call, World& world, std::size_t allowed) {
          const FailingAllocations failing(allowed);
          return call.run(world);
        });
    REQUIRE(failures > 50);
  }
}

TEST_CASE("every call finishes with the same bits when parallel_for throws before, among or after its tasks") {
  Random random;
  int thrown = 0;
  const tbe::Cpu pool(4, [&](int count, tbe::Task task) {
    for (int index = random.below(count + 1); index > 0; --index) task(index - 1);
    if (++thrown % 2 == 0) throw std::system_error(EAGAIN, std::generic_category());
    throw std::bad_alloc();
  });
  const auto plainly = [](const Call& call, World& world) { return call.run(world); };
  REQUIRE(Walk(1, 500).failures(pool.limited_to(isa_under_test()), plainly) == 0);
  REQUIRE(thrown > 10);
}

}  // namespace test::call_walk
