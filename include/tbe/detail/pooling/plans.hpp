// What a plan under Max has beside the device's own part.
#pragma once

#include <cstddef>
#include <cstdint>

#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../core/plan.hpp"
#include "../arena.hpp"
#include "calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The copy of the batch, which follows the device's own part of a plan's storage.
struct KeptArrays : KeptBatch {
  KeptArrays(Arena& arena, const Capacity& capacity)
      : KeptBatch{arena.take<std::int64_t>(capacity.indices), arena.take<std::int64_t>(capacity.bags + 1),
                  arena.take<std::uint32_t>(capacity.indices)} {}
};

inline std::size_t kept_bytes(const Capacity& capacity) {
  return capacity.max_pooled_dim == 0 ? 0 : bytes_for<KeptArrays>(capacity);
}

/// Runs a plan's call, and then keeps its batch if Max pools any feature. `header` is the plan's own.
template <class emb_t, class index_t, class Pooling, class Device>
Status plan_and_keep(const Layout& layout, const PlanCall<index_t, Pooling>& call, PlanHeader& header,
                     const Device& device) {
  const std::size_t own_bytes = device.plan_bytes(layout, header.capacity);
  TBE_DETAIL_TRY(check_bytes("plan's storage", call.storage.size(), own_bytes + kept_bytes(header.capacity)));
  TBE_DETAIL_TRY(device.run(layout, call));
  if (header.capacity.max_pooled_dim == 0 || !Device::has_data) return {};
  Arena arena({call.storage.data() + own_bytes, call.storage.size() - own_bytes});
  const KeptArrays arrays(arena, header.capacity);
  header.kept = {arrays.ids, arrays.offsets, arrays.numbers};
  return device.run(layout, KeepCall<index_t, emb_t, Pooling>{call.lookup, &header.kept});
}

}  // namespace detail
TBE_NAMESPACE_END
