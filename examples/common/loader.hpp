// A thread that makes batches ready ahead of their steps, on any device.
#pragma once

#include <algorithm>
#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <utility>

namespace example {

/// Calls `load(0)` to `load(batches - 1)` on a thread of its own. The caller keeps a ring of buffers, so a batch is
/// loaded only once the one that came `ring` before it has been released.
class Loader {
 public:
  Loader(std::size_t batches, std::size_t ring, std::function<void(std::size_t)> load)
      : batches_(batches), ring_(ring), load_(std::move(load)), thread_([this] { run(); }) {}

  ~Loader() {
    change([&] { stopped_ = true; });
    thread_.join();
  }

  /// Waits until a batch has been loaded. Throws what `load` threw, if it never will be.
  void wait_for(std::size_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return loaded_ > number || error_; });
    if (loaded_ <= number) std::rethrow_exception(error_);
  }

  /// Gives the oldest batch's buffers back to the loader.
  void release() {
    change([&] { ++released_; });
  }

  /// Waits until the loader is as far ahead as it may be, and returns the number of batches in flight.
  std::size_t fill_ring() {
    const std::size_t end = std::min(released_ + ring_, batches_);
    wait_for(end - 1);
    return end - released_;
  }

 private:
  void run() {
    try {
      for (std::size_t number = 0; number < batches_ && wait_for_room(number); ++number) {
        load_(number);
        change([&] { ++loaded_; });
      }
    } catch (...) {
      change([&] { error_ = std::current_exception(); });
    }
  }

  /// False if the loader is to stop instead.
  bool wait_for_room(std::size_t number) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [&] { return number < released_ + ring_ || stopped_; });
    return !stopped_;
  }

  template <class Edit>
  void change(Edit edit) {
    const std::lock_guard lock(mutex_);
    edit();
    changed_.notify_all();
  }

  std::size_t batches_;
  std::size_t ring_;
  std::function<void(std::size_t)> load_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::size_t loaded_ = 0;
  std::size_t released_ = 0;
  bool stopped_ = false;
  std::exception_ptr error_;
  std::thread thread_;  // It is last, since it starts at once and uses the others.
};

}  // namespace example
