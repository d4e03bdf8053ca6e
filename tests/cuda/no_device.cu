// Run with every GPU hidden: making a model must fail with CUDA's own error.
#include <cstdio>
#include <optional>
#include <tbe/cuda.cuh>

int main() {
  using Bags = tbe::EmbeddingBags<int, float, tbe::Sgd, tbe::Sum, tbe::Cuda>;
  std::optional<Bags> bags;
  const tbe::Status status = Bags::try_create(bags, tbe::Layout({{"table", 10, 4}}));
  std::printf("%s\n", status.message().c_str());
  return !bags && status.code() == tbe::Code::device_error && status.device_code() != cudaSuccess ? 0 : 1;
}
