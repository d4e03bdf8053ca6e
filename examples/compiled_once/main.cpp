// One step through kernels that were compiled elsewhere.
#include <cstdio>
#include <vector>

#include "device.hpp"

int main() {
  tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, example::CompiledCpu> bags(tbe::Layout({{"item", 100, 8}}));
  bags.initialize(tbe::Uniform{1.0F, 1.001F});
  const std::vector<float> halves(8, 0.5F);
  bags.write_rows(0, 7, halves);

  const std::vector<int> indices{3, 7};
  const std::vector<int> offsets{0, 2};
  const tbe::Batch<int> batch{indices, offsets};
  std::vector<float> values(8, 1.0F);
  bags.backward(batch, values);
  bags.forward(batch, values);
  std::printf("%.2f\n", static_cast<double>(values[0]));
}
