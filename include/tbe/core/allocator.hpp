// Where owners get their memory.
#pragma once

#include <cstddef>

#include "config.hpp"
#include "layout.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// A source of device memory. `Device::allocator()` gives the default one, to owners and to callers alike.
struct Allocator {
  /// Returns null if there is not enough. The memory may have any alignment.
  void* (*allocate)(void* context, std::size_t bytes, Placement placement) = nullptr;
  void (*deallocate)(void* context, void* memory, std::size_t bytes) = nullptr;
  void* context = nullptr;
  /// New memory reads as zeros, so that an owner need not touch the pages of a new table.
  bool zeroes = false;
  /// Optional: why `allocate` has just returned null. An ok Status means for lack of memory.
  Status (*failure)(void* context) = nullptr;
};

TBE_NAMESPACE_END
