#include "context.hpp"

namespace docs::permute {

const tbe::Cpu device;
constexpr std::int64_t rows = 1;

TEST_CASE("permute.md: one input") {
  const Floats input{1, 2, 3, 4, 5, 6};
  const Floats output_gradient{4, 5, 6, 1, 2, 3};
  Floats output(6);
  Floats input_gradient(6);
#include "docs/permute/permuting-pooled-outputs.inc"
  CHECK(output == output_gradient);
  CHECK(input_gradient == input);
}

TEST_CASE("permute.md: regrouping") {
  const float first[]{1, 2, 3};
  const float second[]{4, 5, 6};
  float ac[5]{};
  float ba[3]{};
#include "docs/permute/permuting-pooled-outputs-2.inc"
  CHECK(Floats(ac, ac + 5) == Floats{1, 2, 4, 5, 6});
  CHECK(Floats(ba, ba + 3) == Floats{3, 1, 2});
}

}  // namespace docs::permute
