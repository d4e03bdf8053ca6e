// Where the rows of one batch are, in tables that are cached.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../core/config.hpp"
#include "../core/span.hpp"
#include "../detail/access.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// What the host knows of a batch's slots.
struct SlotsHeader {
  const void* tables = nullptr;  // The metadata of their set; null until they are written.
  std::int64_t ids = 0;
  bool wide = false;    // They have 64 bits each.
  bool filled = false;  // They come from a fill, and so can be pinned.
  const void* slots = nullptr;
};

}  // namespace detail

/// For each id of a batch, the slot of the cache that holds its row, if one does: an opaque view of the caller's device
/// memory, which `ops::find_slots` or `ops::fill_cache` writes. It does not refer to the batch.
class CacheSlots {
 public:
  /// Slots with no memory.
  CacheSlots() = default;
  /// Empty slots in `storage`, which is device memory of at least `ops::slots_bytes`.
  explicit CacheSlots(Span<std::byte> storage) : storage_(storage) {}

 private:
  friend detail::Access;

  Span<std::byte> storage_;
  detail::SlotsHeader contents_;
};

TBE_NAMESPACE_END
