// The stage that groups a batch's ids by row, and the copy that lets a plan outlive its batch.
#pragma once

#include "../kernels/calls.hpp"
#include "check.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <class Device>
Status run_copy(const CopyArrays& copy, const Device& device) {
  if constexpr (Device::on_host) {
    for (const CopyArrays::Array& array : copy.arrays)
      if (array.words != 0)
        TBE_DETAIL_TRY(device.copy(array.to, array.from, static_cast<std::size_t>(array.words) * 4));
    return {};
  } else {
    return device.run(ForEachCall<CopyArrays>{copy.threads, copy});
  }
}

/// What follows the device's own part of a Plan's storage under Max: the ids, the offsets, and rows for `locate_keys`.
inline std::size_t max_batch_bytes(const Capacity& capacity) {
  const auto words = static_cast<std::size_t>(2 * capacity.indices + capacity.bags + 1);
  return capacity.max_pooled_dim == 0 ? 0 : words * sizeof(std::int64_t) + 4 * Arena::alignment;
}

/// Copies the batch there. Its `numbers` are then the ids, and its `rows` a second copy for `locate_keys` to replace.
template <class Device>
Status keep_max_batch(const Layout& layout, ResolvedBatch& batch, Span<std::byte> storage, const Device& device) {
  Arena arena = arena_on<Device>(storage);
  CopyArrays copy{};
  arena.take_bytes(device.plan_bytes(layout, batch.capacity));
  batch.rows = copy.add(arena, batch.ids);
  if (layout.has_keys()) batch.numbers = copy.add(arena, batch.ids).data();
  batch.offsets = copy.add(arena, batch.offsets);
  TBE_DETAIL_TRY(arena.check("plan's storage"));
  return run_copy(copy, device);
}

namespace stages {

/// Under Max the plan refers to the batch's rows and offsets.
template <class index_t, class emb_t, class Pooling, class Device>
Status plan(const BoundTables& tables, const ResolvedBatch& batch, Plan& result, Span<std::byte> scratch,
            const Device& device) {
  using Id = std::make_signed_t<index_t>;
  PlanHeader header{batch.geometry, batch.capacity, pools<Pooling>};
  // A GPU's kernels go by the type alone.
  header.scaled = (Device::on_host ? batch.scales : scales<Pooling>) || batch.weights != nullptr;
  header.layout = tables.layout.fingerprint();
  header.most_rows = batch.numbered == nullptr ? 0 : batch.capacity.indices;
  header.max = {batch.rows, batch.offsets, batch.numbers != nullptr ? batch.numbers : batch.rows.data()};
  if (batch.capacity.bags > 0) {
    const Lookup<Id> lookup =
        batch.lookup<Id>(batch.numbered != nullptr ? *batch.numbered : tables.list, header.max.groups);
    TBE_DETAIL_TRY(device.run(tables.layout,
                              calls::Plan<Id, Pooling>{lookup, header, Access::storage(result), scratch, batch.copy}));
    if constexpr (has_max<Pooling>) {
      if (batch.capacity.max_pooled_dim != 0)
        TBE_DETAIL_TRY(device.run(MaxFunctionsCall<Id, TableType<emb_t>, Pooling>{&header.max.functions}));
    }
  }
  Access::contents(result) = header;
  return {};
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
