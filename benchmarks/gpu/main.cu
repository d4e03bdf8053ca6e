// The benchmarks on a GPU, each also as a share of the card's copy bandwidth.
#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>

#include "../suite.hpp"

namespace {

void check(cudaError_t error) {
  if (error == cudaSuccess) return;
  std::fprintf(stderr, "CUDA error: %s\n", cudaGetErrorString(error));
  std::exit(1);
}

/// Bytes read plus bytes written, a second, in the best of a few copies far larger than any cache.
double copy_rate() {
  constexpr std::size_t bytes = std::size_t{1} << 30;
  char* memory = nullptr;
  check(cudaMalloc(&memory, 2 * bytes));
  check(cudaMemset(memory, 1, bytes));
  double best = 0;
  for (int attempt = 0; attempt < 5; ++attempt) {
    constexpr int copies = 4;
    check(cudaDeviceSynchronize());
    const auto start = std::chrono::steady_clock::now();
    for (int copy = 0; copy < copies; ++copy)
      check(cudaMemcpyAsync(memory + bytes, memory, bytes, cudaMemcpyDeviceToDevice));
    check(cudaDeviceSynchronize());
    best = std::max(
        best, 2.0 * bytes * copies / std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count());
  }
  check(cudaFree(memory));
  return best;
}

}  // namespace

int main(int argc, char** argv) {
  benchmark::Initialize(&argc, argv);
  if (benchmark::ReportUnrecognizedArguments(argc, argv)) return 1;
  cudaDeviceProp card{};
  check(cudaGetDeviceProperties(&card, 0));
  const double rate = copy_rate();
  std::printf("%s copies at %.0f GB/s, reads and writes together\n", card.name, rate / 1e9);
  bench::Suite suite(rate);
  suite.add_standard_cases();
  benchmark::RunSpecifiedBenchmarks();
}
