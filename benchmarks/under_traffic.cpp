// Lands a million-row update in a served model while lookups keep every core busy, and prints what each side waited.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <cstdio>
#include <mutex>
#include <shared_mutex>
#include <tbe/tbe.hpp>
#include <thread>
#include <vector>

#include "workloads.hpp"

namespace {

using Clock = std::chrono::steady_clock;
using Model = tbe::QuantizedBags<std::int64_t>;

constexpr int dim = 128;
constexpr std::size_t delta_rows = 1'000'000;
constexpr std::int64_t slice_rows = 8192;
constexpr auto patience = std::chrono::seconds(5);

double milliseconds_since(Clock::time_point start) {
  return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Threads that look up without a pause. Every stored row holds one value in all its columns, so a sum whose columns
/// differ has met a torn row.
template <class Mutex>
class Lookups {
 public:
  Lookups(const Model& model, const std::vector<bench::HostBatch>& batches, Mutex& mutex)
      : latencies_(std::max(2U, std::thread::hardware_concurrency())) {
    for (std::vector<double>& own : latencies_) threads_.emplace_back([&] { run(model, batches, mutex, own); });
  }

  /// Stops the threads, and prints their latencies.
  void report(const char* name) {
    stop_ = true;
    std::vector<double> all;
    for (std::thread& thread : threads_) thread.join();
    for (const std::vector<double>& own : latencies_) all.insert(all.end(), own.begin(), own.end());
    std::sort(all.begin(), all.end());
    std::printf("%-28s%9zu%9.3f%9.3f%7d", name, all.size(), all[all.size() / 2], all[all.size() * 99 / 100],
                torn_.load());
  }

  bool gave_up() const { return gave_up_; }
  int torn() const { return torn_; }

 private:
  void run(const Model& model, const std::vector<bench::HostBatch>& batches, Mutex& mutex, std::vector<double>& times) {
    std::vector<float> output;
    const Clock::time_point deadline = Clock::now() + patience;
    do {
      const bench::HostBatch& host = batches[times.size() % batches.size()];
      const tbe::Batch<std::int64_t> batch{host.indices, host.offsets};
      output.resize(model.output_shape(batch).size());
      const Clock::time_point start = Clock::now();
      {
        const std::shared_lock<Mutex> lock(mutex);
        model.forward(batch, output);
      }
      times.push_back(milliseconds_since(start));
      for (std::size_t bag = 0; bag < output.size(); bag += dim) torn_ += output[bag] != output[bag + dim - 1];
      if (start > deadline) gave_up_ = true;
    } while (!stop_ && !gave_up_);
  }

  std::vector<std::vector<double>> latencies_;
  std::atomic<bool> stop_{false};
  std::atomic<bool> gave_up_{false};
  std::atomic<int> torn_{0};
  std::vector<std::thread> threads_;
};

/// Rows with a scale of 1, a bias of 0 and one code throughout.
std::vector<std::uint8_t> flat_rows(std::size_t rows, std::size_t row_bytes) {
  std::vector<std::uint8_t> bytes(rows * row_bytes);
  for (std::size_t row = 0; row < rows; ++row) {
    bytes[row * row_bytes + 1] = 0x3c;
    std::fill_n(&bytes[row * row_bytes + 4], row_bytes - 4, static_cast<std::uint8_t>(row % 16 * 0x11));
  }
  return bytes;
}

struct Scene {
  bench::Workload workload{std::vector<bench::Feature>(32, {100'000, dim, 32, 20})};
  std::vector<bench::HostBatch> batches = bench::make_batches(workload);
  Model model{workload.layout(), std::vector(workload.features.size(), tbe::RowFormat::int4)};
  std::size_t row_bytes = static_cast<std::size_t>(model.encoding(0).row_bytes());
  bench::HostUpdate delta = bench::make_update(workload, delta_rows, 1);
  std::vector<std::uint8_t> values = flat_rows(delta_rows, row_bytes);
  tbe::UpdateBuffer update;

  /// Returns the torn rows that were seen.
  template <class Mutex>
  int land(const char* name) {
    Mutex mutex;
    Lookups<Mutex> lookups(model, batches, mutex);
    const Clock::time_point start = Clock::now();
    model.prepare_update(tbe::RowIds<std::int64_t>{delta.tables, delta.rows}, values, update);
    const double preparing = milliseconds_since(start);
    for (std::int64_t first = 0; first < update.size(); first += slice_rows) {
      const std::lock_guard<Mutex> lock(mutex);
      model.commit(update, {first, slice_rows});
    }
    const double committing = milliseconds_since(start) - preparing;
    lookups.report(name);
    std::printf("%10.0f%10.0f%s\n", preparing, committing,
                lookups.gave_up() ? "  starved until the lookups stopped" : "");
    return lookups.torn();
  }
};

}  // namespace

int main() {
  Scene scene;
  const std::vector<std::uint8_t> table = flat_rows(100'000, scene.row_bytes);
  for (int number = 0; number < scene.model.layout().table_count(); ++number)
    scene.model.write_encoded_rows(number, 0, table);

  std::printf("%-28s%9s%9s%9s%7s%10s%10s\n", "times in ms", "lookups", "median", "p99", "torn", "prepare", "commit");
  tbe::FairSharedMutex idle;
  Lookups<tbe::FairSharedMutex> alone(scene.model, scene.batches, idle);
  std::this_thread::sleep_for(std::chrono::seconds(1));
  alone.report("no update");
  std::printf("\n");
  int torn = scene.land<tbe::FairSharedMutex>("tbe::FairSharedMutex");
  torn += scene.land<std::shared_mutex>("std::shared_mutex");
  return torn == 0 ? 0 : 1;
}
