#include <cstdint>
#include <cstdio>
#include <tbe/tbe.hpp>
#include <vector>

int main() {
  // Two tables, {name, rows, dim}, and three features: the last two share the item table.
  const tbe::Layout layout({{"user", 1000, 64}, {"item", 5000, 6}}, {0, 1, 1});
  tbe::RowwiseAdagrad adagrad;
  adagrad.lr = 0.05F;
  tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Cpu> bags(layout, adagrad);
  bags.initialize(tbe::Uniform{-0.1F, 0.1F});

  // Two samples, so six bags, feature by feature: {7} {42}, {3, 9} {}, {9} {100, 4999}.
  const std::vector<std::int32_t> indices{7, 42, 3, 9, 9, 100, 4999};
  const std::vector<std::int32_t> offsets{0, 1, 2, 4, 4, 5, 7};
  const tbe::Batch<std::int32_t> batch{indices, offsets};

  std::vector<float> out(bags.output_shape(batch).size());  // 2 samples by 64 + 6 + 6 columns
  std::vector<float> grad(out.size());
  for (int step = 0; step < 200; ++step) {
    bags.forward(batch, out);
    for (std::size_t i = 0; i < out.size(); ++i) grad[i] = out[i] - 0.5F;  // pull every output towards 0.5
    bags.backward(batch, grad);                                            // one step for each distinct row
  }
  std::printf("out[0] = %.3f\n", static_cast<double>(out[0]));
}
