// What is particular to an owner on the CPU: its threads, its memory and its exceptions.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <future>

#include "../backend/mirror.hpp"
#include "../backend/per_table.hpp"
#include "../backend/poolings.hpp"
#include "../support/trial.hpp"
#include "allocations.hpp"

#ifdef _OPENMP
#include <omp.h>
#endif

namespace test {
namespace {

using Bags = tbe::EmbeddingBags<std::int32_t>;
using HostBatch = MirroredBatch<std::int32_t>;

/// The default allocator, counted, which fails once its allowance is spent.
struct CountingAllocator {
  int calls = 0;
  int allowance = 1000;

  tbe::TrainingOptions options() {
    tbe::TrainingOptions counted;
    counted.allocator = tbe::Cpu::allocator();
    counted.allocator->context = this;
    counted.allocator->allocate = [](void* context, std::size_t bytes, tbe::Placement placement) -> void* {
      auto& self = *static_cast<CountingAllocator*>(context);
      return ++self.calls > self.allowance ? nullptr : tbe::Cpu::allocator().allocate(nullptr, bytes, placement);
    };
    return counted;
  }
};

TEST_CASE("a steady step allocates nothing, and keeps to its budget") {
  const tbe::Layout layout = layout_of({64, 3, 300}, 2000, {0, 1, 2, 0});
  CountingAllocator allocator;
  const int threads = GENERATE(1, 2);
  Bags bags(layout, {}, allocator.options(), make_device(Spec{}.with(&Spec::threads, threads)));
  constexpr std::size_t indices = 4 * 600 * 20;
  bags.reserve({indices, 600, 3});
  REQUIRE(bags.workspace_bytes() <=
          32 * indices + 16 * 4 * 600 + 4 * 600 * 431 + 65536 * static_cast<std::size_t>(threads));
  tbe::PlanBuffer plan;
  bags.reserve({indices, 600, 3}, plan);

  Random random;
  for (const BatchShape shape : {BatchShape{10, 2}, BatchShape{600, 20, true}, BatchShape{200, 20, false, 3}}) {
    const HostBatch input(random.batch(layout, shape));
    Floats values(bags.output_shape(input.batch).size());
    Floats weight_gradient(input.batch.indices.size());
    const int own_before = allocator.calls;
    const std::size_t before = heap_allocations();
    bags.forward(input.batch, values);
    bags.weight_gradient(input.batch, values, weight_gradient);
    bags.backward(input.batch, values);
    bags.plan(input.batch, plan);
    bags.backward(plan, values);
    const std::size_t after = heap_allocations();
    REQUIRE(after == before);
    REQUIRE(allocator.calls == own_before);
  }
}

TEST_CASE("a repeated step through sparse gradients allocates nothing") {
  CountingAllocator allocator;
  Bags bags(layout_of({8, 3}, 50), {}, allocator.options(), make_device());
  const HostBatch input(Random().batch(bags.layout()));
  const Floats gradient(bags.output_shape(input.batch).size(), 1);
  tbe::GradientBuffer sparse = GENERATE(false, true) ? tbe::GradientBuffer(tbe::Compact{}) : tbe::GradientBuffer();
  const auto allocations_after_step = [&] {
    bags.sparse_backward(input.batch, gradient, sparse);
    bags.clip_by_norm(sparse, {});
    bags.apply({sparse, sparse});
    return heap_allocations() + static_cast<std::size_t>(allocator.calls);
  };
  const std::size_t first = allocations_after_step();
  const std::size_t second = allocations_after_step();
  REQUIRE(second == first);
}

TEST_CASE("a repeated step under a PerTable list allocates nothing") {
  per_table::Bags bags(layout_of({8, 3}, 50), {tbe::Adam{}, tbe::RowwiseAdagrad{}}, make_device());
  const HostBatch input(Random().batch(bags.layout()));
  const Floats gradient(bags.output_shape(input.batch).size(), 1);
  bags.backward(input.batch, gradient);
  const std::size_t first = heap_allocations();
  bags.backward(input.batch, gradient);
  const std::size_t second = heap_allocations();
  REQUIRE(second == first);
}

TEST_CASE("an owner clears the memory of an allocator that does not") {
  tbe::TrainingOptions options;
  options.allocator = tbe::Allocator{
      [](void* /*context*/, std::size_t bytes, tbe::Placement /*placement*/) -> void* {
        return static_cast<char*>(std::memset(std::malloc(bytes + 1), 0xff, bytes + 1)) + 1;
      },
      [](void* /*context*/, void* memory, std::size_t /*bytes*/) { std::free(static_cast<char*>(memory) - 1); }};
  Bags bags(layout_of({3}, 2), tbe::Sgd{1}, options, make_device());
  bags.backward(HostBatch(Input({1}, {0, 1})).batch, Floats{1, 2, 3});
  const tbe::MatrixView<float> view = bags.memory(0).weights;
  require_close(Floats(view.data, view.data + 6), {0, 0, 0, -1, -2, -3}, 0);
}

TEST_CASE("running out of memory at any point is an error that loses nothing") {
  const tbe::Layout layout = layout_of({2}, 2);
  Input input({1}, {0, 1});
  input.sizes = {1};
  input.ranks = 1;
  const HostBatch host(input);
  const Floats gradient{100, 200};
  bool trained = false;
  for (int allowance = 0; !trained; ++allowance) {
    CountingAllocator allocator;
    allocator.allowance = allowance;
    std::optional<Bags> bags;
    tbe::Status status = Bags::try_create(bags, layout, {}, allocator.options());
    if (bags) status = bags->try_backward(host.batch, gradient);
    trained = status.ok();
    if (!trained) require_error(status, tbe::Code::out_of_memory, {"cannot allocate"});
    if (!bags) continue;
    allocator.allowance = 1000;
    if (!trained) bags->backward(host.batch, gradient);
    Floats rows(4);
    bags->read_rows(0, 0, rows);
    require_close(rows, {0, 0, -1, -2});
  }
}

TEST_CASE("the caller's parallel_for runs every phase of a large call, and no part of a small one") {
  int loops = 0;
  const tbe::Cpu pool(4, [&](int count, tbe::Task task) {
    ++loops;
    thread_per_task(count, task);
  });
  const auto loops_in = [&](auto call) {
    loops = 0;
    call();
    return loops;
  };
  const tbe::Layout layout = layout_of({64}, 50000, std::vector<int>(8));
  Bags bags(layout);
  for (const int batch_size : {1, 1000}) {
    const HostBatch input(Random().batch(layout, {batch_size, 20}));
    Floats values(bags.output_shape(input.batch).size());
    tbe::PlanBuffer plan;
    REQUIRE((loops_in([&] { bags.forward(input.batch, values, pool); }) > 0) == (batch_size > 1));
    REQUIRE((loops_in([&] { bags.plan(input.batch, plan, pool); }) > 0) == (batch_size > 1));
    REQUIRE((loops_in([&] { bags.backward(plan, values, pool); }) > 0) == (batch_size > 1));
  }
}

#ifdef _OPENMP
TEST_CASE("the default device follows OpenMP's thread count") {
  const tbe::Cpu cpu;
  const int before = omp_get_max_threads();
  omp_set_num_threads(before + 3);
  const int seen = cpu.threads();
  omp_set_num_threads(before);
  REQUIRE(seen == before + 3);
}
#endif

TEST_CASE("threads share a const model, and plan beside an update") {
  const tbe::Layout layout = layout_of({5, 32}, 100);
  Bags bags(layout, {}, make_device());
  Bags serial(layout, {}, make_device());
  bags.initialize({-1, 1});
  serial.initialize({-1, 1});
  Random random;
  const HostBatch inputs[] = {HostBatch(random.batch(layout, {50, 9, false, 2})),
                              HostBatch(random.batch(layout, {70, 9, true, 3}))};
  const auto output = [](const Bags& model, const HostBatch& input) {
    Floats values(model.output_shape(input.batch).size());
    model.forward(input.batch, values);
    return values;
  };
  const Floats expected[] = {output(serial, inputs[0]), output(serial, inputs[1])};
  const auto agrees = [&](int which) {
    bool same = true;
    for (int repeat = 0; repeat < 300; ++repeat) same = same && output(bags, inputs[which]) == expected[which];
    return same;
  };
  auto other = std::async(std::launch::async, agrees, 1);
  REQUIRE(agrees(0));
  REQUIRE(other.get());

  tbe::PlanBuffer plans[2];
  bags.plan(inputs[0].batch, plans[0]);
  for (int step = 0; step < 20; ++step) {
    const auto next =
        std::async(std::launch::async, [&] { bags.plan(inputs[1 - step % 2].batch, plans[1 - step % 2]); });
    bags.backward(plans[step % 2], expected[step % 2]);
    serial.backward(inputs[step % 2].batch, expected[step % 2]);
  }
  require_same_bits(output(bags, inputs[1]), output(serial, inputs[1]));
}

TEST_CASE("the plain calls throw an error that names the table, and a moved owner still works") {
  Bags first(tbe::Layout({{"user", 4, 2}, {"item", 3, 1}}));
  first.write_rows(1, 0, Floats{1, 2, 3});
  Bags bags = std::move(first);
  Floats output(3);
  REQUIRE_THROWS_WITH(
      bags.forward(HostBatch(Input({0, 3}, {0, 1, 2})).batch, output),
      "tbe: bad id in feature 1, bag 1, position 1: id 3 is outside the table's 3 rows (table \"item\")");
  bags.forward(HostBatch(Input({0, 2}, {0, 1, 2})).batch, output);
  require_close(output, {0, 0, 3}, 0);
}

TEST_CASE("large tables start on a huge page's boundary") {
  Bags bags(layout_of({64}, 100000));
#ifdef __linux__
  REQUIRE(reinterpret_cast<std::uintptr_t>(bags.memory(0).weights.data) % (2 << 20) == 0);
#endif
  REQUIRE(reinterpret_cast<std::uintptr_t>(bags.memory(0).weights.data) % 64 == 0);
}

/// Values that end where a page without access begins. Sanitizers do not see masked vector loads and stores.
template <class T>
class AtPageEnd {
 public:
  explicit AtPageEnd(const std::vector<T>& values)
      : pages_(
            static_cast<char*>(mmap(nullptr, 2 * page_, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0))),
        span(reinterpret_cast<T*>(pages_ + page_) - values.size(), values.size()) {
    REQUIRE(mprotect(pages_ + page_, page_, PROT_NONE) == 0);
    std::copy(values.begin(), values.end(), span.begin());
  }
  ~AtPageEnd() { munmap(pages_, 2 * page_); }

 private:
  std::size_t page_ = static_cast<std::size_t>(sysconf(_SC_PAGESIZE));
  char* pages_;

 public:
  tbe::Span<T> span;
};

TEST_CASE("no access goes past the end of a table, the ids, an output or a gradient") {
  for (std::size_t dim = 1; dim <= 150; ++dim) {
    const AtPageEnd<float> table(Floats(dim, 1));
    const AtPageEnd<float> values(Floats(dim, 0));
    const AtPageEnd<std::int32_t> ids({0, 0});
    const AtPageEnd<std::int32_t> offsets({0, 2});
    Bags bags(tbe::Layout({{"t", 1, dim}}), tbe::Sgd{1}, make_device());
    tbe::TableSet<float> tables = bags.tables();
    require_ok(tbe::ops::rebind(tables, 0, {{table.span.data(), 1, dim}}, bags.device()));
    // The spare capacity that the batch claims cannot be read.
    const tbe::Batch<std::int32_t> batch{{ids.span.data(), 500}, offsets.span};
    Floats weight_gradient(500);
    bags.forward(batch, values.span);
    bags.weight_gradient(batch, values.span, weight_gradient);
    bags.backward(batch, values.span);
    REQUIRE(weight_gradient[1] == static_cast<float>(2 * dim));
    REQUIRE(table.span[dim - 1] == -3);
  }
}

TEST_CASE("a step finds its keys' rows, whatever has happened to them or to its ids since the lookup") {
  tbe::Table table("keyed", 3000, 1);
  table.keys.emplace().initial = tbe::Uniform{0, 0};
  Bags looking(tbe::Layout({table}), {}, make_device());
  Bags blind(looking.layout(), {}, make_device());
  Random random;
  std::vector<std::int32_t> ids(2500);
  const std::vector<std::int32_t> offsets{0, 2500};
  const tbe::Batch<std::int32_t> batch{ids, offsets};
  Floats output(1);
  for (const int changed : {2500, 0, 10, 500, 2500, 0}) {
    looking.forward(batch, output);
    for (int left = changed; left > 0; --left) ids[random.below(ids.size())] = random.below(4000);
    const std::vector<std::int32_t> tables(50);
    const tbe::RowIds<std::int32_t> erased{tables, tbe::Span<const std::int32_t>(ids.data(), tables.size())};
    Floats rows[2]{Floats(3000), Floats(3000)};
    for (Bags* bags : {&looking, &blind}) {
      bags->erase(erased);
      bags->backward(batch, Floats{1});
      bags->read_rows(0, 0, rows[bags == &blind]);
    }
    REQUIRE(looking.key_state(0) == blind.key_state(0));
    require_same_bits(rows[0], rows[1]);
  }
}

TEST_CASE("sequences that are written past the caches are their rows") {
  constexpr int dim = 16;
  constexpr int length = 40;
  constexpr std::size_t bags_count = tbe::CpuTuning::streaming_bytes / (4 * dim * length) + 1;
  Random random;
  const Floats table = random.values(std::size_t{100} * dim);
  std::vector<std::int32_t> ids;
  std::vector<std::int32_t> offsets{0};
  Floats expected;
  while (offsets.size() <= bags_count) {
    for (int place = 0; place < length; ++place) {
      const std::int32_t id = ids.emplace_back(random.below(101) - 1);
      for (int column = 0; column < dim; ++column) expected.push_back(id < 0 ? 0 : tbe::Span(table)[id * dim + column]);
    }
    offsets.push_back(static_cast<std::int32_t>(ids.size()));
  }
  const auto check = [&](auto bags) {
    bags.write_rows(0, 0, table);
    // Memory of this size comes in whole pages.
    const Mirror<float> output(Floats(expected.size(), 99));
    bags.forward({ids, offsets}, output.span());
    REQUIRE(output.floats() == expected);
  };
  check(tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sequence>(layout_of({dim}, 100), {},
                                                                                    make_device()));
  const tbe::Layout padded = mixed_layout(layout_of({dim}, 100), {{"sequence", length}});
  check(tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, Mixed>(padded, {}, make_device()));
}

}  // namespace
}  // namespace test
