// What the manual's CUDA blocks take for granted.
#pragma once

#include <tbe/cuda.cuh>

#include "../../examples/criteo/cuda_resources.cuh"
#include "context.hpp"

namespace docs {

// All blocks but those about tunings use this type, so that its kernels are compiled once.
using CudaBags = tbe::EmbeddingBags<std::int32_t, float, tbe::RowwiseAdagrad, tbe::Sum, tbe::Cuda>;

/// An Example in device memory, and two streams.
template <class index_t>
class OnCuda {
  Example<index_t> host_;
  std::vector<example::Handle<void*>> arrays_;
  example::Handle<cudaStream_t> streams_[2]{example::make_stream(), example::make_stream()};

 public:
  tbe::Layout layout = host_.layout;
  tbe::RowwiseAdagrad adagrad;
  tbe::Batch<index_t> batch{upload(host_.ids_of_bags), upload(host_.offsets)};
  tbe::Span<float> out = upload(host_.out);
  tbe::Span<float> grad = upload(host_.grad);
  cudaStream_t stream = streams_[0].get();
  cudaStream_t second_stream = streams_[1].get();

  /// Whether the batch's rows have had one step of `adagrad` from zero.
  template <class Owner>
  bool has_stepped_once(Owner& bags) {
    example::check(cudaDeviceSynchronize());
    bags.forward(batch, out);
    bags.synchronize();
    Floats result(out.size());
    example::check(cudaMemcpy(result.data(), out.data(), out.size() * sizeof(float), cudaMemcpyDefault));
    return all_are(result, -adagrad.lr);
  }

 private:
  template <class T>
  tbe::Span<T> upload(const std::vector<T>& values) {
    void* memory = nullptr;
    example::check(cudaMalloc(&memory, values.size() * sizeof(T)));
    arrays_.emplace_back(memory, cudaFree);
    example::check(cudaMemcpy(memory, values.data(), values.size() * sizeof(T), cudaMemcpyDefault));
    example::check(cudaDeviceSynchronize());  // The streams do not wait for that copy.
    return {static_cast<T*>(memory), values.size()};
  }
};
using OnCuda32 = OnCuda<std::int32_t>;

}  // namespace docs
