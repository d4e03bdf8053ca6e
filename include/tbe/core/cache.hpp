// What a table's row cache has done, and where it has the rows of a batch.
#pragma once

#include "../detail/base/access.hpp"

TBE_NAMESPACE_BEGIN

/// The work of a table's cache since it was made. An id counts once for each time that it is prefetched, trained on
/// without a prefetch, or looked up in a quantized table without one. Ids that name no row do not count.
struct CacheCounts {
  std::uint64_t hits = 0;    ///< The ids whose row was in the cache, or was loaded for an earlier id of the same batch.
  std::uint64_t misses = 0;  ///< The other ids, each of which sent to the host for its row.
  std::uint64_t loads = 0;   ///< The rows that were brought into the cache, for a miss or by warming.
  /// The changed rows that were copied to the host, when they lost their slot or were flushed.
  std::uint64_t write_backs = 0;
  std::uint64_t refused = 0;  ///< The times that a call found no slot for a row, which then stayed on the host.

  /// The share of the ids that were hits, or 0 before there are any.
  double hit_rate() const { return hits == 0 ? 0 : static_cast<double>(hits) / static_cast<double>(hits + misses); }

  /// Adds the counts of another table.
  CacheCounts& operator+=(const CacheCounts& other) {
    hits += other.hits;
    misses += other.misses;
    loads += other.loads;
    write_backs += other.write_backs;
    refused += other.refused;
    return *this;
  }
};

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
