#pragma once

#include <cstddef>

namespace test {

/// Calls to `operator new` so far, on any thread.
std::size_t heap_allocations();

}  // namespace test
