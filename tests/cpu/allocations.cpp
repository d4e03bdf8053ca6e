#include "allocations.hpp"

#include <atomic>
#include <cstdint>
#include <cstdlib>
#include <new>

namespace {
std::atomic<std::size_t> allocations{0};
std::atomic<std::size_t> first_to_fail{SIZE_MAX};
}  // namespace

std::size_t test::heap_allocations() { return allocations; }

test::FailingAllocations::FailingAllocations(std::size_t allowed) { first_to_fail = allocations + allowed; }
test::FailingAllocations::~FailingAllocations() { first_to_fail = SIZE_MAX; }

void* operator new(std::size_t bytes, const std::nothrow_t& /*tag*/) noexcept {
  if (allocations++ >= first_to_fail) return nullptr;
  return std::malloc(bytes == 0 ? 1 : bytes);
}

void* operator new(std::size_t bytes) {
  if (void* memory = operator new(bytes, std::nothrow)) return memory;
  throw std::bad_alloc();
}

void operator delete(void* memory) noexcept { std::free(memory); }
void operator delete(void* memory, std::size_t /*bytes*/) noexcept { std::free(memory); }
