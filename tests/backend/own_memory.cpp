// ops/ on memory that the caller laid out: odd alignments and strides, and exactly the bytes that it asked for.
#include <cmath>
#include <deque>
#include <limits>

#include "../support/trial.hpp"
#include "mirror.hpp"
#include "poolings.hpp"

namespace test {
namespace {

constexpr float untouched = std::numeric_limits<float>::quiet_NaN();

struct Spacing {
  std::size_t lead = 0;  // Elements before the first row.
  std::size_t gap = 0;   // Elements between rows.
};

/// A matrix inside a larger buffer of NaN, which ends with its last element.
class Strided {
 public:
  Strided(const Floats& values, std::size_t cols, Spacing spacing)
      : size_(values.size()), cols_(cols), spacing_(spacing), memory_(place(size_ - 1) + 1) {
    Floats spread(memory_.span().size(), untouched);
    for (std::size_t i = 0; i < size_; ++i) spread[place(i)] = values[i];
    memory_.set(spread);
  }

  tbe::MatrixView<float> view() const {
    return {memory_.span().data() + spacing_.lead, size_ / cols_, cols_, cols_ + spacing_.gap};
  }

  /// Also requires that the memory around the values is as it was.
  Floats values() const {
    Floats spread = memory_.floats();
    Floats dense(size_);
    for (std::size_t i = 0; i < size_; ++i) dense[i] = std::exchange(spread[place(i)], untouched);
    REQUIRE(std::all_of(spread.begin(), spread.end(), [](float value) { return std::isnan(value); }));
    return dense;
  }

 private:
  std::size_t place(std::size_t i) const { return spacing_.lead + i / cols_ * (cols_ + spacing_.gap) + i % cols_; }

  std::size_t size_;
  std::size_t cols_;
  Spacing spacing_;
  Mirror<float> memory_;
};

/// Starts one byte into its allocation.
class OddBytes {
 public:
  explicit OddBytes(std::size_t size) : memory_(std::vector<std::byte>(size + 1, std::byte{0xff})) {}
  tbe::Span<std::byte> span() const { return {memory_.span().data() + 1, memory_.span().size() - 1}; }

 private:
  Mirror<std::byte> memory_;
};

/// What a framework would hold, with the reference beside it.
struct Framework {
  Framework(const tbe::Layout& table_layout, Spacing table_spacing, const std::vector<Pooled>& poolings = {})
      : layout(mixed_layout(table_layout, poolings)), spacing(table_spacing), reference(layout, mixing(poolings)) {
    for (std::size_t table = 0; table < layout.tables().size(); ++table) {
      const Floats values = random.rough_values(reference.tables[table].weights.size());
      reference.tables[table].weights.assign(values.begin(), values.end());
      weights.push_back(std::make_unique<Strided>(values, layout.tables()[table].dim, spacing));
      state.emplace_back(Floats(reference.tables[table].state[0].size()));
      memory.push_back({weights.back()->view(), {state.back().span()}});
    }
    require_ok(tbe::ops::bind(tables, memory, device));
  }

  /// Returns the output and the tables after the step.
  template <class Pooling = tbe::Sum>
  Floats check_step(const BatchShape& shape) {
    const Input input = random.batch(layout, shape);
    MirroredBatch<std::int32_t> mirrored(input);
    tbe::Batch<std::int32_t>& batch = mirrored.batch;
    const OddBytes map_storage(tbe::ops::map_bytes(layout, shape.ranks));
    tbe::BagMap map(map_storage.span());
    if (shape.ranks != 0) {
      require_ok(tbe::ops::map_bags(layout, batch.batch_sizes, map, device));
      batch.map = &map;
    }
    tbe::Shape output_shape;
    tbe::Capacity capacity;
    require_ok(tbe::ops::output_shape<Pooling>(layout, batch, output_shape));
    require_ok(tbe::ops::capacity_of<Pooling>(layout, batch, capacity));
    const auto cols = static_cast<std::size_t>(output_shape.cols);
    const Strided output(Floats(output_shape.size(), untouched), cols, spacing);
    const Floats gradient = random.rough_values(output_shape.size());
    const Strided gradient_memory(gradient, cols, spacing);
    const OddBytes storage(tbe::ops::plan_bytes(layout, capacity, device));
    const OddBytes scratch(tbe::ops::scratch_bytes(layout, capacity, device));
    tbe::Plan plan(storage.span());

    require_ok(tbe::ops::forward<Pooling>(tables, batch, output.view(), device));
    require_ok(tbe::ops::plan<Pooling>(tables, batch, plan, scratch.span(), device));
    require_ok(tbe::ops::backward(tables, plan, gradient_memory.view(), optimizer, scratch.span(), device));
    require_ok(tbe::ops::synchronize(tables, device));

    Floats results = output.values();
    require_close(results, reference.forward(input));
    reference.backward(input, gradient);
    for (std::size_t table = 0; table < weights.size(); ++table) {
      const Floats values = weights[table]->values();
      require_close(values, reference.tables[table].weights);
      results.insert(results.end(), values.begin(), values.end());
    }
    return results;
  }

  tbe::Layout layout;
  Spacing spacing;
  Reference reference;
  Random random;
  Device device = make_device(Spec{}.with(&Spec::threads, 2));
  tbe::RowwiseAdagrad optimizer;
  std::vector<std::unique_ptr<Strided>> weights;
  std::deque<Mirror<float>> state;
  std::vector<tbe::TableMemory<float>> memory;
  OddBytes metadata{tbe::ops::metadata_bytes(layout)};
  Mirror<tbe::StepRecord> step{std::vector{[] {
    tbe::StepRecord record;
    record.lr = Settings{}.lr;
    return record;
  }()}};
  tbe::TableSet<float> tables{layout, metadata.span(), step.span().data()};
};

TEST_CASE("any alignment and row stride give the same bits, and touch nothing around the rows") {
  const tbe::Layout layout = layout_of({16, 128, 64, 1, 2, 3, 5, 8, 100, 260, 1100}, 9);
  const int ranks = GENERATE(0, 2);
  const Floats packed = Framework(layout, {}).check_step({6, 11, true, ranks});
  for (const Spacing spacing : {Spacing{1, 0}, Spacing{0, 3}, Spacing{2, 2}, Spacing{4, 16}}) {
    require_same_bits(Framework(layout, spacing).check_step({6, 11, true, ranks}), packed);
  }
}

TEST_CASE("a pooling for each feature, at any alignment and row stride") {
  const tbe::Layout layout = layout_of({16, 5, 128, 260}, 9, {0, 0, 1, 1, 2, 2, 3, 3});
  const std::vector<Pooled> poolings{{"max"},  {"sequence", 11}, {"sequence", 12}, {"max"},
                                     {"mean"}, {"max"},          {"max"},          {"sum"}};
  const int ranks = GENERATE(0, 2);
  const Floats packed = Framework(layout, {}, poolings).check_step<Mixed>({6, 11, true, ranks});
  for (const Spacing spacing : {Spacing{1, 0}, Spacing{0, 3}, Spacing{4, 16}})
    require_same_bits(Framework(layout, spacing, poolings).check_step<Mixed>({6, 11, true, ranks}), packed);
}

TEST_CASE("a thousand tables, one of which moves") {
  std::vector<int> dims(1000);
  for (std::size_t table = 0; table < dims.size(); ++table) dims[table] = 1 + static_cast<int>(table % 19);
  Framework framework(layout_of(dims, 4), {});
  framework.check_step({2, 3});

  framework.weights[777] = std::make_unique<Strided>(framework.weights[777]->values(), dims[777], Spacing{3, 5});
  framework.memory[777].weights = framework.weights[777]->view();
  require_ok(tbe::ops::rebind(framework.tables, 777, framework.memory[777], framework.device));
  framework.check_step({2, 3, false, 2});
}

TEST_CASE("int32 ids work when the tables have more than 2^32 rows between them") {
  // Only the first rows are named, so only they need to exist.
  const std::int64_t rows = (std::int64_t{1} << 31) - GENERATE(0, 1);  // CUDA counts one more for no row.
  const tbe::Layout layout = layout_of({1, 1, 1, 1}, rows);
  const Mirror<float> weights(Floats{1, 2, 3, 4, 5, 6, 7, 8});
  const Mirror<float> state(Floats(8));
  std::vector<tbe::TableMemory<float>> memory;
  for (std::size_t table = 0; table < 4; ++table) {
    memory.push_back({{weights.span().data() + 2 * table, rows, 1}, {{{state.span().data() + 2 * table, rows}}}});
  }
  Framework f(layout_of({1}, 1), {});
  const OddBytes metadata(tbe::ops::metadata_bytes(layout));
  tbe::TableSet<float> tables(layout, metadata.span(), f.step.span().data());
  require_ok(tbe::ops::bind(tables, memory, f.device));

  // The third table starts at row 2^32 of all, and its rows must not be taken for those of the first.
  Input ids({1, -1, 0, 1, 1, 0}, {0, 1, 3, 5, 6});
  ids.indices.resize(GENERATE(6U, 5000U));  // CUDA sorts a large batch's tables together.
  const MirroredBatch<std::int32_t> input(ids);
  const Mirror<float> values(Floats(4));
  const OddBytes storage(1 << 18);
  const OddBytes scratch(1 << 20);
  tbe::Plan plan(storage.span());
  require_ok(tbe::ops::forward<tbe::Sum>(tables, input.batch, values.span(), f.device));
  require_ok(tbe::ops::plan<tbe::Sum>(tables, input.batch, plan, scratch.span(), f.device));
  require_ok(tbe::ops::backward(tables, plan, values.span(), f.optimizer, scratch.span(), f.device));
  require_ok(tbe::ops::synchronize(tables, f.device));
  require_close(values.floats(), {2, 3, 12, 7}, 0);
  require_close(state.floats(), {0, 4, 9, 0, 0, 576, 49, 0}, 0);
  require_close(weights.floats(), {1, 1.9, 2.9, 4, 5, 5.9, 6.9, 8});
}

TEST_CASE("ops report a row that would not stay finite, and leave it") {
  Framework f(layout_of({2}, 3), {});
  const MirroredBatch<std::int32_t> input(Input({2}, {0, 1}));
  const Mirror<float> gradient(Floats{1, untouched});
  const OddBytes storage(1 << 16);
  const OddBytes scratch(1 << 20);
  tbe::Plan plan(storage.span());
  const Floats before = f.weights[0]->values();
  require_ok(tbe::ops::plan<tbe::Sum>(f.tables, input.batch, plan, scratch.span(), f.device));
  const tbe::Status status = tbe::ops::backward(f.tables, plan, gradient.span(), f.optimizer, scratch.span(), f.device);
  require_error(status.ok() ? tbe::ops::synchronize(f.tables, f.device) : status, tbe::Code::not_finite,
                {"table 0, row 2"});
  require_same_bits(f.weights[0]->values(), before);
}

TEST_CASE("ops refuse memory that does not fit") {
  Framework f(layout_of({4, 2}, 3), {});
  const tbe::Code invalid = tbe::Code::invalid_argument;
  MirroredBatch<std::int32_t> mirrored(Input({0, 1, 2, 0}, {0, 1, 2, 3, 4}));
  tbe::Batch<std::int32_t>& batch = mirrored.batch;
  const Mirror<float> values(Floats(12));
  float* data = values.span().data();
  const OddBytes small(16);
  const OddBytes storage(1 << 16);
  const OddBytes scratch(1 << 22);
  tbe::Plan plan(storage.span());
  const auto forward = [&](auto output) { return tbe::ops::forward<tbe::Sum>(f.tables, batch, output, f.device); };
  const auto backward = [&](const OddBytes& bytes) {
    return tbe::ops::backward(f.tables, plan, values.span(), f.optimizer, bytes.span(), f.device);
  };
  require_ok(tbe::ops::plan<tbe::Sum>(f.tables, batch, plan, scratch.span(), f.device));

  SECTION("tables") {
    tbe::TableSet<float> cramped(f.layout, small.span());
    require_error(tbe::ops::bind(cramped, f.memory, f.device), invalid, {"metadata", "16 bytes"});
    require_error(tbe::ops::forward<tbe::Sum>(cramped, batch, values.span(), f.device), invalid, {"not bound"});
    require_error(tbe::ops::bind(f.tables, {f.memory.data(), 1}, f.device), invalid, {"2 tables", "for 1"});
    require_error(tbe::ops::rebind(f.tables, 0, f.memory[1], f.device), invalid, {"3 by 4", "3 by 2"});
    require_error(tbe::ops::rebind(f.tables, 0, {{data, 3, 4, 3}}, f.device), invalid, {"stride 3"});
    require_error(tbe::ops::rebind(f.tables, 0, {{nullptr, 3, 4}}, f.device), invalid, {"null"});
    require_ok(tbe::ops::rebind(f.tables, 0, {f.memory[0].weights}, f.device));
    require_error(backward(scratch), invalid, {"'accumulator'"});
  }
  SECTION("outputs") {
    require_error(forward(tbe::MatrixView(data, 6, 2)), invalid, {"6 by 2", "2 by 6"});
    require_error(forward(tbe::MatrixView(data, 2, 6, 5)), invalid, {"stride 5"});
    require_error(forward(tbe::Span<float>(nullptr, 12)), invalid, {"null"});
  }
  SECTION("workspace") {
    require_error(backward(small), invalid, {"scratch", "16 bytes"});
    require_error(tbe::ops::plan<tbe::Sum>(f.tables, batch, plan, small.span(), f.device), invalid, {"scratch"});
    require_error(backward(scratch), invalid, {"plan was not filled"});
    tbe::Plan cramped(small.span());
    require_error(tbe::ops::plan<tbe::Sum>(f.tables, batch, cramped, scratch.span(), f.device), invalid,
                  {"plan's storage"});
  }
  SECTION("batches") {
    const std::vector<std::int32_t> sizes{2, 2};
    batch.batch_sizes = tbe::BatchSizes{sizes, 1};
    require_error(forward(values.span()), invalid, {"map_bags"});
    tbe::BagMap map(scratch.span());
    require_ok(tbe::ops::map_bags(layout_of({2, 4}, 3), batch.batch_sizes, map, f.device));
    batch.map = &map;
    require_error(forward(values.span()), invalid, {"this layout"});
    batch.indices = {batch.indices.data(), std::int64_t{1} << 31};
    require_error(forward(values.span()), tbe::Code::limit_exceeded, {"2147483648 indices"});
  }
  require_ok(tbe::ops::synchronize(f.tables, f.device));
}

TEST_CASE("sizes past 2^31 are computed in 64 bits, and the workspace keeps its budget") {
  const tbe::Layout layout = layout_of({128}, 1000000);
  const Device device = make_device(Spec{}.with(&Spec::threads, 4));
  const tbe::Batch<std::int32_t> batch{{nullptr, 1 << 25}, {static_cast<const std::int32_t*>(nullptr), (1 << 25) + 1}};
  tbe::Shape shape;
  tbe::Capacity capacity;
  require_ok(tbe::ops::output_shape<tbe::Sum>(layout, batch, shape));
  require_ok(tbe::ops::capacity_of<tbe::Sum>(layout, batch, capacity));
  REQUIRE(shape.size() == std::size_t{1} << 32);
  const std::size_t bytes =
      tbe::ops::plan_bytes(layout, capacity, device) + tbe::ops::scratch_bytes(layout, capacity, device);
  REQUIRE(bytes > std::size_t{8} << 25);
  REQUIRE(bytes <= (std::size_t{32 + 16} << 25) + 4 * shape.size() + 4 * 65536);
}

}  // namespace
}  // namespace test
