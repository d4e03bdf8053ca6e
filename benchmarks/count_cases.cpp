// One lookup and one SGD step of a named case, for a tool that counts instructions. It builds for either device.
#include <cstdio>
#include <random>
#include <string>
#include <vector>

#include "../examples/extension.hpp"
#include "typed_trainer.hpp"

#ifdef __CUDACC__
#include <tbe/cuda.cuh>
using Plain = tbe::Cuda;
using Tuned = tbe::BasicCuda<example::Width16<tbe::CudaTuning>>;
#else
using Plain = tbe::Cpu;
using Tuned = tbe::BasicCpu<example::Width16<tbe::CpuTuning>>;
#endif

namespace {

constexpr int rows = 100000;
constexpr int batch_size = 2048;
constexpr int bag_length = 20;

template <class emb_t, class Device = Plain>
void step(const std::vector<int>& dims, tbe::Rounding rounding) {
  std::vector<tbe::Table> tables;
  tables.reserve(dims.size());
  for (const int dim : dims) tables.emplace_back("table", rows, dim);
  tbe::EmbeddingBags<int, emb_t, tbe::Sgd, tbe::Sum, Device> bags{tbe::Layout(tables)};
  bags.set_rounding(rounding);

  std::mt19937 engine(1);
  const std::size_t bag_count = dims.size() * batch_size;
  const bench::DeviceArray<int, Device> indices(bag_count * bag_length, [&](std::size_t) { return engine() % rows; });
  const bench::DeviceArray<int, Device> offsets(bag_count + 1, [](std::size_t bag) { return bag * bag_length; });
  const tbe::Batch<int> batch{indices.span, offsets.span};
  const bench::DeviceArray<emb_t, Device> values(bags.output_shape(batch).size(), [](std::size_t) { return 0.0F; });
  bags.forward(batch, values.span);
  bags.backward(batch, values.span);
  bags.synchronize();
}

}  // namespace

int main(int argc, char** argv) {
  const std::string variant = argc > 2 ? argv[1] : "";
  std::vector<int> dims;
  for (int i = 2; i < argc; ++i) dims.push_back(std::stoi(argv[i]));
  if (variant == "fp32") {
    step<float>(dims, tbe::Rounding::nearest);
  } else if (variant == "fp32-width16") {
    step<float, Tuned>(dims, tbe::Rounding::nearest);
  } else if (variant == "fp16" || variant == "fp16-nearest") {
    step<tbe::Half>(dims, variant == "fp16" ? tbe::Rounding::stochastic : tbe::Rounding::nearest);
  } else {
    std::fprintf(stderr, "usage: tbe_counts_DEVICE fp32|fp32-width16|fp16|fp16-nearest DIM...\n");
    return 1;
  }
}
