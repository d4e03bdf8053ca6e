#include "context.hpp"

namespace docs::serving {

/// A trainer that has taken a step, a server that has not seen it, and the rows that it changed.
struct Served : Example32 {
  Bags<std::int32_t> trained = after_a_step();
  tbe::QuantizedBags<std::int32_t> quantized{layout, int8_and_int4};
  std::vector<std::int32_t> tables{0, 0, 1, 1};
  std::vector<std::int32_t> rows = ids_of_bags;
};

TEST_CASE_METHOD(Example32, "serving.md: quantizing") {
  auto trained = after_a_step();
#include "docs/serving/serving.inc"
  CHECK(out == Floats(24, -1));
}

TEST_CASE("serving.md: pruning") {
#include "docs/serving/pruning.inc"
  const tbe::QuantizedBags<std::int32_t> pruned(tbe::Layout({{"a", 4, 8}, {"b", 4, 8}}), int8_and_int4, options);
  CHECK(pruned.memory(0).rows.rows == 2);
  CHECK(pruned.memory(1).rows.rows == 4);
}

TEST_CASE_METHOD(Served, "serving.md: in-place updates") {
  Floats floats(24);
#include "docs/serving/in-place-updates.inc"
  CHECK(gives(quantized, -1));
}

TEST_CASE_METHOD(Served, "serving.md: updates under traffic") {
  const tbe::RowIds<std::int32_t> ids{tables, rows};
  const Floats values(24, 2);
#include "docs/serving/updates-under-traffic.inc"
  CHECK(gives(quantized, 2));
}

TEST_CASE_METHOD(Served, "serving.md: publishing what changed") {
#include "docs/serving/publishing-what-changed.inc"
  CHECK(gives(quantized, -1));
}

TEST_CASE_METHOD(Served, "serving.md: serving from the file") {
  tbe::publish(trained, quantized);
#include "docs/serving/serving-from-the-file.inc"
  CHECK(out == Floats(24, -1));
}

}  // namespace docs::serving
