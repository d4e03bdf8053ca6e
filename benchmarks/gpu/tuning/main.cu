// The worker of tune.py, which links it with the trials. usage: PROGRAM WORKLOAD VARIANT ROUNDS TRIAL...
#include <cstdio>
#include <exception>
#include <map>
#include <stdexcept>

#include "../../trainer.hpp"
#include "trial.cuh"

namespace bench {
namespace {

constexpr unsigned block_threads = 256;

std::map<std::string, Trial (*)(const Inputs&)>& trials() {
  static std::map<std::string, Trial (*)(const Inputs&)> by_name;
  return by_name;
}

/// Each thread takes a few dozen elements.
unsigned blocks_for(std::size_t elements) { return static_cast<unsigned>(elements / (64 * block_threads) + 1); }

template <class Body>
__device__ void for_each_element(std::size_t elements, Body body) {
  const std::size_t threads = std::size_t{gridDim.x} * block_threads;
  for (std::size_t i = std::size_t{blockIdx.x} * block_threads + threadIdx.x; i < elements; i += threads) body(i);
}

__device__ std::uint64_t scramble(std::uint64_t value) {
  value *= 0x9e3779b97f4a7c15U;
  return (value ^ (value >> 32)) * 0x9e3779b97f4a7c15U;
}

__global__ void add_up(tbe::Span<const std::uint16_t> words, unsigned long long* total) {
  unsigned long long sum = 0;
  for_each_element(words.size(), [&](std::size_t i) { sum += scramble(i << 16 | words[i]); });
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(0xffffffffU, sum, distance);
  if (threadIdx.x % 32 == 0) atomicAdd(total, sum);
}

__global__ void write_codes(tbe::Span<std::byte> bytes) {
  for_each_element(bytes.size(), [&](std::size_t i) { bytes[i] = static_cast<std::byte>((scramble(i) >> 40) % 59); });
}

void run(const std::vector<std::string>& arguments) {
  if (arguments.size() < 4) throw std::invalid_argument("usage: PROGRAM WORKLOAD VARIANT ROUNDS TRIAL...");
  const Workload workload = workload_named(arguments[0]);
  const std::string& variant = arguments[1];
  const std::vector<HostBatch> host = make_batches(workload);
  const std::size_t values = variant == "sequence" ? largest_sequence(workload, host) : workload.output_size();
  const DeviceBatches<std::int64_t, tbe::Cuda> batches(workload, host);
  const DeviceBatches<std::int32_t, tbe::Cuda> served(workload, host);
  const DeviceArray<float, tbe::Cuda> output(values, [](std::size_t /*element*/) { return 0.0F; });
  // Thirds do not add up exactly, so a sum that is taken in another order shows.
  const DeviceArray<float, tbe::Cuda> gradient(values, [](std::size_t at) { return Trainer::gradient_at(at) / 3; });
  const Inputs inputs{workload, variant, std::stoi(arguments[2]), batches, served, output.span, gradient.span};
  for (auto name = arguments.begin() + 3; name != arguments.end(); ++name) {
    const auto found = trials().find(*name);
    if (found == trials().end()) throw std::invalid_argument("the trial " + *name + " was not built");
    const Trial trial = found->second(inputs);
    std::printf("result: [%.3f, %llu]\n", trial.device_us, static_cast<unsigned long long>(trial.checksum));
    std::fflush(stdout);
  }
}

}  // namespace

bool add_trial(const std::string& name, Trial (*run)(const Inputs&)) { return trials().emplace(name, run).second; }

std::uint64_t checksum(const void* data, std::size_t bytes) {
  const DeviceArray<unsigned long long, tbe::Cuda> total(1, [](std::size_t /*element*/) { return 0; });
  add_up<<<blocks_for(bytes / 2), block_threads>>>({static_cast<const std::uint16_t*>(data), bytes / 2},
                                                   total.span.data());
  check_last_call();
  std::uint64_t result = 0;
  tbe::check(tbe::Cuda().copy(&result, total.span.data(), sizeof result));
  return result;
}

void fill_with_codes(tbe::Span<std::byte> bytes) {
  write_codes<<<blocks_for(bytes.size()), block_threads>>>(bytes);
  check_last_call();
}

}  // namespace bench

int main(int argc, char** argv) try { bench::run({argv + 1, argv + argc}); } catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
