// One step of training, in the namespace of whichever copy of tbe this file is compiled with.
#include <cstdint>
#include <tbe/tbe.hpp>
#include <vector>

namespace TBE_NAMESPACE {

/// The lookup of a row of 1 after one step at rate 0.25 on a gradient of 2.
float after_one_step() {
  EmbeddingBags<std::int32_t> bags(Layout({{"table", 3, 1}}), Sgd{0.25F});
  const std::vector<float> rows{1, 1, 1};
  bags.write_rows(0, 0, rows);
  const std::vector<std::int32_t> indices{2};
  const std::vector<std::int32_t> offsets{0, 1};
  std::vector<float> values{2};
  bags.backward({indices, offsets}, values);
  bags.forward({indices, offsets}, values);
  return values[0];
}

}  // namespace TBE_NAMESPACE
