// Blocks of the released manual whose code today's no longer has.
#include "context.hpp"

namespace docs::released {

TEST_CASE_METHOD(Example32, "released serving.md: quantizing") {
  const auto trained = after_a_step();
#include "released/serving/serving.inc"
  CHECK(out == Floats(24, -1));
}

TEST_CASE_METHOD(Example32, "released serving.md: publishing what changed") {
  Bags<std::int32_t> trained = after_a_step();
  tbe::QuantizedBags<std::int32_t> quantized(layout, int8_and_int4);
#include "released/serving/publishing-what-changed.inc"
  CHECK(gives(quantized, -1));
}

}  // namespace docs::released
