// permute_pooled and its backward, against a reference that goes element by element.
#include <cmath>
#include <cstring>
#include <deque>
#include <limits>
#include <numeric>

#include "../support/trial.hpp"
#include "mirror.hpp"

namespace test {
namespace {

using Lists = tbe::PooledPermutation::Lists;
using tbe::ops::permute_pooled;
using tbe::ops::permute_pooled_backward;

constexpr float untouched = std::numeric_limits<float>::quiet_NaN();

struct Case {
  Lists widths;
  Lists groups;
  std::size_t rows;
  std::size_t lead = 0;  // Elements before each matrix.
  std::size_t gap = 0;   // Elements between its rows.
};

/// The buffers of one side, on the host, with NaN around the matrices.
struct Side {
  Side(const Case& test, const std::vector<std::int64_t>& matrix_widths) : of(test) {
    for (const std::int64_t width : matrix_widths) {
      widths.push_back(static_cast<std::size_t>(width));
      buffers.emplace_back(of.lead + of.rows * (widths.back() + of.gap) - of.gap, untouched);
    }
  }

  float& at(std::size_t matrix, std::size_t row, std::size_t column) {
    return buffers[matrix][of.lead + row * (widths[matrix] + of.gap) + column];
  }

  template <class Value>
  Side& fill(Value value) {
    for (std::size_t matrix = 0; matrix < widths.size(); ++matrix) {
      for (std::size_t i = 0; i < of.rows * widths[matrix]; ++i)
        at(matrix, i / widths[matrix], i % widths[matrix]) = value();
    }
    return *this;
  }

  const Case& of;
  std::vector<std::size_t> widths;
  std::vector<Floats> buffers;
};

template <class T>
float rounded(float value) {
  return static_cast<float>(static_cast<T>(value));
}

template <class T>
struct OnDevice {
  explicit OnDevice(const Side& side) {
    for (std::size_t i = 0; i < side.widths.size(); ++i) {
      T* data = memory.emplace_back(side.buffers[i]).span().data();
      views.emplace_back(data + side.of.lead, side.of.rows, side.widths[i], side.widths[i] + side.of.gap);
    }
  }

  void require_equal(const Side& expected) const {
    for (std::size_t i = 0; i < memory.size(); ++i) {
      Doubles values;
      for (const float value : expected.buffers[i]) values.push_back(rounded<T>(value));
      require_close(memory[i].floats(), values, 0);
    }
  }

  std::deque<Mirror<T>> memory;
  std::vector<tbe::MatrixView<T>> views;
};

/// Calls `visit(input element, output element)` for every copy, in the outputs' order.
void each_copy(Side& inputs, Side& outputs, void (*visit)(float&, float&)) {
  std::vector<std::array<std::size_t, 3>> blocks;
  for (std::size_t input = 0; input < inputs.widths.size(); ++input) {
    std::size_t column = 0;
    for (const int width : inputs.of.widths[input]) {
      blocks.push_back({input, column, static_cast<std::size_t>(width)});
      column += static_cast<std::size_t>(width);
    }
  }
  for (std::size_t output = 0; output < outputs.widths.size(); ++output) {
    for (std::size_t row = 0; row < inputs.of.rows; ++row) {
      std::size_t column = 0;
      for (const int block : inputs.of.groups[output]) {
        const auto [input, first, width] = blocks[static_cast<std::size_t>(block)];
        for (std::size_t i = 0; i < width; ++i)
          visit(inputs.at(input, row, first + i), outputs.at(output, row, column++));
      }
    }
  }
}

template <class T>
void check(const Case& test, const Spec& spec = {}) {
  const auto permutation = tbe::PooledPermutation::regroup(test.widths, test.groups);
  Random random;
  const auto draw = [&] { return rounded<T>(static_cast<float>(random.below(2000001) - 1000000) / 1000003); };
  Side inputs(test, permutation.input_widths());
  Side outputs(test, permutation.output_widths());
  const OnDevice<T> result(outputs);
  const OnDevice<T> input_gradients(inputs);

  const OnDevice<T> source(inputs.fill(draw));
  require_ok(permute_pooled(permutation, source.views, result.views, make_device(spec)));
  each_copy(inputs, outputs, [](float& input, float& output) { output = input; });
  result.require_equal(outputs);

  const OnDevice<T> output_gradients(outputs.fill(draw));
  require_ok(permute_pooled_backward(permutation, output_gradients.views, input_gradients.views, make_device(spec)));
  each_copy(inputs.fill([] { return 0.0F; }), outputs, [](float& input, float& output) { input += output; });
  input_gradients.require_equal(inputs);
}

void check_every_type(const Case& test) {
  check<float>(test);
  check<ForeignHalf>(test);
  check<tbe::BFloat16>(test);
}

/// Every number below `count` once, with no two neighbours in order.
std::vector<int> reversed(std::size_t count) {
  std::vector<int> order(count);
  std::iota(order.rbegin(), order.rend(), 0);
  return order;
}

TEST_CASE("permute_pooled reorders, repeats and drops blocks") {
  const Mirror<float> input(Floats{1, 2, 3, 4, 5, 6});
  const Mirror<float> same(6);
  require_ok(permute_pooled({{2, 1, 3}, {2, 0, 1}}, input.span(), same.span(), make_device()));
  REQUIRE(same.floats() == Floats{4, 5, 6, 1, 2, 3});

  const tbe::PooledPermutation repeating({1, 2, 3}, {2, 0, 2});
  tbe::Shape shape;
  require_ok(tbe::ops::output_shape(repeating, 1, shape));
  REQUIRE(shape == tbe::Shape{1, 7});
  Mirror<float> wider(7);
  require_ok(permute_pooled(repeating, input.span(), wider.span(), make_device()));
  REQUIRE(wider.floats() == Floats{4, 5, 6, 1, 4, 5, 6});
  wider.set(Floats{1, 2, 3, 4, 10, 20, 30});
  require_ok(permute_pooled_backward(repeating, wider.span(), same.span(), make_device()));
  REQUIRE(same.floats() == Floats{4, 0, 0, 11, 22, 33});

  check_every_type({{{1, 2, 3}}, {{2, 0, 2}}, 2});
  check<float>({{{1, 2, 3}}, {{2, 0, 2}}, 70000});
}

TEST_CASE("permute_pooled regroups blocks of any width, stride and alignment") {
  check_every_type({{{2, 1}, {3}}, {{0, 2}, {1, 0}}, 3});
  Random random(7);
  for (int trial = 0; trial < 24; ++trial) {
    CAPTURE(trial);
    Case test{Lists(1 + random.below(3U)), Lists(1 + random.below(3U)), 1 + random.below(6U)};
    const int step = trial % 3 == 0 ? 8 : 1;
    if (step == 1) test.lead = random.below(4U), test.gap = random.below(4U);
    int blocks = 0;
    for (std::vector<int>& list : test.widths) {
      for (int left = 1 + random.below(5); left > 0; --left, ++blocks)
        list.push_back(step * random.below(random.one_in(2) ? 9 : 100));
    }
    for (std::vector<int>& group : test.groups) {
      for (int left = random.below(8); left > 0; --left)
        group.push_back(!group.empty() && random.one_in(3) ? (group.back() + 1) % blocks : random.below(blocks));
    }
    check_every_type(test);
  }
}

TEST_CASE("permute_pooled takes many blocks, many copies and wide blocks") {
  check<float>({{std::vector<int>(500, 3)}, {reversed(500)}, 2});
  std::vector<int> copies(200, 1);
  copies.insert(copies.end(), 200, 2);
  check_every_type({{{4, 9, 5}}, {copies}, 2});
  check<float>({{{40001, 7}}, {{1, 0, 0}}, 2});
}

TEST_CASE("permute_pooled copies every bit pattern") {
  std::vector<tbe::Half> values(1 << 16);
  for (std::size_t i = 0; i < values.size(); ++i) values[i].bits = static_cast<std::uint16_t>(i);
  const Mirror<tbe::Half> input(values);
  const Mirror<tbe::Half> swapped(values.size());
  const Mirror<tbe::Half> restored(values.size());
  const tbe::PooledPermutation swap({5, 251}, {1, 0});
  require_ok(permute_pooled(swap, input.span(), swapped.span(), make_device()));
  require_ok(permute_pooled_backward(swap, swapped.span(), restored.span(), make_device()));
  REQUIRE(std::memcmp(to_host<tbe::Half>(restored.span()).data(), values.data(), 2 * values.size()) == 0);
}

TEST_CASE("permute_pooled refuses two views of one array exactly if they share an element") {
  const tbe::PooledPermutation swap({1, 2}, {1, 0});
  const Mirror<float> memory(Floats(64));
  Random random;
  for (int round = 0; round < 200; ++round) {
    const std::int64_t rows = 1 + random.below(4);
    std::vector<int> uses(64);
    const auto drawn = [&] {
      const std::int64_t first = random.below(16);
      const std::int64_t stride = 3 + 3 * random.below(3);
      for (std::int64_t place = 0; place < 3 * rows; ++place)
        ++tbe::Span<int>{uses}[first + place / 3 * stride + place % 3];
      return tbe::MatrixView<float>(memory.span().data() + first, rows, 3, stride);
    };
    const tbe::MatrixView<float> input = drawn();
    const tbe::MatrixView<float> output = drawn();
    REQUIRE(permute_pooled(swap, input, output, make_device()).ok() == (std::count(uses.begin(), uses.end(), 2) == 0));
  }
}

TEST_CASE("permute_pooled with no rows needs no memory, and a refused call writes nothing") {
  const tbe::PooledPermutation swap({1, 2}, {1, 0});
  require_ok(permute_pooled(swap, tbe::Span<float>(), tbe::Span<float>(), make_device()));
  const Mirror<float> input(Floats{1, 2, 3, 4, 5, 6});
  const Mirror<float> output(Floats{7, 8, 9});
  const auto invalid = tbe::Code::invalid_argument;
  require_error(permute_pooled(swap, input.span(), output.span(), make_device()), invalid, {"1 by 3", "2 by 3"});
  require_error(permute_pooled(swap, output.span(), output.span(), make_device()), invalid, {"in place"});
  require_error(permute_pooled(swap, tbe::MatrixView<float>(nullptr, 1, 3), output.span(), make_device()), invalid,
                {"input 0 is a null pointer"});
  REQUIRE(output.floats() == Floats{7, 8, 9});
}

#ifdef __CUDACC__
TEST_CASE("a captured permutation outlives its arguments on the host") {
  Mirror<float> input(3);
  const Mirror<float> output(3);
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  REQUIRE(cudaStreamCreate(&stream) == cudaSuccess);
  REQUIRE(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal) == cudaSuccess);
  require_ok(permute_pooled({{1, 2}, {1, 0}}, input.span(), output.span(), tbe::Cuda(stream)));
  REQUIRE(cudaStreamEndCapture(stream, &graph) == cudaSuccess);
  REQUIRE(cudaGraphInstantiateWithFlags(&executable, graph, 0) == cudaSuccess);
  for (const float first : {1.0F, 5.0F}) {
    input.set(Floats{first, 2, 3});
    REQUIRE(cudaGraphLaunch(executable, stream) == cudaSuccess);
    REQUIRE(cudaStreamSynchronize(stream) == cudaSuccess);
    REQUIRE(output.floats() == Floats{2, 3, first});
  }
  cudaGraphExecDestroy(executable);
  cudaGraphDestroy(graph);
  cudaStreamDestroy(stream);
}
#else
TEST_CASE("permute_pooled on threads, and with outputs large enough to bypass the caches") {
  Spec spec;
  spec.threads = 3;
  spec.own_threads = true;
  check<float>({{std::vector<int>(7, 30001)}, {{6, 1, 1, 0, 4}}, 1}, spec);
  for (const std::size_t lead : {0U, 4U, 1U}) check<float>({{{64, 4, 20, 940}}, {reversed(4)}, 2101, lead}, spec);
}
#endif

}  // namespace
}  // namespace test
