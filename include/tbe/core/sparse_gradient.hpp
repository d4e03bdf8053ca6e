// The gradient of the tables, as a value.
#pragma once

#include "matrix_view.hpp"

TBE_NAMESPACE_BEGIN

/// Views of device memory: one entry for each row that has a gradient. Its arrays have one capacity, in entries.
///
/// In the *padded* form, every entry has a row of floats as wide as the widest table. In the *compact* form, which has
/// `starts`, an entry has only as many floats as its table is wide. Every call takes either.
///
/// The library writes entries sorted by table and row, each row once. It reads them in any order and adds up repeats,
/// so gradients gathered from other processes can be laid end to end.
struct SparseGradient {
  /// The count that `clip_by_norm` leaves if the norm is NaN or infinite. `apply` then skips its update and counts it
  /// as skipped, and `merge` gives its result the same count.
  static constexpr std::int32_t not_finite = -2;

  Span<std::int32_t> tables;  ///< For each entry, its table's place in the layout.
  Span<std::int64_t> rows;    ///< For each entry, its row in that table.
  /// Padded: a row for each entry, which ends in zeros if its table is narrower. Compact: one row with all values.
  MatrixView<float> values;
  /// Points to the number of entries in use, or to -1 if the batch had a fault. An update then changes nothing.
  std::int32_t* count = nullptr;
  /// Only in the compact form: for each entry, the column of `values` at which its floats start. Entries must not
  /// overlap. The library writes them end to end.
  Span<std::int64_t> starts{};

  /// Says that `prefetch` has counted the keys of its batch as a step, so that `apply` must not count them again.
  bool prefetched = false;
  /// Null in a gradient of your own. In a GradientBuffer of keyed tables it has a byte for each entry, which says
  /// whether the lookup read the key's row, and so whether `apply` trains it.
  std::uint8_t* marks = nullptr;
};

/// Makes a GradientBuffer hold its gradients in the compact form of SparseGradient.
struct Compact {
  /// Room for the values of each gradient; one that needs more is a fault. With 0 the buffer grows to fit instead. On
  /// CUDA, unless a graph is being captured, `sparse_backward` may then wait to learn the size of its result.
  std::int64_t floats = 0;
};

/// Makes `clip_by_norm` multiply a gradient by `max_norm / norm` if its Euclidean norm is greater than `max_norm`.
struct NormClip {
  float max_norm = 1;  ///< The greatest norm that is left as it is.
  /// Optional, in device memory: the squared norm of the model's other gradients, which is added to this gradient's.
  const float* other_squares = nullptr;
  /// Optional, in device memory: receives the factor that was applied, or 1, so that you can scale those other
  /// gradients by it. It is NaN if the norm is not finite.
  float* factor = nullptr;
  /// Optional, in device memory: the norms of all parts of a model's gradient, such as `gradient_norm` gives. This
  /// gradient's must be among them, since it is then not taken again.
  Span<const double> norms{};
};

TBE_NAMESPACE_END
