// The checks of sparse gradients, and the plan that merges them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "../../core/config.hpp"
#include "../../core/sparse_gradient.hpp"
#include "../arena.hpp"
#include "../calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Device>
Status check_sparse(const Layout& layout, const SparseGradient& gradient) {
  const MatrixView<float>& values = gradient.values;
  const std::int64_t capacity = size_of(gradient.tables);
  if (Device::has_data && gradient.count == nullptr)
    return invalid("a sparse gradient has no count: it was never written, or that failed");
  TBE_DETAIL_TRY(check_count("entries of a sparse gradient", capacity, limits::indices));
  if (size_of(gradient.rows) != capacity || values.rows != capacity) {
    return invalid("a sparse gradient has room for {} tables, {} rows and {} rows of values", capacity,
                   gradient.rows.size(), values.rows);
  }
  if (values.cols != layout.max_dim() || values.stride < values.cols) {
    return invalid("a sparse gradient's values have {} columns and stride {}, but the widest table has {}", values.cols,
                   values.stride, layout.max_dim());
  }
  const bool no_arrays =
      lacks_memory(gradient.tables) || lacks_memory(gradient.rows) || (values.data == nullptr && capacity != 0);
  return Device::has_data && no_arrays ? invalid("a sparse gradient has a null pointer") : Status{};
}

inline std::int64_t entries_in(Span<const SparseGradient> gradients) {
  std::int64_t entries = 0;
  for (const SparseGradient& gradient : gradients) entries += min(size_of(gradient.tables), limits::indices + 1);
  return entries;
}

/// Sparse gradients are summed like a batch in which every entry is a bag, so they too have a plan.
struct MergeScratch {
  Capacity capacity;
  Span<std::byte> storage;
  Span<std::byte> scratch;

  template <class Device>
  MergeScratch(Arena& arena, const Layout& layout, std::int64_t entries, const Device& device)
      : capacity{entries, entries, entries * layout.max_dim()},
        storage(arena.take_bytes(device.plan_bytes(layout, capacity))),
        scratch(arena.take_bytes(device.scratch_bytes(layout, capacity))) {}
};

template <class emb_t, class Device>
Status plan_merge(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, Reduction<float>& reduction,
                  const Device& device) {
  const Layout& layout = tables.layout();
  const float* lowest = nullptr;
  for (const SparseGradient& gradient : gradients) {
    TBE_DETAIL_TRY(check_sparse<Device>(layout, gradient));
    if (!gradient.tables.empty() && (lowest == nullptr || std::less<>()(gradient.values.data, lowest)))
      lowest = gradient.values.data;
  }
  TBE_DETAIL_TRY(check_count("entries of sparse gradients", entries_in(gradients), limits::indices));
  Arena arena = arena_on<Device>(reduction.scratch);
  const MergeScratch parts(arena, layout, entries_in(gradients), device);
  TBE_DETAIL_TRY(arena.check("scratch"));
  PlanHeader header;
  header.capacity = parts.capacity;
  header.geometry.variable = true;
  header.merges = true;
  reduction = {Access::contents(tables).list, header, parts.storage, lowest, parts.scratch};
  return device.run(layout, MergePlanCall{reduction, gradients});
}

template <class Device>
Status check_room(const Layout& layout, const SparseGradient& result, std::int64_t entries) {
  TBE_DETAIL_TRY(check_sparse<Device>(layout, result));
  const std::int64_t needed = min(entries, layout.rows_before(layout.table_count()));
  return size_of(result.tables) >= needed
             ? Status{}
             : invalid("the sparse gradient has room for {} entries, but may need {}", result.tables.size(), needed);
}

inline Status check_apart(Span<const SparseGradient> gradients, const SparseGradient& result) {
  for (const SparseGradient& gradient : gradients) {
    if (result.count != nullptr && gradient.count == result.count)
      return invalid("a merge cannot write to one of its own gradients");
  }
  return {};
}

}  // namespace detail
TBE_NAMESPACE_END
