// A lock for updating a model under traffic.
#pragma once

#include <condition_variable>
#include <mutex>

#include "config.hpp"

TBE_NAMESPACE_BEGIN

/// A shared mutex on which readers and writers take turns, for `std::shared_lock` and `std::unique_lock`. A writer
/// waits only for the readers that came before it, and a reader for at most one writer. With `std::shared_mutex`,
/// lookups that overlap can keep a writer out for ever.
class FairSharedMutex {
 public:
  /// Waits until the caller may read, beside other readers. A thread must not take the lock twice.
  void lock_shared() {
    std::unique_lock<std::mutex> guard(state_);
    if (writers_served_ == writers_arrived_) {
      ++reading_;
      return;
    }
    ++waiting_to_read_;
    readers_turn_.wait(guard, [this, before = writers_served_] { return writers_served_ != before; });
  }

  /// Ends the caller's reading.
  void unlock_shared() {
    const std::lock_guard<std::mutex> guard(state_);
    if (--reading_ == 0 && writers_served_ != writers_arrived_) writers_turn_.notify_all();
  }

  /// Waits until the caller may write, alone. Writers go in the order that they came.
  void lock() {
    std::unique_lock<std::mutex> guard(state_);
    const std::uint64_t ticket = writers_arrived_++;
    writers_turn_.wait(guard, [&] { return writers_served_ == ticket && reading_ == 0; });
  }

  /// Ends the caller's writing, and lets in all readers that are waiting.
  void unlock() {
    const std::lock_guard<std::mutex> guard(state_);
    ++writers_served_;
    // They count as reading from now, so the next writer cannot slip in before they wake.
    reading_ = std::exchange(waiting_to_read_, 0);
    (reading_ != 0 ? readers_turn_ : writers_turn_).notify_all();
  }

 private:
  std::mutex state_;
  std::condition_variable readers_turn_;
  std::condition_variable writers_turn_;
  std::uint64_t writers_arrived_ = 0;
  std::uint64_t writers_served_ = 0;
  int reading_ = 0;
  int waiting_to_read_ = 0;
};

TBE_NAMESPACE_END
