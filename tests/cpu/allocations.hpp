#pragma once

#include <cstddef>

namespace test {

/// Calls to `operator new` so far, on any thread.
std::size_t heap_allocations();

/// While it lasts, `operator new` succeeds only `allowed` more times.
class FailingAllocations {
 public:
  explicit FailingAllocations(std::size_t allowed);
  FailingAllocations(const FailingAllocations&) = delete;
  FailingAllocations& operator=(const FailingAllocations&) = delete;
  ~FailingAllocations();
};

}  // namespace test
