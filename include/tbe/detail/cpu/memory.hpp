// Host memory for tables. Random row reads are bound by the TLB, so large blocks ask for 2 MiB pages.
#pragma once

#include <cstdlib>

#include "../../core/table_memory.hpp"
#include "abi.hpp"

#ifdef __linux__
#include <sys/mman.h>
#endif

TBE_CPU_NAMESPACE_BEGIN

inline constexpr std::size_t huge_page = std::size_t{2} << 20;

/// Returns zeroed memory.
inline void* allocate(void* /*context*/, std::size_t bytes, Placement /*placement*/) {
#ifdef __linux__
  if (bytes >= huge_page) {
    if (bytes > SIZE_MAX / 2) return nullptr;
    // The kernel need not align a mapping, so take a page too many and trim both ends.
    const std::size_t size = round_up(bytes, huge_page);
    void* mapping = mmap(nullptr, size + huge_page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED) return nullptr;  // NOLINT(performance-no-int-to-ptr): the system's macro
    const auto address = reinterpret_cast<std::uintptr_t>(mapping);
    const std::size_t lead = round_up<std::uintptr_t>(address, huge_page) - address;
    std::byte* memory = static_cast<std::byte*>(mapping) + lead;
    if (lead != 0) munmap(mapping, lead);
    munmap(memory + size, huge_page - lead);
    madvise(memory, size, MADV_HUGEPAGE);
    return memory;
  }
#endif
  return std::calloc(max<std::size_t>(bytes, 1), 1);
}

inline void deallocate(void* /*context*/, void* memory, [[maybe_unused]] std::size_t bytes) {
#ifdef __linux__
  if (bytes >= huge_page) {
    munmap(memory, round_up(bytes, huge_page));
    return;
  }
#endif
  std::free(memory);
}

TBE_CPU_NAMESPACE_END
