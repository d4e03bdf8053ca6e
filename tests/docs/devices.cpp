#include "context.hpp"

namespace docs::devices {

TEST_CASE_METHOD(Example64, "devices.md: Meta") {
  const std::int64_t indices = 1000;
  const std::int64_t batch_size = 100;
#include "docs/devices/meta-shapes-and-sizes-without-data.inc"
  CHECK(bags.workspace_bytes() > 0);
}

#include "docs/devices/compiling-your-own-kernels-in-one-file.inc"

tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Plan& call) const { return tbe::Cpu::run(layout, call); }

tbe::Status CompiledCpu::run(const tbe::Layout& layout, const Backward& call) const {
  return tbe::Cpu::run(layout, call);
}

TEST_CASE_METHOD(Example32, "devices.md: your own kernels in one file") {
  tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, CompiledCpu> bags(layout, tbe::Sgd{1});
  bags.backward(batch, grad);
  CHECK(gives(bags, -1));
}

}  // namespace docs::devices
