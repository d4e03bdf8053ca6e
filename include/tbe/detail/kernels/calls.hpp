// What an operation hands to its device, once the arguments have been checked. Kernels take these by value.
#pragma once

#include "../../core/plan.hpp"
#include "../base/arena.hpp"
#include "../tables/lookup.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Copies arrays of whole words, on a GPU in one launch.
struct CopyArrays {
  struct alignas(16) Quad {
    std::uint32_t words[4];
  };
  struct Array {
    void* to;
    const void* from;
    std::int64_t words;
  } arrays[5];
  int count = 0;
  std::int64_t threads = 0;  // That share the work on a GPU.

  /// Takes room for a copy from the arena, and returns it. An array that is absent stays so.
  template <class T>
  const T* add(Arena& arena, const T* from, std::int64_t bytes) {
    void* to = arena.take<std::byte>(bytes);
    arrays[count++] = {to, from, bytes / 4};
    threads = max(threads, divide_up<std::int64_t>(bytes, 128));
    return bytes == 0 ? from : static_cast<const T*>(to);
  }
  IntegerSpan add(Arena& arena, const IntegerSpan& from) {
    return integers_at(add(arena, from.data(), bytes_in(from)), from);
  }

  /// The targets are aligned, and the sources usually are.
  TBE_HOST_DEVICE void operator()(std::int64_t thread) const {
    for (const Array& array : Span(&arrays[0], count)) {
      const std::int64_t quads = reinterpret_cast<std::uintptr_t>(array.from) % sizeof(Quad) == 0 ? array.words / 4 : 0;
      for (std::int64_t i = thread; i < quads; i += threads)
        static_cast<Quad*>(array.to)[i] = static_cast<const Quad*>(array.from)[i];
      for (std::int64_t i = 4 * quads + thread; i < array.words; i += threads)
        static_cast<std::uint32_t*>(array.to)[i] = static_cast<const std::uint32_t*>(array.from)[i];
    }
  }
};

template <class index_t, class emb_t, class grad_t, class Pooling>
struct WeightGradientCall {
  Lookup<index_t> lookup;
  const grad_t* gradient;
  const std::int32_t* wanted;  // For each feature; null means all.
  std::int64_t gradient_elements;
  float* output;
};

struct KeptSum;
/// On a GPU, the type of the gradient of a reduction whose `kept` is set.
struct Unwritten;

/// A plan, and the gradient to sum along it.
template <class grad_t>
struct Reduction {
  TableList tables;
  PlanHeader plan;
  Span<std::byte> plan_storage;
  const grad_t* gradient;
  Span<std::byte> scratch;
  const KeptSum* kept = nullptr;  // If it is set, it stands for the gradient, and on the CPU perhaps for the plan.

  Reduction<Unwritten> unwritten() const { return {tables, plan, plan_storage, nullptr, scratch, kept}; }
};

}  // namespace detail

// A device of one's own names these three, but reads them only through the functions of calls.hpp.
namespace calls {

template <class index_t, class emb_t, class out_t, class Pooling>
struct Forward {
  detail::Lookup<index_t> lookup;
  out_t* output;
  std::int64_t output_elements;  // Those that this batch writes.
};

template <class index_t, class Pooling>
struct Plan {
  detail::Lookup<index_t> lookup;
  detail::PlanHeader header;
  Span<std::byte> storage;
  Span<std::byte> scratch;
  const detail::CopyArrays* copy;  // Only for Cuda, whose first kernel also makes the copy of the batch.
};

template <class emb_t, class grad_t, class Optimizer>
struct Backward {
  detail::Reduction<grad_t> reduction;
  Optimizer optimizer;
  bool marks_changes;  // Some table records its changed rows.
};

}  // namespace calls

namespace detail {

/// Asks a device for `MaxBatch::functions`.
template <class index_t, class emb_t, class Pooling>
struct MaxFunctionsCall {
  const void** functions;
};

/// The batch in which a plan's maxima are found. Its faults are the plan's to report.
template <class index_t>
Lookup<index_t> max_lookup(const TableList& tables, const PlanHeader& plan) {
  const auto* rows = static_cast<const index_t*>(plan.max.rows.data());
  return {tables, plan.geometry.bags, rows, plan.capacity.indices, plan.max.offsets, nullptr, Bounds::skip};
}

template <class grad_t>
struct FiniteCall {
  MatrixView<const grad_t> gradient;
  StepRecord* step;
};

}  // namespace detail
TBE_NAMESPACE_END
