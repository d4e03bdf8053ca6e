// The gradient of the tables, as a value.
#pragma once

#include <cmath>
#include <cstdint>

#include "config.hpp"
#include "matrix_view.hpp"
#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// Views of device memory: one entry for each row that has a gradient. The three arrays have one capacity.
///
/// The library writes entries sorted by table and row, each row once. It reads them in any order and adds up repeats,
/// so gradients gathered from other processes can be laid end to end.
struct SparseGradient {
  /// For each entry, its table's place in the layout.
  Span<std::int32_t> tables;
  /// For each entry, its row in that table.
  Span<std::int64_t> rows;
  /// For each entry, a row of floats as wide as the widest table. A narrower table's entries end in zeros.
  MatrixView<float> values;
  /// Points to the number of entries in use. That is -1 if the batch had a fault, and an update with such a gradient
  /// changes nothing.
  std::int32_t* count = nullptr;
};

/// The settings of `clip_by_norm`, which multiplies a gradient by `max_norm / norm` if its Euclidean norm is greater
/// than `max_norm`.
struct NormClip {
  /// The greatest norm that is left as it is.
  float max_norm = 1;
  /// Optional, in device memory: the squared norm of the model's other gradients, which is added to this gradient's
  /// before the root is taken.
  const float* other_squares = nullptr;
  /// Optional, in device memory: receives the factor that was applied, or 1, so that you can scale those other
  /// gradients by it.
  float* factor = nullptr;
};

namespace detail {

TBE_HOST_DEVICE float clip_factor(const NormClip& clip, double squares) {
  const double norm = ::sqrt(squares + (clip.other_squares == nullptr ? 0 : *clip.other_squares));
  return norm > clip.max_norm ? static_cast<float>(clip.max_norm / norm) : 1.0F;
}

}  // namespace detail
TBE_NAMESPACE_END
