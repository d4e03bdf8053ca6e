// What the owners write their plans, gradients, updates and lists of rows to. Each holds its own device memory,
// and is as new once it has been moved from.
#pragma once

#include <iterator>

#include "detail/model/plans.hpp"
#include "detail/model/results.hpp"
#include "error.hpp"

TBE_NAMESPACE_BEGIN

/// The plan of one batch together with its memory and a copy of the batch. An owner's `plan`, `prefetch` or `forward`
/// fills it, and every call that takes a batch takes it instead. Reusing one allocates nothing once it has seen the
/// largest batch. It can be moved but not copied.
class PlanBuffer {
 public:
  /// Drops the plan and keeps the memory. The keys and cached rows of a prefetched plan may then be evicted again, as
  /// they may once its buffer is reused or destroyed. If a graph has captured a step of those tables, it waits for the
  /// device.
  void clear() {
    if (contents_ != nullptr) contents_->clear(/*empties_seat=*/true);
  }

 private:
  friend detail::Access;

  std::unique_ptr<detail::PlanState> contents_;
};

/// A SparseGradient together with its memory. An owner's `sparse_backward` and `merge` fill it. Reusing one allocates
/// nothing once it has seen the largest batch. It can be moved but not copied.
class GradientBuffer {
 public:
  /// A buffer for the padded form, which has room for a row of the widest table for each id of a batch.
  GradientBuffer() = default;
  /// A buffer for the compact form, which is about the size of its values.
  explicit GradientBuffer(Compact form) : contents_(detail::GradientMemory(form)) {}

  /// The gradient, which is valid until the buffer is next written. After a call that failed it is empty, and no
  /// operation takes it. The first call may have to write these arrays, and then waits until they are ready. From then
  /// on the buffer writes them at once.
  /// @throws Error If memory runs out for that.
  TBE_DETAIL_ERROR_ABI const SparseGradient& view() const {
    check(detail::without_throwing([&] { return contents_.write_out(); }));
    return contents_.arrays();
  }
  /// Lets a buffer stand wherever a SparseGradient is wanted.
  TBE_DETAIL_ERROR_ABI operator const SparseGradient&() const { return view(); }

 private:
  friend detail::Access;
  friend detail::ListedGradient;
  mutable detail::EmptiedByMove<detail::GradientMemory> contents_;
};

/// @cond
inline detail::ListedGradient::ListedGradient(const GradientBuffer& given) : buffer(&given.contents_) {}
/// @endcond

/// An argument that takes one sparse gradient or several: a SparseGradient, a GradientBuffer, a braced list of those
/// such as `{first, second}`, or a container of SparseGradient. It refers to them, so it must not outlive the call.
class GradientList {
 public:
  /// Views a list in host memory, given as for a Span.
  template <class... Arguments,
            std::enable_if_t<std::is_constructible_v<Span<const SparseGradient>, Arguments...>, int> = 0>
  GradientList(Arguments&&... several) : contents_{Span<const SparseGradient>(std::forward<Arguments>(several)...)} {}
  /// Views one gradient.
  GradientList(const SparseGradient& one) : contents_{{&one, 1}} {}
  /// Refers to one buffer.
  GradientList(const GradientBuffer& one) : contents_{{}, {}, one} {}
  /// @cond An element of a braced list converts from either kind, and programs never spell its type.
  GradientList(std::initializer_list<detail::ListedGradient> list) : contents_{{}, {std::data(list), list.size()}} {}
  /// @endcond

 private:
  friend detail::Access;
  detail::GradientArguments contents_;
};

/// A prepared in-place update together with its memory. An owner's `prepare_update` fills it, and `commit` takes it.
/// Reusing one allocates nothing once it has seen the largest update. It can be moved but not copied.
class UpdateBuffer {
 public:
  /// The entries of the update, including dropped and duplicate ones. It is 0 after a preparation that failed.
  std::int64_t size() const { return contents_.update.size(); }

 private:
  friend detail::Access;
  detail::EmptiedByMove<detail::UpdateMemory> contents_;
};

/// A list of rows, sorted by table and row, that `EmbeddingBags::changed_rows` fills. A keyed table's rows are named by
/// their keys. It can be moved but not copied.
class ChangedRows {
 public:
  /// The rows, in device memory, for `gather_rows` and `update_rows`. They are valid until the list is next written.
  const RowIds<std::int64_t>& ids() const { return contents_.ids; }
  /// The keys that keyed tables have lost, in device memory, for `erase`. None of them is among `ids`. Erase them from
  /// a server first, so that it has room for the new keys.
  const RowIds<std::int64_t>& erased() const { return contents_.erased; }
  /// The number of rows.
  std::size_t size() const { return ids().rows.size(); }
  /// The number of floats that these rows hold together.
  std::size_t value_count() const { return contents_.floats; }

 private:
  friend detail::Access;
  detail::EmptiedByMove<detail::RowList> contents_;
};

TBE_NAMESPACE_END
