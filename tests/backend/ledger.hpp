// An allocator that keeps count, runs out on request, and spoils what it is given back, as a pool's next user would.
#pragma once

#include <cstddef>
#include <limits>

#include "device.hpp"

namespace test {

struct Ledger {
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  std::size_t allowed = no_limit;  // How many more allocations succeed.
  std::size_t live_bytes = 0;
  int blocks_freed = 0;

  tbe::Allocator allocator() { return {allocate, deallocate, this}; }

 private:
  static void* allocate(void* context, std::size_t bytes, tbe::Placement placement) {
    Ledger& self = *static_cast<Ledger*>(context);
    if (self.allowed == 0) return nullptr;
    --self.allowed;
    self.live_bytes += bytes;
    return Device::allocator().allocate(nullptr, bytes, placement);
  }

  static void deallocate(void* context, void* memory, std::size_t bytes) {
    Ledger& self = *static_cast<Ledger*>(context);
    self.live_bytes -= bytes;
    ++self.blocks_freed;
    const tbe::Span<float> floats(static_cast<float*>(memory), bytes / sizeof(float));
    static_cast<void>(Device().fill(floats, 0));
    static_cast<void>(Device().copy(nullptr, nullptr, 0));
    Device::allocator().deallocate(nullptr, memory, bytes);
  }
};

}  // namespace test
