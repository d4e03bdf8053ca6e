// CUB's algorithms give the right answer within the scratch that the library sizes for them without a GPU.
#include <algorithm>
#include <numeric>

#include "../backend/mirror.hpp"
#include "../support/catch.hpp"

namespace test::cub_calls {

namespace gpu = tbe::detail::gpu;
using Words = std::vector<std::uint32_t>;

TEST_CASE("CUB sorts and sums in the scratch that it is given, after an error of the caller's") {
  const std::int64_t count = GENERATE(1, 700, 12'001);
  Words keys(static_cast<std::size_t>(count));
  Words positions(keys.size());
  std::iota(positions.begin(), positions.end(), 0U);
  for (const std::uint32_t i : positions) keys[i] = static_cast<std::uint32_t>(tbe::detail::mix64(i) % 500);
  gpu::Queue<tbe::CudaTuning> queue;
  REQUIRE(queue.open(nullptr).ok());
  const Mirror<std::uint32_t> given(keys);
  const Mirror<std::uint32_t> result(keys);
  const Mirror<std::byte> for_scan(tbe::detail::scan_scratch_bytes(count));
  REQUIRE(cudaSetDevice(-1) != cudaSuccess);

  SECTION("sort") {
    const Mirror<std::uint32_t> values(positions);
    const Mirror<std::uint32_t> sorted_keys(keys);
    const Mirror<std::byte> scratch(tbe::detail::sort_scratch_bytes(count));
    const gpu::SortArrays arrays{given.span().data(), values.span().data(), sorted_keys.span().data(),
                                 result.span().data(), scratch.span()};
    REQUIRE(gpu::sort_pairs(arrays, count, 9, queue).ok());
    std::stable_sort(positions.begin(), positions.end(), [&](auto a, auto b) { return keys[a] < keys[b]; });
    REQUIRE(to_host<std::uint32_t>(result.span()) == positions);
  }
  SECTION("sum") {
    REQUIRE(gpu::running_sum(result.span(), {}, queue).code() == tbe::Code::invalid_argument);
    REQUIRE(gpu::running_sum(result.span(), for_scan.span(), queue).ok());
    std::partial_sum(keys.begin(), keys.end(), keys.begin());
    REQUIRE(to_host<std::uint32_t>(result.span()) == keys);
  }
}

}  // namespace test::cub_calls
