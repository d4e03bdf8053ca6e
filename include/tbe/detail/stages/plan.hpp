// The stage that groups a batch's ids by row, and the copy that lets a plan outlive its batch.
#pragma once

#include "../kernels/calls.hpp"
#include "check.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// Copies arrays of whole words, on a GPU in one launch.
struct CopyArrays {
  struct Array {
    void* to;
    const void* from;
    std::int64_t words;
  } arrays[5];
  int count = 0;

  /// Takes room for a copy from the arena, and returns it. An array that is absent stays so.
  template <class T>
  const T* add(Arena& arena, const T* from, std::int64_t bytes) {
    void* to = arena.take<std::byte>(bytes);
    arrays[count++] = {to, from, bytes / 4};
    return bytes == 0 ? from : static_cast<const T*>(to);
  }
  IntegerSpan add(Arena& arena, const IntegerSpan& from) {
    return integers_at(add(arena, from.data(), bytes_in(from)), from);
  }

  TBE_HOST_DEVICE void operator()(std::int64_t word) const {
    for (const Array& array : arrays) {
      if (word < array.words)
        static_cast<std::uint32_t*>(array.to)[word] = static_cast<const std::uint32_t*>(array.from)[word];
    }
  }

  template <class Device>
  Status run(const Device& device) const {
    if constexpr (Device::on_host) {
      for (const Array& array : arrays) {
        if (array.words != 0)
          TBE_DETAIL_TRY(device.copy(array.to, array.from, static_cast<std::size_t>(array.words) * 4));
      }
      return {};
    } else {
      std::int64_t longest = 0;
      for (const Array& array : arrays) longest = max(longest, array.words);
      return device.run(ForEachCall<CopyArrays>{longest, *this});
    }
  }
};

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
  return copy.run(device);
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
    TBE_DETAIL_TRY(device.run(tables.layout, PlanCall<Id, Pooling>{lookup, header, Access::storage(result), scratch}));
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
