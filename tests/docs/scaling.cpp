#include "context.hpp"

namespace docs::scaling {

TEST_CASE("scaling.md: bucketize") {
#include "docs/scaling/routing-operations.inc"
  CHECK(rows == std::vector<std::int64_t>{0, 2, 1, 3, 1});
  CHECK(rank_lengths == std::vector<std::int32_t>{1, 1, 1, 1, 1, 0});
  CHECK(positions == std::vector<std::int64_t>{4, 0, 2, 3, 1});
}

}  // namespace docs::scaling
