// What stands in for an engine's clients and its monitoring: threads that send requests, and the figures on them.
#pragma once

#include <algorithm>
#include <atomic>
#include <chrono>
#include <cinttypes>
#include <cmath>
#include <cstdio>
#include <future>
#include <thread>
#include <utility>

#include "common/random.hpp"
#include "serving/server.hpp"

namespace example {

using Clock = std::chrono::steady_clock;

/// How far a server is behind the folder.
struct Lag {
  std::uint32_t versions = 0;
  double milliseconds = 0;  ///< The age of the oldest delta that it lacks.
};

/// Calls `Server::update`, and raises `worst` to the lag just before the update took effect.
inline bool timed_update(Server& server, const Folder& folder, Lag& worst) {
  const std::uint32_t own = number_of(server.version());
  const auto deltas = folder.deltas();
  const auto oldest = deltas.upper_bound(own);
  if (oldest == deltas.end()) return server.update();

  std::error_code removed;
  const auto written = std::filesystem::last_write_time(oldest->second, removed);
  const bool updated = server.update();
  worst.versions = std::max(worst.versions, deltas.rbegin()->first - own);
  if (!removed) {
    const std::chrono::duration<double, std::milli> age = std::filesystem::file_time_type::clock::now() - written;
    worst.milliseconds = std::max(worst.milliseconds, age.count());
  }
  return updated;
}

/// Threads that each ask for some held-out ratings, wait a millisecond, and ask again.
class Traffic {
 public:
  Traffic(const Server& server, const Data& data, unsigned threads) : server_(server), data_(data) {
    for (unsigned seed = 0; seed < threads; ++seed)
      clients_.threads.push_back(std::async(std::launch::async, [this, seed] { ask(Random(seed)); }));
  }

  /// Each thread asks once more, so that the last report has requests. It throws what a request threw.
  void stop() {
    clients_.stopped = true;
    for (std::future<void>& thread : clients_.threads) thread.get();
  }

  /// Prints a line on the requests since the last one.
  void report(const Lag& lag) {
    std::unique_lock lock(mutex_);
    auto [latencies, squares] = std::exchange(answered_, {});
    lock.unlock();
    if (latencies.empty()) return;
    std::sort(latencies.begin(), latencies.end());
    const std::size_t count = latencies.size();
    const std::int64_t absent = server_.absent_keys();
    const std::int64_t absent_before = std::exchange(absent_keys_, absent);
    std::printf("version %u: %zu requests, median %.0f us, p99 %.0f us; behind by %u versions, %.0f ms; %" PRId64
                " absent keys; RMSE %.4f\n",
                number_of(server_.version()), count, latencies[count / 2], latencies[count * 99 / 100], lag.versions,
                lag.milliseconds, absent - absent_before,
                std::sqrt(squares / static_cast<double>(count * request_size)));
  }

 private:
  static constexpr std::size_t request_size = 64;

  void ask(Random random) {
    Server::Scratch scratch = server_.make_scratch();
    std::vector<Sample> truth(request_size);
    std::vector<Sample> request;
    for (bool is_last = false; !is_last; std::this_thread::sleep_for(std::chrono::milliseconds(1))) {
      is_last = clients_.stopped;
      for (Sample& sample : truth) sample = data_.held_out[random.next() % data_.held_out.size()];
      request = truth;
      const Clock::time_point start = Clock::now();
      server_.predict(request, scratch);
      const std::chrono::duration<double, std::micro> latency = Clock::now() - start;

      const std::lock_guard lock(mutex_);
      answered_.latencies.push_back(latency.count());
      for (std::size_t i = 0; i < request_size; ++i)
        answered_.squares += std::pow(request[i].stars - truth[i].stars, 2);
    }
  }

  struct Answered {
    std::vector<double> latencies;
    double squares = 0;
  };
  struct Clients {
    ~Clients() { stopped = true; }  // The futures then wait for their threads.
    std::atomic<bool> stopped{false};
    std::vector<std::future<void>> threads;
  };

  const Server& server_;
  const Data& data_;
  std::int64_t absent_keys_ = 0;
  std::mutex mutex_;
  Answered answered_;
  Clients clients_;  // It is last, since its threads use the others.
};

/// Scores all the held-out ratings. Servers with the same predictions print the same hash.
inline void print_score(const Server& server, const Data& data) {
  std::vector<Sample> predicted = data.held_out;
  Server::Scratch scratch = server.make_scratch();
  const std::int64_t absent_before = server.absent_keys();
  server.predict(predicted, scratch);

  double constant_squares = 0;
  double squares = 0;
  std::uint64_t hash = 0;
  for (std::size_t i = 0; i < predicted.size(); ++i) {
    constant_squares += std::pow(data.mean - data.held_out[i].stars, 2);
    squares += std::pow(predicted[i].stars - data.held_out[i].stars, 2);
    hash = Random(hash ^ std::hash<float>()(predicted[i].stars)).next();
  }
  const auto count = static_cast<double>(predicted.size());
  std::printf("finished at version %u (%016" PRIx64 ")\n", number_of(server.version()), server.version());
  std::printf("%zu held-out ratings: %" PRId64 " absent keys, hash of the predictions %016" PRIx64 "\n",
              predicted.size(), server.absent_keys() - absent_before, hash);
  std::printf("RMSE of a constant: %.4f\n", std::sqrt(constant_squares / count));
  std::printf("held-out RMSE: %.4f\n", std::sqrt(squares / count));
}

}  // namespace example
