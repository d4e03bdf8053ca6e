// An allocator that keeps count, runs out on request, and spoils what it is given back, as a pool's next user would.
#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <limits>

#include "device.hpp"

namespace test {

struct Ledger {
  static constexpr std::size_t no_limit = std::numeric_limits<std::size_t>::max();

  std::size_t allowed = no_limit;  // How many more allocations succeed.
  std::size_t live_bytes = 0;
  int blocks_freed = 0;
  int old_blocks_freed = 0;       // Those that were not in `young`.
  std::array<void*, 64> young{};  // The first blocks that were allocated since this was cleared.

  tbe::Allocator allocator() { return {allocate, deallocate, this}; }

 private:
  static void* allocate(void* context, std::size_t bytes, tbe::Placement placement) {
    Ledger& self = *static_cast<Ledger*>(context);
    if (self.allowed == 0) return nullptr;
    --self.allowed;
    self.live_bytes += bytes;
    void* memory = Device::allocator().allocate(nullptr, bytes, placement);
    if (auto* place = std::find(self.young.begin(), self.young.end(), nullptr); place != self.young.end())
      *place = memory;
    return memory;
  }

  static void deallocate(void* context, void* memory, std::size_t bytes) {
    Ledger& self = *static_cast<Ledger*>(context);
    self.live_bytes -= bytes;
    ++self.blocks_freed;
    self.old_blocks_freed += std::count(self.young.begin(), self.young.end(), memory) == 0 ? 1 : 0;
    const tbe::Span<float> floats(static_cast<float*>(memory), bytes / sizeof(float));
    static_cast<void>(Device().fill(floats, 0));
    static_cast<void>(Device().copy(nullptr, nullptr, 0));
    Device::allocator().deallocate(nullptr, memory, bytes);
  }
};

}  // namespace test
