// What the owners write their plans, gradients, updates and lists of rows to. Each holds its own device memory.
#pragma once

#include <cstddef>
#include <cstdint>

#include "core/config.hpp"
#include "core/row_update.hpp"
#include "core/sparse_gradient.hpp"
#include "detail/access.hpp"
#include "detail/owners/results.hpp"
#include "detail/owners/workspace.hpp"

TBE_NAMESPACE_BEGIN

/// A plan together with its memory, for an owner's `plan` and `backward`. Reusing one allocates nothing once it has
/// seen the largest batch.
class PlanBuffer {
 private:
  friend detail::Access;
  detail::Workspace contents_;
};

/// What an owner's `sparse_backward` and `merge` write to. Reusing one allocates nothing once it has seen the largest
/// batch.
class GradientBuffer {
 public:
  /// Valid until the buffer is next written. After a call that failed it is empty, and no operation takes it.
  const SparseGradient& view() const { return contents_.view; }
  operator const SparseGradient&() const { return view(); }

 private:
  friend detail::Access;
  detail::GradientMemory contents_;
};

/// A prepared update together with its memory, for an owner's `prepare_update` and `commit`. Reusing one allocates
/// nothing once it has seen the largest update.
class UpdateBuffer {
 public:
  /// The entries of the update; 0 after a preparation that failed.
  std::int64_t size() const { return contents_.update.size(); }

 private:
  friend detail::Access;
  struct Contents {
    detail::Buffer storage;
    PreparedUpdate update;
  } contents_;
};

/// What `EmbeddingBags::changed_rows` writes to: a list sorted by table and row.
class ChangedRows {
 public:
  /// In device memory, for `gather_rows` and `update_rows`. Valid until the list is next written.
  const RowIds<std::int64_t>& ids() const { return contents_.ids; }
  std::size_t size() const { return ids().rows.size(); }
  /// The floats that these rows hold.
  std::size_t value_count() const { return contents_.floats; }

 private:
  friend detail::Access;
  detail::RowList contents_;
};

TBE_NAMESPACE_END
