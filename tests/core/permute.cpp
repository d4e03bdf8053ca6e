// The checks of permute_pooled, which every device shares, on the one that needs no data.
#include <tbe/meta/device.hpp>
#include <tbe/ops/permute.hpp>

#include "../support/trial.hpp"

namespace test {
namespace {

using tbe::PooledPermutation;
using View = tbe::MatrixView<float>;
using Views = std::vector<View>;

constexpr tbe::Code bad_argument = tbe::Code::invalid_argument;

tbe::Status forward(const PooledPermutation& permutation, const Views& inputs, const Views& outputs) {
  return tbe::ops::permute_pooled(permutation, inputs, outputs, tbe::Meta());
}

tbe::Status backward(const PooledPermutation& permutation, const Views& outputs, const Views& inputs) {
  return tbe::ops::permute_pooled_backward(permutation, outputs, inputs, tbe::Meta());
}

TEST_CASE("a permutation's shapes need no data") {
  const auto regroup = PooledPermutation::regroup({{2, 1}, {3}}, {{0, 2}, {1, 0}, {}});
  REQUIRE(regroup.input_widths() == std::vector<std::int64_t>{3, 3});
  REQUIRE(regroup.output_widths() == std::vector<std::int64_t>{5, 3, 0});
  constexpr std::int64_t rows = 2'000'000'000;
  tbe::Shape shape;
  require_ok(tbe::ops::output_shape(regroup, rows, shape));
  REQUIRE(shape.size() == 10'000'000'000U);
  require_ok(tbe::ops::output_shape(regroup, rows, shape, 1));
  REQUIRE(shape == tbe::Shape{rows, 3});
  const Views inputs{{nullptr, rows, 3}, {nullptr, rows, 3, 8}};
  const Views outputs{{nullptr, rows, 5}, {nullptr, rows, 3}, {nullptr, rows, 0}};
  require_ok(forward(regroup, inputs, outputs));
  require_ok(backward(regroup, outputs, inputs));

  require_error(tbe::ops::output_shape(regroup, 1, shape, 3), bad_argument, {"no output 3"});
  require_error(tbe::ops::output_shape(regroup, -1, shape), bad_argument, {"rows", "-1"});
}

TEST_CASE("a permutation that makes no sense says why, and so does whatever is given it") {
  const PooledPermutation outside({1, 2}, {0, 2});
  tbe::Shape shape;
  for (const tbe::Status& status : {outside.status(), forward(outside, {}, {}), backward(outside, {}, {}),
                                    tbe::ops::output_shape(outside, 1, shape)}) {
    require_error(status, bad_argument, {"output 0 names block 2", "2 blocks"});
  }
  require_error(PooledPermutation({1, 2}, {-1}).status(), bad_argument, {"block -1"});
  require_error(PooledPermutation({1, -2}, {0}).status(), bad_argument, {"block 1 has width -2"});
  require_error(PooledPermutation::regroup({}, {{0}}).status(), bad_argument, {"one input"});
  require_error(PooledPermutation::regroup({{1}}, {}).status(), bad_argument, {"one output"});
  require_error(PooledPermutation({1 << 30, 1 << 30}, {0}).status(), tbe::Code::limit_exceeded, {"2147483648 columns"});
  require_error(PooledPermutation({1 << 30}, {0, 0}).status(), tbe::Code::limit_exceeded, {"2147483648 columns"});
}

TEST_CASE("matrices that do not fit a permutation are refused by name") {
  const PooledPermutation drop({1, 2}, {1});
  const View input(nullptr, 4, 3);
  const View output(nullptr, 4, 2);
  require_error(forward(drop, {input, input}, {output}), bad_argument, {"2 inputs were given", "has 1"});
  require_error(forward(drop, {input}, {}), bad_argument, {"0 outputs were given"});
  require_error(forward(drop, {output}, {output}), bad_argument, {"input 0 is 4 by 2", "4 by 3"});
  require_error(forward(drop, {input}, {{nullptr, 5, 2}}), bad_argument, {"output 0 is 5 by 2", "4 by 2"});
  require_error(forward(drop, {{nullptr, 4, 3, 2}}, {output}), bad_argument, {"row stride 2"});
  require_error(forward(drop, {{nullptr, 4, 3, 1L << 31}}, {output}), tbe::Code::limit_exceeded, {"stride 2147483648"});
  require_error(backward(drop, {input}, {input}), bad_argument, {"output gradient 0 is 4 by 3"});

  const PooledPermutation repeats({1}, std::vector<int>(201, 0));
  require_ok(forward(repeats, {{nullptr, 1, 1}}, {{nullptr, 1, 201}}));
  require_error(backward(repeats, {{nullptr, 1, 201}}, {{nullptr, 1, 1}}), tbe::Code::limit_exceeded, {"201 copies"});
}

}  // namespace
}  // namespace test
