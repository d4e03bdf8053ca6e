// Each macro brings in one mistake.
#include <tbe/cuda.cuh>
#include <vector>

struct Tuning : tbe::CudaTuning {
#ifdef ODD_BLOCK
  static constexpr int block_threads = 100;
#endif
};

void step(const tbe::Batch<int>& batch, std::vector<float>& on_host) {
  tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, tbe::BasicCuda<Tuning>> bags(tbe::Layout({{"table", 4, 2}}));
#ifdef HOST_OUTPUT
  bags.forward(batch, on_host);
#endif
#ifdef HOST_GRADIENT
  bags.backward(batch, on_host);
#endif
}
