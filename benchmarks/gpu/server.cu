#include <tbe/cuda.cuh>

#include "../typed_server.hpp"

std::unique_ptr<bench::Trainer> bench::make_server(const Setup& setup) {
  // The ids and the rows' padding are what FBGEMM has on a GPU.
  return std::make_unique<TypedServer<tbe::Cuda, std::int32_t, 16>>(setup, tbe::Cuda());
}
