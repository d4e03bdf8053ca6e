#include <cuda_runtime.h>

#include <algorithm>
#include <chrono>
#include <memory>
#include <stdexcept>
#include <vector>

#include "../workloads.hpp"
#include "card.hpp"

namespace bench {
namespace {

void check(cudaError_t error) {
  if (error != cudaSuccess) throw std::runtime_error(std::string("CUDA error: ") + cudaGetErrorString(error));
}

cudaDeviceProp properties() {
  int device = 0;
  cudaDeviceProp card{};
  check(cudaGetDevice(&device));
  check(cudaGetDeviceProperties(&card, device));
  return card;
}

/// In pinned host memory.
struct Gate {
  int open;
  int timed_out;
};

/// A host that waits for the device would never open the gate, so this gives up after a million reads over the bus.
__global__ void wait_at(volatile Gate* gate) {
  for (int read = 0; read < 1000000; ++read)
    if (gate->open != 0) return;
  gate->timed_out = 1;
}

class Stopwatch {
 public:
  Stopwatch() {
    check(cudaEventCreate(&start_));
    check(cudaEventCreate(&stop_));
    check(cudaMallocHost(&gate_, sizeof(Gate)));
  }
  Stopwatch(const Stopwatch&) = delete;
  Stopwatch& operator=(const Stopwatch&) = delete;
  ~Stopwatch() {
    cudaDeviceSynchronize();
    cudaFreeHost(gate_);
    cudaEventDestroy(stop_);
    cudaEventDestroy(start_);
  }

  /// Once the host has waited at the gate, later turns go without it.
  double device_us(const std::function<void()>& queue) {
    volatile Gate* gate = gate_;
    gate->open = host_waited_;
    gate->timed_out = 0;
    wait_at<<<1, 1>>>(gate);
    check_last_call();
    check(cudaEventRecord(start_));
    queue();
    check(cudaEventRecord(stop_));
    gate->open = 1;
    check(cudaEventSynchronize(stop_));
    host_waited_ = host_waited_ || gate->timed_out != 0;
    float milliseconds = 0;
    check(cudaEventElapsedTime(&milliseconds, start_, stop_));
    return 1000.0 * milliseconds;
  }

  bool host_waited() const { return host_waited_; }

 private:
  cudaEvent_t start_ = nullptr;
  cudaEvent_t stop_ = nullptr;
  Gate* gate_ = nullptr;
  bool host_waited_ = false;
};

using Memory = std::unique_ptr<char, cudaError_t (*)(void*)>;

Memory device_memory(std::size_t bytes) {
  char* memory = nullptr;
  check(cudaMalloc(&memory, bytes));
  return {memory, cudaFree};
}

std::size_t copy_bytes() { return 16 * static_cast<std::size_t>(properties().l2CacheSize); }

double rate_of_copy(char* to, const char* from) {
  const std::size_t bytes = copy_bytes();
  const auto copy = [&](int) { check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault)); };
  return 1e6 * static_cast<double>(bytes) / time_calls(copy, 3).device_us;
}

}  // namespace

void check_last_call() { check(cudaGetLastError()); }

std::string card_name() { return properties().name; }

std::size_t free_bytes() {
  std::size_t available = 0;
  std::size_t total = 0;
  check(cudaMemGetInfo(&available, &total));
  return available;
}

double copy_rate() {
  const Memory memory = device_memory(2 * copy_bytes());
  check(cudaMemset(memory.get(), 1, copy_bytes()));
  return 2 * rate_of_copy(memory.get() + copy_bytes(), memory.get());
}

double bus_rate() {
  char* pinned = nullptr;
  check(cudaMallocHost(&pinned, copy_bytes()));
  const Memory host(pinned, cudaFreeHost);
  std::fill_n(pinned, copy_bytes(), 1);
  return rate_of_copy(device_memory(copy_bytes()).get(), pinned);
}

Timing time_calls(const std::function<void(int)>& queue, int rounds) {
  const auto turn = [&] {
    for (int batch = 0; batch < batch_count; ++batch) queue(batch);
  };
  // Loading a kernel or growing a workspace waits for the device, so both must be over before the gate is closed.
  turn();
  check(cudaDeviceSynchronize());

  const auto start = std::chrono::steady_clock::now();
  for (int round = 0; round < rounds; ++round) turn();
  check(cudaDeviceSynchronize());
  const std::chrono::duration<double, std::micro> wall = std::chrono::steady_clock::now() - start;

  Stopwatch stopwatch;
  std::vector<double> times;
  for (int round = 0; round < rounds; ++round) times.push_back(stopwatch.device_us(turn));
  std::sort(times.begin(), times.end());
  return {times[times.size() / 2] / batch_count, wall.count() / (rounds * batch_count), stopwatch.host_waited()};
}

}  // namespace bench
