// Embeddings on a GPU. The model's maths stays on the host, so each call copies its batch there and back.
#include <cstddef>
#include <cstdint>
#include <memory>
#include <stdexcept>
#include <string>
#include <tbe/cuda.cuh>
#include <vector>

#include "criteo/checkpoints.hpp"
#include "criteo/combinations.hpp"
#include "criteo/cuda_embeddings.hpp"
#include "criteo/optimizers.hpp"

namespace example {
namespace {

void check(cudaError_t error, const char* failure) {
  if (error != cudaSuccess) throw std::runtime_error(std::string(failure) + ": " + cudaGetErrorString(error));
}

/// Device memory that grows to the largest size asked of it. Its copies use the default stream, as the tables do.
template <class T>
class DeviceArray {
 public:
  /// The contents are unspecified.
  tbe::Span<T> resize(std::size_t size) {
    if (size > capacity_) {
      T* memory = nullptr;
      check(cudaMalloc(&memory, size * sizeof(T)), "cannot allocate a batch on the GPU");
      memory_.reset(memory);
      capacity_ = size;
    }
    return {memory_.get(), size};
  }

  tbe::Span<const T> upload(const std::vector<T>& values) {
    const tbe::Span<T> copy = resize(values.size());
    check(cudaMemcpy(copy.data(), values.data(), values.size() * sizeof(T), cudaMemcpyHostToDevice),
          "cannot copy a batch to the GPU");
    return copy;
  }

 private:
  struct Free {
    void operator()(T* memory) const { cudaFree(memory); }
  };

  std::unique_ptr<T, Free> memory_;
  std::size_t capacity_ = 0;
};

template <class emb_t, class Optimizer>
class CudaEmbeddings final : public Embeddings {
 public:
  CudaEmbeddings(const tbe::Layout& layout, const Optimizer& optimizer, const EmbeddingSettings& settings)
      : tables_(layout, optimizer, tbe::TrainingOptions{tbe::Bounds::fail, settings.seed, {}}) {
    start_tables(tables_, settings);
    tables_.synchronize();
  }

  void forward(const Bags& bags, std::vector<float>& pooled) override {
    const tbe::Batch<std::int32_t> batch = upload(bags);
    pooled.resize(tables_.output_shape(batch).size());
    const tbe::Span<float> output = values_.resize(pooled.size());
    tables_.forward(batch, output);
    tables_.synchronize();  // Bad ids and failed kernels are reported here.
    check(cudaMemcpy(pooled.data(), output.data(), pooled.size() * sizeof(float), cudaMemcpyDeviceToHost),
          "cannot copy the pooled rows from the GPU");
  }

  void backward(const Bags& bags, const std::vector<float>& gradient) override {
    tables_.backward(upload(bags), values_.upload(gradient));
    tables_.synchronize();
  }

  void save(const std::string& path) const override { save_tables(tables_, path); }

 private:
  tbe::Batch<std::int32_t> upload(const Bags& bags) {
    return {indices_.upload(bags.indices), offsets_.upload(bags.offsets)};
  }

  tbe::EmbeddingBags<std::int32_t, emb_t, Optimizer, tbe::Sum, tbe::Cuda> tables_;
  DeviceArray<std::int32_t> indices_;
  DeviceArray<std::int32_t> offsets_;
  DeviceArray<float> values_;  // The pooled rows, then their gradient.
};

void require_gpu() {
  int count = 0;
  check(cudaGetDeviceCount(&count), "--device cuda found no GPU");
  if (count == 0) throw std::runtime_error("--device cuda found no GPU");
}

}  // namespace

std::unique_ptr<Embeddings> make_cuda_embeddings(const tbe::Layout& layout, const EmbeddingSettings& settings) {
  std::unique_ptr<Embeddings> embeddings;
  CudaCombinations::dispatch({settings.optimizer, settings.precision}, [&](auto optimizer, auto precision) {
    using Optimizer = typename decltype(optimizer)::type;
    using Tables = CudaEmbeddings<typename decltype(precision)::type, Optimizer>;
    require_gpu();
    embeddings = std::make_unique<Tables>(layout, make_optimizer<Optimizer>(settings.lr), settings);
  });
  return embeddings;
}

}  // namespace example
