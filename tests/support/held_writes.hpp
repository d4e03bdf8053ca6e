// Keeps a save in the background from getting on, so that a test decides what happens before it reads its rows.
#pragma once

#include <chrono>

namespace test {

/// While one lives, for a time at most, every other thread waits in its next write to a file. A save's first write is
/// that of the caller's tensors, so give it one.
class HeldWrites {
 public:
  explicit HeldWrites(std::chrono::milliseconds most = std::chrono::minutes(1));
  HeldWrites(const HeldWrites&) = delete;
  HeldWrites& operator=(const HeldWrites&) = delete;
  ~HeldWrites();

  static bool are_held();
};

}  // namespace test
