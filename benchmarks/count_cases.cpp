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

struct Shape {
  std::size_t bag_length = 20;
  std::size_t ids = rows;
};

tbe::Layout layout_of(const std::vector<int>& dims) {
  std::vector<tbe::Table> tables;
  tables.reserve(dims.size());
  for (const int dim : dims) tables.emplace_back("table", rows, dim);
  return tbe::Layout(tables);
}

/// Calls `run(batch, values)` with a batch for the owner, and room for its output.
template <class value_t, class Device, class Owner, class Run>
void on_batch(const Owner& bags, Shape shape, Run run) {
  std::mt19937 engine(1);
  const std::size_t bag_count = bags.layout().tables().size() * batch_size;
  const bench::DeviceArray<int, Device> indices(bag_count * shape.bag_length,
                                                [&](std::size_t) { return engine() % shape.ids; });
  const bench::DeviceArray<int, Device> offsets(bag_count + 1, [&](std::size_t bag) { return bag * shape.bag_length; });
  const tbe::Batch<int> batch{indices.span, offsets.span};
  const bench::DeviceArray<value_t, Device> values(bags.output_shape(batch).size(), [](std::size_t) { return 0.0F; });
  run(batch, values.span);
  bags.synchronize();
}

template <class emb_t, class Device = Plain, class Optimizer = tbe::Sgd>
void step(const std::vector<int>& dims, tbe::Rounding rounding = tbe::Rounding::nearest, Shape shape = {}) {
  tbe::EmbeddingBags<int, emb_t, Optimizer, tbe::Sum, Device> bags(layout_of(dims));
  bags.set_rounding(rounding);
  on_batch<emb_t, Device>(bags, shape, [&](const tbe::Batch<int>& batch, tbe::Span<emb_t> values) {
    bags.forward(batch, values);
    bags.backward(batch, values);
  });
}

#ifdef __CUDACC__
/// Rows lie far apart, so that a load outside its row would show as one more sector read.
void serve(const std::vector<int>& dims, tbe::RowFormat format) {
  tbe::QuantizedOptions options;
  options.row_alignment = 512;
  const tbe::QuantizedBags<int, tbe::Sum, Plain> bags(layout_of(dims), std::vector(dims.size(), format), options);
  on_batch<float, Plain>(bags, {},
                         [&](const tbe::Batch<int>& batch, tbe::Span<float> values) { bags.forward(batch, values); });
}
#endif

}  // namespace

int main(int argc, char** argv) {
  const std::string variant = argc > 2 ? argv[1] : "";
  std::vector<int> dims;
  for (int i = 2; i < argc; ++i) dims.push_back(std::stoi(argv[i]));
  if (variant == "fp32") {
    step<float>(dims);
  } else if (variant == "fp32-one-hot") {
    step<float>(dims, tbe::Rounding::nearest, {1, rows});
  } else if (variant == "fp32-hot-rows") {
    step<float>(dims, tbe::Rounding::nearest, {20, 3});
  } else if (variant == "fp32-width16") {
    step<float, Tuned>(dims);
  } else if (variant == "fp16" || variant == "fp16-nearest") {
    step<tbe::Half>(dims, variant == "fp16" ? tbe::Rounding::stochastic : tbe::Rounding::nearest);
#ifdef __CUDACC__
  } else if (variant == "rowwise_adagrad") {
    step<float, Plain, tbe::RowwiseAdagrad>(dims);
  } else if (variant == "adam") {
    step<float, Plain, tbe::Adam>(dims);
  } else if (const auto format = tbe::row_format_named(variant.substr(variant.find(':') + 1)); format) {
    serve(dims, *format);
#endif
  } else {
    std::fprintf(stderr,
                 "usage: tbe_counts_DEVICE CASE DIM...\nThe cases are fp32, fp32-width16, fp32-one-hot, fp32-hot-rows, "
                 "fp16 and fp16-nearest,\nand on CUDA rowwise_adagrad, adam and served:FORMAT.\n");
    return 1;
  }
}
