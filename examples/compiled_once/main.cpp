// One step through kernels that were compiled elsewhere.
#include <cstdio>
#include <vector>

#include "device.hpp"

int main() {
  tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, example::CompiledCpu> bags(tbe::Layout({{"item", 100, 8}}));
  const std::vector<int> indices{3, 7};
  const std::vector<int> offsets{0, 2};
  const tbe::Batch<int> batch{indices, offsets};
  std::vector<float> values(8, 1.0F);
  bags.backward(batch, values);
  bags.forward(batch, values);
  std::printf("%.2f\n", static_cast<double>(values[0]));
}
