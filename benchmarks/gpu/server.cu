#include <tbe/cuda.cuh>

#include "../typed_server.hpp"
#include "card.hpp"

std::unique_ptr<bench::Trainer> bench::make_server(const Setup& setup) {
  // FBGEMM serves 32-bit ids on a GPU.
  return std::make_unique<TypedServer<tbe::Cuda, std::int32_t, gpu_row_alignment>>(setup, tbe::Cuda());
}
