// One lookup, one plan and one update of a named model, for a tool that counts instructions. It builds for either
// device.
#include <cstdint>
#include <cstdio>
#include <functional>
#include <map>
#include <random>
#include <string>
#include <vector>

#include "../examples/extension.hpp"
#include "device_array.hpp"

#ifdef __CUDACC__
#include <tbe/cuda.cuh>
using Plain = tbe::Cuda;
using Tuned = tbe::BasicCuda<example::Width16<tbe::CudaTuning>>;

__global__ void end_of_phase() {}
#else
using Plain = tbe::Cpu;
using Tuned = tbe::BasicCpu<example::Width16<tbe::CpuTuning>>;
#endif

namespace {

/// Each table has this many rows, and this many bags of uniform ids.
struct Shape {
  std::size_t rows;
  std::size_t batch_size;
  std::size_t bag_length;
  std::vector<int> dims;
  tbe::Rounding rounding = tbe::Rounding::nearest;

  template <class Change>
  tbe::Layout layout(const Change& change) const {
    std::vector<tbe::Table> tables;
    tables.reserve(dims.size());
    for (const int dim : dims) change(tables.emplace_back("table", rows, dim));
    return tbe::Layout(tables);
  }
  tbe::Layout layout() const {
    return layout([](tbe::Table& /*table*/) {});
  }
};

/// The tool finds a phase by this function's name or by the launch at its end, and so needs no name of the library's.
template <int number, class Work>
[[gnu::noinline]] void phase(Work work) {
  work();
#ifdef __CUDACC__
  end_of_phase<<<1, 1>>>();
#endif
}

/// Calls any `first(batch)`, looks up the batch, and then calls `rest(batch, output)`.
template <class index_t, class value_t, class Device, class Owner, class Rest, class... First>
void look_up(const Owner& bags, const Shape& shape, Rest rest, First... first) {
  std::mt19937 engine(1);
  const std::size_t bag_count = shape.dims.size() * shape.batch_size;
  const bench::DeviceArray<index_t, Device> indices(bag_count * shape.bag_length,
                                                    [&](std::size_t) { return engine() % shape.rows; });
  const bench::DeviceArray<index_t, Device> offsets(bag_count + 1,
                                                    [&](std::size_t bag) { return bag * shape.bag_length; });
  const tbe::Batch<index_t> batch{indices.span, offsets.span};
  const bench::DeviceArray<value_t, Device> values(bags.output_shape(batch).size(), [](std::size_t) { return 0.0F; });
  phase<0>([&] { bags.synchronize(); });
  (first(batch), ...);
  phase<1>([&] { bags.forward(batch, values.span); });
  rest(batch, values.span);
  bags.synchronize();
}

template <class index_t, class emb_t, class Optimizer, class Device>
void train(const Shape& shape) {
  tbe::EmbeddingBags<index_t, emb_t, Optimizer, tbe::Sum, Device> bags(shape.layout());
  bags.set_rounding(shape.rounding);
  look_up<index_t, emb_t, Device>(bags, shape, [&](const tbe::Batch<index_t>& batch, tbe::Span<emb_t> values) {
    tbe::PlanBuffer plan;
    phase<2>([&] { bags.plan(batch, plan); });
    phase<3>([&] { bags.backward(plan, values); });
    bags.synchronize();
  });
}

#ifdef __CUDACC__
/// Rows lie far apart, so that a load outside its row would show as one more sector read.
void serve(const Shape& shape, tbe::RowFormat format) {
  tbe::QuantizedOptions options;
  options.row_alignment = 512;
  const tbe::QuantizedBags<int, tbe::Sum, Plain> bags(shape.layout(), std::vector(shape.dims.size(), format), options);
  look_up<int, float, Plain>(bags, shape, [](const auto&...) {});
}

/// The phases are a prefetch that admits or loads every row, a lookup of the same batch, and the update. One keyed
/// table may start `full` of other keys.
void train_prefetched(const Shape& shape, const tbe::Layout& layout, bool full = false) {
  tbe::EmbeddingBags<std::int64_t, float, tbe::RowwiseAdagrad, tbe::Sum, Plain> bags(layout);
  tbe::PlanBuffer plan;
  if (full) {
    const bench::DeviceArray<std::int64_t, Plain> others(shape.rows, [&](std::size_t row) { return shape.rows + row; });
    const bench::DeviceArray<std::int64_t, Plain> one_bag(2, [&](std::size_t end) { return end * shape.rows; });
    bags.prefetch({others.span, one_bag.span}, plan);
  }
  look_up<std::int64_t, float, Plain>(
      bags, shape,
      [&](const tbe::Batch<std::int64_t>& /*batch*/, tbe::Span<float> values) {
        phase<3>([&] { bags.backward(plan, values); });
      },
      [&](const tbe::Batch<std::int64_t>& batch) { phase<2>([&] { bags.prefetch(batch, plan); }); });
}
#endif

std::map<std::string, std::function<void(const Shape&)>> models() {
  std::map<std::string, std::function<void(const Shape&)>> all{{"sgd", train<int, float, tbe::Sgd, Plain>},
                                                               {"sgd-width16", train<int, float, tbe::Sgd, Tuned>}};
#ifdef __CUDACC__
  all["sgd-fp16"] = train<int, tbe::Half, tbe::Sgd, Plain>;
  all["sgd-fp16-stochastic"] = [](Shape shape) {
    shape.rounding = tbe::Rounding::stochastic;
    train<int, tbe::Half, tbe::Sgd, Plain>(shape);
  };
  all["adam"] = train<int, float, tbe::Adam, Plain>;
  all["rowwise-adagrad"] = train<std::int64_t, float, tbe::RowwiseAdagrad, Plain>;
  for (const bool full : {false, true}) {
    all[full ? "keyed-full" : "keyed"] = [=](const Shape& shape) {
      train_prefetched(shape, shape.layout([](tbe::Table& table) { table.keys = tbe::Keys{}; }), full);
    };
  }
  all["cached"] = [](const Shape& shape) {
    train_prefetched(shape, shape.layout([](tbe::Table& table) {
      table.placement = tbe::Placement::cached;
      table.cache_rows = table.rows;
    }));
  };
  for (const std::string format : {"fp32", "fp16", "fp8", "int8", "int4", "int2"})
    all["quantized-" + format] = [=](const Shape& shape) { serve(shape, tbe::row_format_named(format).value()); };
#endif
  return all;
}

}  // namespace

int main(int argc, char** argv) {
  const auto all = models();
  if (argc < 6 || all.count(argv[1]) == 0) {
    std::fprintf(stderr, "usage: tbe_counts_DEVICE MODEL ROWS BATCH_SIZE BAG_LENGTH DIM...\nThe models are:\n");
    for (const auto& model : all) std::fprintf(stderr, "  %s\n", model.first.c_str());
    return 1;
  }
  Shape shape{std::stoul(argv[2]), std::stoul(argv[3]), std::stoul(argv[4]), {}};
  for (int i = 5; i < argc; ++i) shape.dims.push_back(std::stoi(argv[i]));
  all.at(argv[1])(shape);
}
