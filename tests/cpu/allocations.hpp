#pragma once

#include <cstddef>
#include <functional>

namespace test {

/// Calls to `operator new` so far, on any thread.
std::size_t heap_allocations();

/// The most that `operator new` has handed out at one time during a call, above what it had before.
std::size_t peak_heap_bytes(const std::function<void()>& call);

/// While it lasts, `operator new` succeeds only `allowed` more times.
class FailingAllocations {
 public:
  explicit FailingAllocations(std::size_t allowed);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();
};

}  // namespace test
