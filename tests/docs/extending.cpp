#include "../../examples/extension.hpp"
#include "context.hpp"

namespace framework {
struct Float16 {
  std::uint16_t bits;
};
}  // namespace framework

#include "docs/extending/an-element-type.inc"

namespace docs::extending {

// The block leaves out how it finds its rate from its parameters.
constexpr float rate = 0.25F;
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include "docs/extending/an-optimizer.inc"
#pragma GCC diagnostic pop

#include "docs/extending/a-pooling.inc"

TEST_CASE_METHOD(Example32, "extending.md: an optimizer, a pooling and a tuning") {
  using example::Width16;
#include "docs/extending/extending.inc"
  bags.backward(batch, grad);
  CHECK(gives(bags, -rate));
}

TEST_CASE_METHOD(Example32, "extending.md: an element type") {
  tbe::EmbeddingBags<std::int32_t, framework::Float16, tbe::RowwiseAdagrad> bags(layout);
  bags.initialize(tbe::Uniform{2, 2});
  CHECK(gives(bags, 2));
}

std::string trained;

template <class Optimizer, class Element>
void train() {
  trained = std::string(tbe::tag_of<Optimizer>) + " " + tbe::tag_of<Element>;
}

TEST_CASE("extending.md: choosing types at run time") {
  const std::string optimizer_name = "adam";
  const std::string precision_name = "fp16";
#include "docs/extending/choosing-types-at-run-time.inc"
  CHECK(trained == "adam fp16");
}

}  // namespace docs::extending
