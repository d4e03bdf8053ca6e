// Where owners get their memory.
#pragma once

#include "layout.hpp"

TBE_NAMESPACE_BEGIN

/// A source of device memory. `Device::allocator()` gives the default one, to owners and to callers alike.
struct Allocator {
  /// Returns `bytes` of memory at any alignment, or null if there is not enough.
  void* (*allocate)(void* context, std::size_t bytes, Placement placement) = nullptr;
  /// Frees what `allocate` returned, given the same number of bytes.
  void (*deallocate)(void* context, void* memory, std::size_t bytes) = nullptr;
  /// Is passed to the three functions, for your own use.
  void* context = nullptr;
  /// New memory reads as zeros, so that an owner need not touch the pages of a new table.
  bool zeroes = false;
  /// Optional: why `allocate` has just returned null. An ok Status means for lack of memory.
  Status (*failure)(void* context) = nullptr;
};

TBE_NAMESPACE_END
