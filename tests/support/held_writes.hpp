// Keeps a save in the background from getting on, so that a test decides what happens before it reads its rows.
#pragma once

namespace test {

/// While one lives, every other thread waits in its next write to a file. A save's first write is that of the caller's
/// tensors, so give it one.
class HeldWrites {
 public:
  HeldWrites();
  HeldWrites(const HeldWrites&) = delete;
  HeldWrites& operator=(const HeldWrites&) = delete;
  ~HeldWrites();
};

}  // namespace test
