#include "context.hpp"

namespace docs::compile_time {

// A tuning cannot be defined in a function.
const tbe::Layout layout = two_tables();
#include "docs/compile-time/compiling-fewer-kernels.inc"

TEST_CASE_METHOD(Example32, "compile-time.md: fewer kernels") {
  bags.backward(batch, grad);
  CHECK(gives(bags, -bags.optimizer().lr));
}

}  // namespace docs::compile_time
