// tbe::ops on a framework's own memory and stream. The library allocates nothing here.
#include <cstdint>
#include <cstdio>
#include <stdexcept>
#include <tbe/cuda.cuh>
#include <vector>

#include "common/run_main.hpp"

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(cudaGetErrorString(error));
}

// What the framework already has. This one holds its memory until it ends.
struct Framework {
  cudaStream_t stream = nullptr;
  std::vector<void*> allocations;

  Framework() { check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking)); }
  Framework(const Framework&) = delete;
  ~Framework() {
    for (void* memory : allocations) cudaFree(memory);
    cudaStreamDestroy(stream);
  }

  template <class T = std::byte>
  tbe::Span<T> allocate(std::size_t size) {
    check(cudaMalloc(&allocations.emplace_back(), size * sizeof(T)));
    return {static_cast<T*>(allocations.back()), size};
  }

  template <class T>
  tbe::Span<T> upload(const std::vector<T>& values) {
    const tbe::Span<T> copy = allocate<T>(values.size());
    check(cudaMemcpyAsync(copy.data(), values.data(), values.size() * sizeof(T), cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));  // `values` may be a temporary.
    return copy;
  }

  void print(const char* name, tbe::Span<const float> values) const {
    std::vector<float> copy(values.size());
    check(cudaMemcpyAsync(copy.data(), values.data(), copy.size() * sizeof(float), cudaMemcpyDefault, stream));
    check(cudaStreamSynchronize(stream));
    std::printf("%s:", name);
    for (const float value : copy) std::printf(" %g", value);
    std::printf("\n");
  }
};

void train(Framework& framework) {
  const tbe::Cuda device(framework.stream);
  const tbe::Layout layout({{"user", 2, 2}, {"item", 3, 2}}, {0, 1});
  const auto users = framework.upload<float>({1, 2, 3, 4});
  const auto items = framework.upload<float>({10, 20, 30, 40, 50, 60});

  // An update reads its rate from this record on the device, not from the optimizer.
  tbe::StepRecord record;
  record.lr = 0.5F;
  tbe::TableSet<float> tables(layout, framework.allocate(tbe::ops::metadata_bytes(layout)),
                              framework.upload<tbe::StepRecord>({record}).data());
  const tbe::TableMemory<float> memory[] = {{{users.data(), 2, 2}}, {{items.data(), 3, 2}}};
  tbe::check(tbe::ops::bind(tables, {memory, 2}, device));

  // One sample: user {1} and items {0, 2, 2}.
  const tbe::Batch<std::int32_t> batch{framework.upload<std::int32_t>({1, 0, 2, 2}),
                                       framework.upload<std::int32_t>({0, 1, 4})};
  const auto gradient = framework.upload<float>({1, 2, 3, 4});
  const auto output = framework.allocate<float>(gradient.size());
  tbe::Capacity capacity;
  tbe::check(tbe::ops::capacity_of<tbe::Sum>(layout, batch, capacity));
  tbe::Plan plan(framework.allocate(tbe::ops::plan_bytes(layout, capacity, device)));
  const auto scratch = framework.allocate(tbe::ops::scratch_bytes(layout, capacity, device));

  const auto step = [&](const char* name) {
    tbe::check(tbe::ops::forward<tbe::Sum>(tables, batch, output, device));
    tbe::check(tbe::ops::plan<tbe::Sum>(tables, batch, plan, scratch, device));
    tbe::check(tbe::ops::backward(tables, plan, gradient, tbe::Sgd{}, scratch, device));
    tbe::check(tbe::ops::synchronize(tables, device));  // The only one that waits. It reports bad ids.
    framework.print(name, output);
  };
  step("first output");

  // The framework moves a table, and says where to.
  const auto moved = framework.allocate<float>(items.size());
  check(cudaMemcpyAsync(moved.data(), items.data(), items.size() * sizeof(float), cudaMemcpyDefault, framework.stream));
  tbe::check(tbe::ops::rebind(tables, 1, tbe::TableMemory<float>{{moved.data(), 3, 2}}, device));
  step("second output");

  framework.print("users", users);
  framework.print("items, old memory", items);
  framework.print("items, new memory", moved);
}

int main() {
  int gpus = 0;
  if (const cudaError_t error = cudaGetDeviceCount(&gpus); error != cudaSuccess || gpus == 0) {
    std::fprintf(stderr, "tbe_own_memory: found no GPU: %s\n", cudaGetErrorString(error));
    return 77;
  }
  return example::run_main("tbe_own_memory", [] {
    Framework framework;
    train(framework);
  });
}
