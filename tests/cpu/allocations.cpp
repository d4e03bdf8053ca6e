#include "allocations.hpp"

#include <malloc.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::size_t> allocations{0};
std::atomic<std::size_t> first_to_fail{SIZE_MAX};
std::atomic<std::size_t> live_bytes{0};
std::atomic<std::size_t> peak_bytes{0};
}  // namespace

std::size_t test::heap_allocations() { return allocations; }

std::size_t test::peak_heap_bytes(const std::function<void()>& call) {
  const std::size_t before = peak_bytes = live_bytes.load();
  call();
  return peak_bytes - before;
}

test::FailingAllocations::FailingAllocations(std::size_t allowed) { first_to_fail = allocations + allowed; }
test::FailingAllocations::~FailingAllocations() { first_to_fail = SIZE_MAX; }

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (allocations++ >= first_to_fail) return nullptr;
  void* memory = std::malloc(bytes == 0 ? 1 : bytes);
  peak_bytes = std::max(peak_bytes.load(), live_bytes += malloc_usable_size(memory));
  return memory;
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept {
  live_bytes -= malloc_usable_size(memory);
  std::free(memory);
}
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { operator delete(memory); }
