// What an owner keeps for its cached tables beside the caches themselves: the scratch of finds and of fills.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../core/config.hpp"
#include "../../detail/owners/buffer.hpp"
#include "../../detail/owners/scratch_pool.hpp"
#include "../../keys/detail/pins.hpp"
#include "../ops.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The part of an owner that its caches work with.
template <class emb_t>
struct CacheUser {
  const TableSet<emb_t>& tables;
  const MemorySource& source;
  PinBoard& board;
};

/// On a device that never has caches, its calls compile to nothing.
template <class Device>
class OwnedCaches {
 public:
  std::size_t workspace_bytes() const { return found_.bytes() + scratch_.bytes(); }

  /// Allocates what a fill for this many ids needs and, with `finds`, what a lookup does.
  template <class emb_t>
  Status reserve([[maybe_unused]] const CacheUser<emb_t>& user, [[maybe_unused]] std::int64_t ids,
                 [[maybe_unused]] bool finds, [[maybe_unused]] const Device& device) {
    if constexpr (may_cache<Device>) {
      if (!has_caches(user.tables)) return {};
      TBE_DETAIL_TRY(scratch_.use(device, [&](Buffer& buffer) { return fit_fill(user, ids, buffer); }));
      if (finds) return found_.use(device, [&](Buffer& buffer) { return fit_find(user, ids, buffer); });
    }
    return {};
  }

  /// Returns `use(batch)`, once the batch has its slots. It changes no cache.
  template <class Pooling, class emb_t, class index_t, class Use>
  Status with_slots([[maybe_unused]] const CacheUser<emb_t>& user, Batch<index_t> batch,
                    [[maybe_unused]] const Device& device, const Use& use) {
    if constexpr (may_cache<Device>) {
      if (has_caches(user.tables)) {
        return found_.use(device, [&](Buffer& buffer) -> Status {
          TBE_DETAIL_TRY(fit_find(user, size_of(batch.indices), buffer));
          CacheSlots slots(buffer.bytes());
          TBE_DETAIL_TRY(ops::find_slots<Pooling>(user.tables, batch, slots, device));
          batch.slots = &slots;
          return use(batch);
        });
      }
    }
    return use(batch);
  }

  /// Brings in the rows of a batch or a list. A prefetch, which may run beside a step, has `slots` to write.
  template <class emb_t>
  Status fill([[maybe_unused]] const CacheUser<emb_t>& user, [[maybe_unused]] const KeySource& ids,
              [[maybe_unused]] CacheSlots* slots, [[maybe_unused]] const Device& device) {
    if constexpr (may_cache<Device>) {
      if (!has_caches(user.tables)) return {};
      return scratch_.use(device, [&](Buffer& buffer) -> Status {
        TBE_DETAIL_TRY(fit_fill(user, ids.size(), buffer));
        return user.board.with_pinned(queue_of(device), slots == nullptr, [&](const Pinned& pinned) {
          return slots == nullptr ? warm_cache(user.tables, ids, buffer.bytes(), pinned.slots, device)
                                  : fill_cache(user.tables, ids, {*slots, buffer.bytes(), pinned.slots}, device);
        });
      });
    }
    return {};
  }

 private:
  template <class emb_t>
  static Status fit_fill(const CacheUser<emb_t>& user, std::int64_t ids, Buffer& buffer) {
    TBE_DETAIL_TRY(check_count("indices", ids, limits::indices));
    return buffer.reserve(ops::cache_scratch_bytes(user.tables.layout(), ids), user.source,
                          "the scratch of the caches");
  }

  template <class emb_t>
  static Status fit_find(const CacheUser<emb_t>& user, std::int64_t ids, Buffer& buffer) {
    TBE_DETAIL_TRY(check_count("indices", ids, limits::indices));
    return buffer.reserve(slots_bytes(ids, true, false), user.source, "the slots of a batch");
  }

  ScratchPool<Buffer, Device> found_;
  ScratchPool<Buffer, Device> scratch_;
};

}  // namespace detail
TBE_NAMESPACE_END
