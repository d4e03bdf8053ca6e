// The scratch that an update of cached tables needs. It is plain C++, so that Meta can size it.
#pragma once

#include <cstdint>

#include "../../core/config.hpp"
#include "../../detail/arena.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// A plan's runs, divided by where their rows are. Both parts have the plan's entries, with no length for the other's.
struct SplitScratch {
  std::uint32_t* slots;
  std::int32_t* in_slots;  // With the runs of tables that have no cache.
  std::int32_t* on_host;

  SplitScratch(Arena& arena, std::int64_t entries)
      : slots(arena.take<std::uint32_t>(entries)),
        in_slots(arena.take<std::int32_t>(entries)),
        on_host(arena.take<std::int32_t>(entries)) {}
};

}  // namespace detail
TBE_NAMESPACE_END
