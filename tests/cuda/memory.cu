// Where an owner's memory is: on which GPU, and out of the reach of child processes.
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <tbe/publish.hpp>

#include "../backend/call_walk.hpp"
#include "../backend/keyed_tables.hpp"
#include "runtime_hooks.cuh"
#include "streams.cuh"

namespace test::memory {

TEST_CASE("every call of an owner works on its own GPU, and leaves the thread's as it was") {
  OnOtherGpu::uses = 0;
  const int failures = call_walk::Walk(1).failures({}, [](const call_walk::Call& call, call_walk::World& world) {
    if (!world.served) return call.run(world);
    const OnOtherGpu elsewhere;
    const tbe::Status status = call.run(world);
    REQUIRE(OnOtherGpu::is_current);
    REQUIRE(OnOtherGpu::uses == 0);
    return status;
  });
  REQUIRE(failures == 0);
}

TEST_CASE("an owner neither reads nor reuses a buffer's memory on another GPU") {
  const tbe::Layout layout({{"rows", 5, 4}});
  KeyedBags here(layout);
  std::optional<KeyedBags> there;
  const KeyedBatch input(singles({1}));
  const Mirror<float> output(4);
  tbe::PlanBuffer plan;
  {
    const OnOtherGpu elsewhere;
    there.emplace(layout);
  }
  here.plan(input.batch, plan);
  require_error(there->try_forward(plan, output.span()), tbe::Code::invalid_argument, {"another device"});
  require_error(tbe::try_publish(here, *there), tbe::Code::invalid_argument, {"different GPUs"});
  there->reserve({1, 1}, plan);
  OnOtherGpu::uses = 0;
  there->reserve({1, 1}, plan);
  REQUIRE(OnOtherGpu::uses == 0);

  here.reserve({1, 1}, plan);
  there->reserve({1, 1}, plan);
  REQUIRE(OnOtherGpu::uses > 0);
  REQUIRE_FALSE(OnOtherGpu::is_current);
}

bool child_has(void* memory) {
  const auto page = static_cast<std::uintptr_t>(sysconf(_SC_PAGESIZE));
  unsigned char is_resident = 0;
  const pid_t child = fork();
  if (child == 0)
    _exit(mincore(static_cast<char*>(memory) - reinterpret_cast<std::uintptr_t>(memory) % page, 1, &is_resident));
  int status = 0;
  REQUIRE(waitpid(child, &status, 0) == child);
  return status == 0;
}

TEST_CASE("a table on the host is not given to a forked child, and its changed bits stay on the GPU") {
  constexpr int rows = 1 << 18;
  tbe::Table table{"far", rows, 4};
  table.placement = GENERATE(tbe::Placement::managed, tbe::Placement::cached);
  table.cache_rows = table.placement == tbe::Placement::cached ? 4 : 0;
  tbe::TrainingOptions options;
  options.track_changes = true;
  KeyedBags bags(tbe::Layout({table}), tbe::RowwiseAdagrad{1, 0}, options);
  require_ok(step_on(bags, singles({rows - 1})));
  require_close(looked_up(bags, singles({rows - 1})), {-1, -1, -1, -1});
  bags.with_memory(0, [&](const tbe::TableMemory<float>& views) {
    REQUIRE(child_has(&options));
    REQUIRE_FALSE(child_has(views.weights.row(rows / 2)));
    cudaPointerAttributes attributes{};
    require_success(cudaPointerGetAttributes(&attributes, views.changed.data()));
    REQUIRE(attributes.type == cudaMemoryTypeDevice);
  });
}

TEST_CASE("a cached table larger than the host's memory is refused before any page is touched") {
  tbe::Table table{"far", 0x7fffffff, 1 << 13};
  table.placement = tbe::Placement::cached;
  table.cache_rows = 1;
  std::optional<KeyedBags> bags;
  require_error(KeyedBags::try_create(bags, tbe::Layout({table})), tbe::Code::out_of_memory, {"page-locked"});
}

}  // namespace test::memory
