// permute_pooled as a share of memcpy's speed, on one thread and on the same buffers.
#include <benchmark/benchmark.h>

#include <algorithm>
#include <cstring>
#include <numeric>
#include <random>
#include <tbe/tbe.hpp>
#include <vector>

#include "timing.hpp"

namespace {

constexpr int block_width = 64;

using timing::median;
using timing::seconds_of;

void permute(benchmark::State& state, bool backward) {
  const auto rows = static_cast<std::size_t>(state.range(0));
  std::vector<int> order(static_cast<std::size_t>(state.range(1)));
  std::iota(order.begin(), order.end(), 0);
  std::shuffle(order.begin(), order.end(), std::mt19937(1));
  const tbe::PooledPermutation permutation(std::vector<int>(order.size(), block_width), order);
  const std::vector<float> from(rows * order.size() * block_width, 1);
  std::vector<float> to(from.size());
  const std::size_t bytes = from.size() * sizeof(float);
  const tbe::Cpu cpu(1);

  // The two take turns, so that both see the same machine.
  std::vector<double> shares;
  for ([[maybe_unused]] const auto iteration : state) {
    const double copying = seconds_of([&] { benchmark::DoNotOptimize(std::memcpy(to.data(), from.data(), bytes)); });
    const double permuting = seconds_of([&] {
      tbe::check(backward ? tbe::ops::permute_pooled_backward(permutation, from, to, cpu)
                          : tbe::ops::permute_pooled(permutation, from, to, cpu));
    });
    state.SetIterationTime(permuting);
    shares.push_back(copying / permuting);
  }
  state.SetBytesProcessed(state.iterations() * static_cast<std::int64_t>(bytes));
  state.counters["percent_of_memcpy"] = 100 * median(shares);
}

void sizes(benchmark::internal::Benchmark* cases) {
  cases->ArgNames({"rows", "blocks"})->UseManualTime()->MinTime(0.1)->Unit(benchmark::kMicrosecond);
  for (const int rows : {16, 128, 512, 2048, 16384}) cases->Args({rows, 26});
  for (const int rows : {256, 4096}) cases->Args({rows, 256});
}

}  // namespace

BENCHMARK_CAPTURE(permute, forward, false)->Apply(sizes);
BENCHMARK_CAPTURE(permute, backward, true)->Apply(sizes);

BENCHMARK_MAIN();
