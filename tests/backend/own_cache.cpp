// Cached tables on the caller's memory, through ops/.
#include <deque>

#include "row_lists.hpp"

namespace test {
namespace own_cache {

constexpr std::int64_t rows = 40;
constexpr int dim = 6;

tbe::Layout layout_with(std::int64_t cache_rows) {
  tbe::Table table("items", rows, dim);
  table.placement = tbe::Placement::cached;
  table.cache_rows = cache_rows;
  return tbe::Layout({table});
}

/// Floats in host memory that the device can address.
class HostFloats {
 public:
  explicit HostFloats(std::size_t size)
      : floats(static_cast<float*>(Device::allocator().allocate(nullptr, size * 4, tbe::Placement::cached)), size) {
    std::fill(floats.begin(), floats.end(), 0.0F);
  }
  HostFloats(const HostFloats&) = delete;
  HostFloats& operator=(const HostFloats&) = delete;
  ~HostFloats() { Device::allocator().deallocate(nullptr, floats.data(), floats.size() * 4); }

  tbe::Span<float> floats;
};

/// Rows that have a gap between them, and start one float into their memory.
tbe::TableMemory<float> in_gaps(tbe::Span<float> weights, tbe::Span<float> state) {
  return {{weights.data() + 1, rows, dim, dim + 1}, {state}};
}

struct Table {
  explicit Table(std::int64_t cache_rows) : layout(layout_with(cache_rows)) {
    tbe::StepRecord first;
    first.lr = 0.1F;
    step.set(std::vector{first});
    memory.cache = cache.span();
    require_ok(tbe::ops::bind(tables, {&memory, 1}, device));
    require_ok(tbe::ops::initialize(tables, 0, tbe::Uniform{-1, 1}, 0, device));
  }

  Floats on_host() const {
    require_ok(tbe::ops::synchronize(tables, device));
    Floats all;
    for (std::int64_t row = 0; row < rows; ++row)
      all.insert(all.end(), memory.weights.row(row), memory.weights.row(row) + dim);
    all.insert(all.end(), state.floats.begin(), state.floats.end());
    return all;
  }

  tbe::CacheCounts counts() const {
    const Mirror<tbe::CacheCounts> read(1);
    require_ok(tbe::ops::read_cache_counts(tables, 0, read.span().data(), device));
    return to_host<tbe::CacheCounts>(read.span())[0];
  }

  Device device = make_device();
  tbe::Layout layout;
  HostFloats weights{1 + rows * (dim + 1)};
  HostFloats state{rows};
  tbe::TableMemory<float> memory = in_gaps(weights.floats, state.floats);
  Mirror<std::byte> cache{Bytes(tbe::ops::cache_bytes(layout, 0, memory))};
  Mirror<std::byte> metadata{tbe::ops::metadata_bytes(layout)};
  Mirror<tbe::StepRecord> step{1};
  tbe::TableSet<float> tables{layout, metadata.span(), step.span().data()};
  Mirror<std::byte> scratch{tbe::ops::cache_scratch_bytes(layout, 64)};
};

struct SlottedBatch {
  explicit SlottedBatch(const Input& given) : input(given), mirrored(given) { batch.slots = &slots; }

  Input input;
  MirroredBatch<std::int32_t> mirrored;
  tbe::Batch<std::int32_t>& batch = mirrored.batch;
  Mirror<std::byte> storage{tbe::ops::slots_bytes(std::int64_t(input.indices.size()))};
  tbe::CacheSlots slots{storage.span()};
};

Floats looked_up(const Table& table, const SlottedBatch& slotted) {
  const Mirror<float> output((slotted.input.offsets.size() - 1) * dim);
  require_ok(tbe::ops::forward<tbe::Sum>(table.tables, slotted.batch, output.span(), table.device));
  return output.floats();
}

void train(const Table& table, const SlottedBatch& slotted, const Floats& gradient, const tbe::RowwiseAdagrad& rule) {
  tbe::Capacity capacity;
  require_ok(tbe::ops::capacity_of<tbe::Sum>(table.layout, slotted.batch, capacity));
  const Mirror<std::byte> storage(tbe::ops::plan_bytes(table.layout, capacity, table.device));
  const Mirror<std::byte> scratch(tbe::ops::scratch_bytes(table.layout, capacity, table.device));
  const Mirror<float> values(gradient);
  tbe::Plan plan(storage.span());
  require_ok(tbe::ops::plan<tbe::Sum>(table.tables, slotted.batch, plan, scratch.span(), table.device));
  require_ok(tbe::ops::backward(table.tables, plan, values.span(), rule, scratch.span(), table.device));
  require_ok(tbe::ops::synchronize(table.tables, table.device));
}

TEST_CASE("ops train a cached table two batches ahead, with the bits of an owner without a cache") {
  const std::int64_t cache_rows = GENERATE(3, 20);
  const Table table(cache_rows);
  tbe::RowwiseAdagrad rule;
  rule.lr = 0.1F;
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, Device> plain(layout_of({dim}, rows), rule,
                                                                                       make_device());
  plain.initialize(tbe::Uniform{-1, 1});
  Random random(3);
  std::deque<SlottedBatch> ahead;
  for (int step = 0; step < 10; ++step) {
    std::vector<tbe::CacheSlots> pinned;
    pinned.reserve(ahead.size());
    for (const SlottedBatch& earlier : ahead) pinned.push_back(earlier.slots);
    SlottedBatch& last = ahead.emplace_back(random.batch(table.layout, {3, 5}));
    require_ok(tbe::ops::fill_cache<tbe::Sum>(table.tables, last.batch, last.slots, {table.scratch.span(), pinned},
                                              table.device));
    if (ahead.size() < 3) continue;
    const Mirror<float> expected(3 * dim);
    const Floats gradient = random.rough_values(expected.span().size());
    plain.forward(ahead.front().batch, expected.span());
    plain.backward(ahead.front().batch, Mirror<float>(gradient).span());
    require_same_bits(looked_up(table, ahead.front()), expected.floats());
    train(table, ahead.front(), gradient, rule);
    ahead.pop_front();
  }
  Floats expected(rows * dim);
  plain.read_rows(0, 0, expected);
  for (const float sum : to_host<float>(plain.memory(0).state[0])) expected.push_back(sum);
  REQUIRE((table.on_host() == expected) == Device::on_host);
  require_ok(tbe::ops::flush_cache(table.tables, table.device));
  require_same_bits(table.on_host(), expected);
  if (Device::on_host) return;
  REQUIRE(table.counts().write_backs > 0);
  REQUIRE((cache_rows > 3 || table.counts().refused > 0));
}

TEST_CASE("ops warm a cache, and reload it after a write on the host") {
  const Table table(2);
  require_ok(tbe::ops::warm_cache(table.tables, RowList<>({0, 0, 0, 0}, {7, 7, 9, 11}).ids(), {table.scratch.span()},
                                  table.device));
  SlottedBatch slotted(Input({7, 9, 11}, {0, 1, 2, 3}));
  require_ok(tbe::ops::find_slots<tbe::Sum>(table.tables, slotted.batch, slotted.slots, table.device));
  Floats expected = looked_up(table, slotted);
  for (const int row : {7, 9, 11}) table.memory.weights.row(row)[0] = 5;
  expected[std::size_t{2} * dim] = 5;
  if (!Device::on_host) {
    require_same_bits(looked_up(table, slotted), expected);
    REQUIRE(table.counts().loads == 2);
    REQUIRE(table.counts().refused == 1);
  }
  require_ok(tbe::ops::reload_cache(table.tables, table.device));
  expected[0] = expected[dim] = 5;
  require_same_bits(looked_up(table, slotted), expected);
}

TEST_CASE("ops refuse a cache, slots or pins that do not fit") {
  using tbe::Code;
  namespace ops = tbe::ops;
  const tbe::Meta meta = tbe::Meta::like_cuda();
  const tbe::Layout layout = layout_with(8);
  tbe::TableSet<float> tables(layout, {nullptr, ops::metadata_bytes(layout)});
  tbe::TableMemory<float> memory{{nullptr, rows, dim}};
  require_ok(ops::bind(tables, {&memory, 1}, tbe::Meta::like_cpu()));
  require_error(ops::bind(tables, {&memory, 1}, meta), Code::invalid_argument, {"cache of table 0", "needs"});
  memory.cache = {nullptr, ops::cache_bytes(layout, 0, memory)};
  require_ok(ops::bind(tables, {&memory, 1}, meta));

  tbe::Batch<std::int32_t> batch({nullptr, 100}, tbe::Offsets(static_cast<const std::int32_t*>(nullptr), 3));
  const tbe::Span<float> output(nullptr, 2 * dim);
  const tbe::Span<std::byte> scratch(nullptr, ops::cache_scratch_bytes(layout, 100));
  tbe::CacheSlots slots({nullptr, ops::slots_bytes(100)});
  tbe::CacheSlots other = slots;
  tbe::CacheSlots small({nullptr, 100});
  require_error(ops::forward<tbe::Sum>(tables, batch, output, meta), Code::invalid_argument, {"Batch::slots"});
  require_error(ops::find_slots<tbe::Sum>(tables, batch, small, meta), Code::invalid_argument, {"slots' storage"});
  require_error(ops::fill_cache<tbe::Sum>(tables, batch, slots, {}, meta), Code::invalid_argument, {"scratch"});
  require_ok(ops::find_slots<tbe::Sum>(tables, batch, slots, meta));
  require_error(ops::fill_cache<tbe::Sum>(tables, batch, other, {scratch, {&slots, 1}}, meta), Code::invalid_argument,
                {"pinned slots 0"});
  batch.slots = &slots;
  require_ok(ops::forward<tbe::Sum>(tables, batch, output, meta));
  batch.indices = {nullptr, 99};
  require_error(ops::forward<tbe::Sum>(tables, batch, output, meta), Code::invalid_argument, {"Batch::slots"});
}

}  // namespace own_cache
}  // namespace test
