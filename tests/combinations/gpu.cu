// Skips the CUDA program where there is no GPU.
#include <cuda_runtime.h>

#include "../support/model.hpp"

std::string test::why_unavailable() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0 ? "" : "there is no GPU";
}
