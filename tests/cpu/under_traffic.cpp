// Updates beside lookups on other threads. `.ci/run` also runs this file under ThreadSanitizer.
#include <algorithm>
#include <atomic>
#include <chrono>
#include <mutex>
#include <numeric>
#include <shared_mutex>
#include <thread>

#include "../support/trial.hpp"
#include "device.hpp"

namespace test {
namespace {

TEST_CASE("updates land under saturating lookups, with no torn row and nobody starved", "[threads]") {
  constexpr int rows = 2000;
  constexpr int dim = 48;
  constexpr int versions = 6;
  tbe::QuantizedBags<std::int32_t> served(layout_of({dim}, rows), {tbe::RowFormat::int8}, make_device());
  const auto& model = served;
  std::vector<std::int32_t> all(rows + 1);
  std::iota(all.begin(), all.end(), 0);
  const tbe::Span<const std::int32_t> ids(all.data(), rows);
  // Version v of a row alternates between v and v + 255, so that its header and all its codes change together.
  const auto value_at = [](int version, std::size_t i) {
    return static_cast<float>(version == 0 ? 0 : version + 255 * ((static_cast<int>(i % 2) + version) % 2));
  };

  tbe::FairSharedMutex mutex;
  std::atomic<int> torn{0};
  std::atomic<int> mixed_lookups{0};
  // A starved thread would wait for ever, so the others stop in the end and let it in. Only then does this time matter.
  const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(120);
  const auto in_time = [&] { return std::chrono::steady_clock::now() < deadline; };
  std::atomic<int> readers_that_gave_up{0};
  int versions_seen_half_done = 0;
  const auto look_up = [&](bool variable) {
    const std::vector<std::int32_t> sizes{rows};
    tbe::Batch<std::int32_t> batch{ids, all};
    if (variable) batch.batch_sizes = tbe::BatchSizes{sizes};
    Floats output(rows * dim);
    int oldest = 0;
    while (oldest < versions && in_time()) {
      {
        const std::shared_lock<tbe::FairSharedMutex> lock(mutex);
        model.forward(batch, output);
      }
      const auto version_of = [&](std::size_t row) {
        return static_cast<int>(std::min(output[row * dim], output[row * dim + 1]));
      };
      for (std::size_t i = 0; i < output.size(); ++i) torn += output[i] != value_at(version_of(i / dim), i);
      oldest = version_of(rows - 1);
      mixed_lookups += version_of(0) != oldest;
    }
    readers_that_gave_up += oldest < versions;
  };
  std::vector<std::thread> readers;
  for (const bool variable : {false, false, true, true}) readers.emplace_back(look_up, variable);

  const std::vector<std::int32_t> tables(rows);
  tbe::UpdateBuffer update;
  Floats values(rows * dim);
  for (int version = 1; version <= versions; ++version) {
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = value_at(version, i);
    model.prepare_update(tbe::RowIds<std::int32_t>{tables, ids}, values, update);
    const int seen = mixed_lookups;
    for (std::int64_t first = 0; first < rows; first += 100) {
      // Half way, the writer keeps taking the lock until a lookup has got in between.
      do {
        const std::lock_guard<tbe::FairSharedMutex> lock(mutex);
        served.commit(update, {first, 100});
      } while (first == rows / 2 && mixed_lookups == seen && in_time());
    }
    versions_seen_half_done += mixed_lookups != seen;
  }
  for (std::thread& reader : readers) reader.join();
  CHECK(readers_that_gave_up == 0);
  CHECK(versions_seen_half_done == versions);
  CHECK(torn == 0);
}

TEST_CASE("a fair mutex admits many readers or one writer", "[threads]") {
  tbe::FairSharedMutex mutex;
  int written = 0;
  std::atomic<int> odd_reads{0};
  mutex.lock_shared();
  std::thread([&] { const std::shared_lock<tbe::FairSharedMutex> beside(mutex); }).join();
  mutex.unlock_shared();
  const auto take_turns = [&](int thread) {
    for (int turn = 0; turn < 300; ++turn) {
      if (thread % 2 == 0) {
        const std::shared_lock<tbe::FairSharedMutex> lock(mutex);
        odd_reads += written % 2;
      } else {
        const std::lock_guard<tbe::FairSharedMutex> lock(mutex);
        ++written;
        std::this_thread::yield();
        ++written;
      }
    }
  };
  thread_per_task(6, tbe::Task(&take_turns));
  REQUIRE(odd_reads == 0);
  REQUIRE(written == 3 * 300 * 2);
}

TEST_CASE("keys come and go under lookups, and none ever finds another's row", "[threads]") {
  constexpr int capacity = 200;
  constexpr int turnover = 50;
  constexpr int rounds = 20;
  constexpr std::size_t dim = 8;
  tbe::Table table("keyed", capacity, dim);
  table.keys = tbe::Keys{};
  tbe::QuantizedBags<std::int32_t> served(tbe::Layout({table}), {tbe::RowFormat::fp32}, make_device());
  std::vector<std::int32_t> keys(turnover * rounds + 1);
  std::iota(keys.begin(), keys.end(), 0);
  tbe::FairSharedMutex mutex;
  std::atomic<bool> done{false};
  std::atomic<int> wrong{0};
  std::atomic<int> lookups{0};
  const auto look_up = [&] {
    Floats output(dim * turnover * rounds);
    for (; !done; ++lookups) {
      const std::shared_lock<tbe::FairSharedMutex> lock(mutex);
      std::as_const(served).forward({{keys.data(), turnover * rounds}, keys}, output);
      for (std::size_t i = 0; i < output.size(); ++i) {
        const auto key = static_cast<float>(keys[i / dim]);
        wrong += output[i] != output[i / dim * dim] || (output[i] != 0 && output[i] != key);
      }
    }
  };
  std::thread first(look_up);
  std::thread second(look_up);
  const std::vector<std::int32_t> tables(turnover);
  tbe::UpdateBuffer update;
  for (int round = 0; round < rounds; ++round) {
    const tbe::Span<const std::int32_t> arriving(keys.data() + round * turnover, turnover);
    Floats values;
    for (const std::int32_t key : arriving) values.insert(values.end(), dim, static_cast<float>(key));
    served.prepare_update(tbe::RowIds<std::int32_t>{tables, arriving}, values, update);
    for (std::int64_t entry = 0; entry < turnover; entry += 10) {
      const std::lock_guard<tbe::FairSharedMutex> lock(mutex);
      served.commit(update, {entry, 10});
    }
    while (lookups <= round) std::this_thread::yield();
  }
  done = true;
  first.join();
  second.join();
  REQUIRE(wrong == 0);
  REQUIRE(served.key_counts(0).evicted == turnover * rounds - capacity);
}

}  // namespace
}  // namespace test
