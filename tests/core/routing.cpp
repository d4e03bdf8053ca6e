// The argument checks and sizes of the routing operations, on the device with no data.
#include <tbe/meta/device.hpp>
#include <tbe/ops/routing.hpp>

#include "../support/trial.hpp"

namespace test {
namespace {

using Int32s = std::vector<std::int32_t>;
const tbe::Meta meta;

template <class T = std::int32_t>
tbe::Span<T> no_data(std::int64_t size) {
  return {static_cast<T*>(nullptr), size};
}

tbe::Jagged<std::int32_t> jagged(std::int64_t indices, std::int64_t bags, std::int64_t weights = 0) {
  return {no_data(indices), no_data(bags), no_data<float>(weights)};
}

tbe::RoutingWorkspace workspace_for(const tbe::RoutingLimits& largest) {
  std::size_t bytes = 0;
  require_ok(tbe::ops::routing_bytes(largest, bytes));
  return {no_data<std::byte>(static_cast<std::int64_t>(bytes))};
}

void refused(const tbe::Status& status, const std::string& message) {
  require_error(status, tbe::Code::invalid_argument, {message});
}

/// Has data, but must be refused before it is asked to do anything.
struct NeverReached : tbe::Meta {
  static constexpr bool has_data = true;
};

TEST_CASE("lengths and offsets must match in number", "[routing]") {
  const tbe::RoutingWorkspace workspace = workspace_for({0, 3});
  require_ok(tbe::ops::lengths_to_offsets(no_data(3), no_data<std::int64_t>(4), workspace, meta));
  require_ok(tbe::ops::offsets_to_lengths(no_data(4), no_data(3), {}, meta));
  require_ok(tbe::ops::synchronize(workspace, meta));
  refused(tbe::ops::lengths_to_offsets(no_data(3), no_data(3), workspace, meta), "3 offsets, but 3 lengths go with 4");
  refused(tbe::ops::offsets_to_lengths(no_data(0), no_data(0), {}, meta), "0 offsets, but 0 lengths go with 1");
  refused(tbe::ops::lengths_to_offsets(no_data(3), no_data(4), {}, meta), "the scratch has 0 bytes, but needs");
  refused(tbe::ops::lengths_to_offsets(no_data(3), no_data(4), workspace, NeverReached{}),
          "lengths are a null pointer");
}

TEST_CASE("a feature order is checked against its batch", "[routing]") {
  const Int32s sources{1, 0, 1};
  const Int32s sizes{1, 3};
  const auto permute = [&](const tbe::FeatureOrder& order, const tbe::Jagged<std::int32_t>& output) {
    return tbe::ops::permute_features(order, jagged(9, 4, 9), output, workspace_for({3, 4}), meta);
  };
  require_ok(permute({sources, 2}, jagged(20, 6, 20)));
  require_ok(permute({sources, 2, sizes}, jagged(20, 7, 20)));
  refused(permute({sources, 2, sizes}, jagged(20, 6, 20)), "the output has 6 lengths, but needs 7");
  refused(permute({sources, 2}, jagged(20, 6)), "the output has 0 per-sample weights, but needs 20");
  refused(permute({sources, 1}, jagged(20, 12, 20)), "output feature 0 takes feature 1, but the input has 1");
  refused(permute({sources, 3}, jagged(20, 6, 20)), "4 lengths, which 3 features cannot share equally");
  refused(permute({sources, 4, sizes}, jagged(20, 7, 20)), "there are 2 batch sizes, but 4 features");
  refused(permute({sources, 3, sources}, jagged(20, 7, 20)), "add up to 2 bags, but there are 4 lengths");
  const Int32s negative{5, -1};
  refused(permute({sources, 2, negative}, jagged(20, 7, 20)), "the batch size of feature 1 is -1");
}

TEST_CASE("row blocks are checked against their tables", "[routing]") {
  const tbe::Layout layout = layout_of({4}, 10);
  const auto bucketize = [&](const tbe::RowBlocks& blocks, const tbe::Buckets<std::int32_t>& output) {
    return tbe::ops::bucketize(layout, blocks, jagged(5, 2), output, workspace_for({1, 2, 5, 3}), meta);
  };
  require_ok(bucketize({3}, {jagged(5, 6), no_data(5)}));
  refused(bucketize({0}, {jagged(5, 0)}), "there are 0 ranks");
  refused(bucketize({3}, {jagged(5, 2)}), "the output has 2 lengths, but needs 6");
  refused(bucketize({3}, {jagged(4, 6)}), "the output has 4 indices, but the input has 5");
  refused(bucketize({3}, {jagged(5, 6), no_data(4)}), "there are 4 positions, but 5 indices");
  refused(bucketize({64}, {jagged(5, 128)}), "the scratch has");
  for (const Ints& bad : {Ints{0, 7, 2, 10}, Ints{1, 2, 7, 10}, Ints{0, 2, 7, 11}})
    refused(bucketize({3, {}, bad}, {jagged(5, 6)}), "the boundaries of table 0 must rise from 0 to its 10 rows");
  const Ints few{0, 10};
  refused(bucketize({3, {}, few}, {jagged(5, 6)}), "2 boundaries, but 1 tables on 3 ranks need 4");

  Ints first_rows;
  for (int rank = 0; rank <= 6; ++rank) first_rows.push_back(tbe::RowBlocks{6}.first_row(layout, 0, rank));
  REQUIRE(first_rows == Ints{0, 2, 4, 6, 8, 10, 10});
}

TEST_CASE("an expansion is sized in 64 bits, and checks both its sides", "[routing]") {
  constexpr std::int64_t samples = 1 << 25;
  const tbe::Layout layout = layout_of({128, 3}, 0);
  const Int32s sizes{2, 5};
  const tbe::DistinctBags<std::int32_t> bags{sizes, no_data(2 * samples)};
  const tbe::RoutingWorkspace workspace = workspace_for({2, 7, 2 * samples});
  tbe::Shape shape;
  require_ok(tbe::ops::expanded_shape(layout, bags, shape));
  REQUIRE(shape == tbe::Shape{samples, 131});
  const auto full = no_data<float>(samples * 131);
  require_ok(tbe::ops::expand(layout, bags, no_data<float>(271), full, workspace, meta));
  require_ok(tbe::ops::expand_backward(layout, bags, full, no_data<tbe::Half>(271), workspace, meta));
  refused(tbe::ops::expand(layout, bags, no_data<float>(270), full, workspace, meta), "the input has 270 elements");
  refused(tbe::ops::expand(layout, bags, no_data<float>(271), no_data<float>(9), workspace, meta), "needs 4395630592");
  refused(tbe::ops::expand_backward(layout, bags, full, no_data<float>(271), workspace_for({2, 7, samples}), meta),
          "the scratch has");
  refused(tbe::ops::expanded_shape(layout, tbe::DistinctBags<std::int32_t>{sizes, no_data(3)}, shape),
          "3 inverse indices, which 2 features cannot share");
  std::size_t bytes = 0;
  require_error(tbe::ops::routing_bytes({1, 1, std::int64_t{1} << 31}, bytes), tbe::Code::limit_exceeded, {"indices"});
}

}  // namespace
}  // namespace test
