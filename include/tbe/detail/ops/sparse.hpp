// The checks of sparse gradients, and the plan that merges them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>

#include "../../core/config.hpp"
#include "../../core/sparse_gradient.hpp"
#include "../../keys/detail/gradients.hpp"
#include "../../policies/optimizer.hpp"
#include "../arena.hpp"
#include "../sparse_calls.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

inline Status check_padded(const Layout& layout, const SparseGradient& gradient) {
  const MatrixView<float>& values = gradient.values;
  if (gradient.rows.size() != gradient.tables.size() || values.rows != size_of(gradient.tables)) {
    return invalid("a sparse gradient has room for {} tables, {} rows and {} rows of values", gradient.tables.size(),
                   gradient.rows.size(), values.rows);
  }
  if (values.cols == layout.max_dim() && values.stride >= values.cols) return {};
  return invalid("a sparse gradient's values have {} columns and stride {}, but the widest table has {}", values.cols,
                 values.stride, layout.max_dim());
}

inline Status check_compact(const SparseGradient& gradient) {
  if (gradient.rows.size() != gradient.tables.size() || gradient.starts.size() != gradient.tables.size()) {
    return invalid("a sparse gradient has room for {} tables, {} rows and {} starts", gradient.tables.size(),
                   gradient.rows.size(), gradient.starts.size());
  }
  if (gradient.values.rows != 1)
    return invalid("a compact gradient's values must be one row, but they have {}", gradient.values.rows);
  return check_count("values of a sparse gradient", gradient.values.cols, limits::weights);
}

template <class Device>
Status check_sparse(const Layout& layout, const SparseGradient& gradient) {
  const std::int64_t capacity = size_of(gradient.tables);
  if (Device::has_data && gradient.count == nullptr)
    return invalid("a sparse gradient has no count: it was never written, or that failed");
  TBE_DETAIL_TRY(check_count("entries of a sparse gradient", capacity, limits::indices));
  // With no room for an entry, the two forms cannot be told apart.
  if (capacity == 0 && gradient.rows.empty() && gradient.starts.empty()) return {};
  TBE_DETAIL_TRY(is_compact(gradient) ? check_compact(gradient) : check_padded(layout, gradient));
  const bool no_arrays = lacks_memory(gradient.tables) || lacks_memory(gradient.rows) ||
                         lacks_memory(gradient.starts) || (gradient.values.data == nullptr && floats_in(gradient) != 0);
  return Device::has_data && no_arrays ? invalid("a sparse gradient has a null pointer") : Status{};
}

inline std::int64_t entries_in(Span<const SparseGradient> gradients) {
  std::int64_t entries = 0;
  for (const SparseGradient& gradient : gradients) entries += min(size_of(gradient.tables), limits::indices + 1);
  return entries;
}

/// The most floats that the entries of these gradients can have. It takes gradients that have not been checked.
inline std::int64_t floats_in(const Layout& layout, Span<const SparseGradient> gradients) {
  std::int64_t floats = 0;
  for (const SparseGradient& gradient : gradients) {
    const std::int64_t padded = min(size_of(gradient.tables), limits::indices) * layout.max_dim();
    floats += is_compact(gradient) ? min(max<std::int64_t>(gradient.values.cols, 0), padded) : padded;
  }
  return floats;
}

/// The most distinct rows among this many ids.
inline std::int64_t most_entries(const Layout& layout, std::int64_t ids) {
  return min(ids, layout.rows_before(layout.table_count()));
}

/// The most floats in this many distinct rows: those of the widest tables first.
inline std::int64_t most_floats(const Layout& layout, std::int64_t entries) {
  std::int64_t floats = 0;
  for (int dim = layout.max_dim(); dim != 0 && entries != 0;) {
    int narrower = 0;
    for (const Table& table : layout.tables()) {
      const std::int64_t taken = table.dim == dim ? min(entries, table.rows) : 0;
      floats += taken * dim;
      entries -= taken;
      if (table.dim < dim) narrower = max(narrower, table.dim);
    }
    dim = narrower;
  }
  return floats;
}

/// Sparse gradients are summed like a batch in which every entry is a bag, so they too have a plan.
struct MergeScratch {
  Capacity capacity;
  std::int32_t* not_finite;
  Span<std::byte> storage;
  Span<std::byte> scratch;
  KeyList keys;

  template <class Device>
  MergeScratch(Arena& arena, const Layout& layout, std::int64_t entries, std::int64_t floats, const Device& device)
      : capacity{entries, entries, floats},
        not_finite(arena.take<std::int32_t>(1)),
        storage(arena.take_bytes(device.plan_bytes(layout, capacity))),
        scratch(arena.take_bytes(device.scratch_bytes(layout, capacity))),
        keys(layout.has_keys() ? KeyList(arena, layout, entries) : KeyList()) {}
};

/// An update is told of a gradient that is not finite through its skip flag, and a sparse result through a flag of its
/// own. A dense result has no way to show it.
template <class emb_t, class grad_t, class Optimizer, class Device>
Status flag_for(BackwardCall<emb_t, grad_t, Optimizer>& call, std::int32_t*& flag, const Device& /*device*/) {
  if (Device::has_data) flag = &call.reduction.tables.step->skip;
  return {};
}

template <class Device>
Status flag_for(StoreCall<float>& call, std::int32_t*& flag, const Device& device) {
  if (call.store.sparse.count == nullptr) flag = nullptr;
  call.store.not_finite = flag;
  const std::int32_t clear = 0;
  return flag == nullptr ? Status{} : device.upload(flag, &clear, sizeof clear);
}

/// Plans the reduction of `call`, whose scratch is set. `resolve_keys` is one of those in keys/detail/gradients.hpp.
template <class emb_t, class Call, class ResolveKeys, class Device>
Status plan_merge(const TableSet<emb_t>& tables, Span<const SparseGradient> gradients, Call& call,
                  const ResolveKeys& resolve_keys, const Device& device) {
  Reduction<float>& reduction = call.reduction;
  const Layout& layout = tables.layout();
  const float* lowest = nullptr;
  for (const SparseGradient& gradient : gradients) {
    TBE_DETAIL_TRY(check_sparse<Device>(layout, gradient));
    if (!gradient.tables.empty() && (lowest == nullptr || std::less<>()(gradient.values.data, lowest)))
      lowest = gradient.values.data;
  }
  TBE_DETAIL_TRY(check_count("entries of sparse gradients", entries_in(gradients), limits::indices));
  Arena arena = arena_on<Device>(reduction.scratch);
  const MergeScratch parts(arena, layout, entries_in(gradients), floats_in(layout, gradients), device);
  TBE_DETAIL_TRY(arena.check("scratch"));
  PlanHeader header;
  header.capacity = parts.capacity;
  header.geometry.variable = true;
  header.merges = true;
  reduction = {Access::contents(tables).list, header, parts.storage, lowest, parts.scratch};
  MergePlanCall planning{reduction, gradients, parts.not_finite, parts.keys.rows};
  if (layout.has_keys()) {
    TBE_DETAIL_TRY(list_entries(reduction.tables, gradients, parts.keys, device));
    TBE_DETAIL_TRY(resolve_keys(parts.keys, entries_in(gradients), device));
  }
  TBE_DETAIL_TRY(flag_for(call, planning.not_finite, device));
  return device.run(layout, planning);
}

template <class Device>
Status check_room(const Layout& layout, const SparseGradient& result, std::int64_t entries) {
  TBE_DETAIL_TRY(check_sparse<Device>(layout, result));
  const std::int64_t needed = most_entries(layout, entries);
  return size_of(result.tables) >= needed
             ? Status{}
             : invalid("the sparse gradient has room for {} entries, but may need {}", result.tables.size(), needed);
}

/// Takes a call that lacks only its scratch.
template <class Device>
Status run_norm(const Layout& layout, NormCall call, Span<std::byte> scratch, const Device& device) {
  TBE_DETAIL_TRY(check_sparse<Device>(layout, call.gradient));
  TBE_DETAIL_TRY(check_settings({{"max_norm", call.clip.max_norm}}));
  if (missing<Device>(call.clip.norms)) return invalid("the norms are a null pointer");
  Arena arena = arena_on<Device>(scratch);
  call.sums = arena.take<double>(NormCall::slices);
  TBE_DETAIL_TRY(arena.check("scratch"));
  return device.run(layout, call);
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
