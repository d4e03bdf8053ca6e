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
  Span<std::int32_t> tables;
  Span<std::int64_t> rows;
  /// As wide as the widest table. A narrower table's entries end in zeros.
  MatrixView<float> values;
  /// The entries in use. It is -1 if the batch had a fault, and an update with such a gradient changes nothing.
  std::int32_t* count = nullptr;
};

/// Scales a gradient down to `max_norm` if it is longer.
struct NormClip {
  float max_norm = 1;
  /// Optional, on the device: the squared norm of the model's other gradients, to be counted in.
  const float* other_squares = nullptr;
  /// Optional, on the device: receives the factor that was applied, for those others.
  float* factor = nullptr;
};

namespace detail {

TBE_HOST_DEVICE float clip_factor(const NormClip& clip, double squares) {
  const double norm = ::sqrt(squares + (clip.other_squares == nullptr ? 0 : *clip.other_squares));
  return norm > clip.max_norm ? static_cast<float>(clip.max_norm / norm) : 1.0F;
}

}  // namespace detail
TBE_NAMESPACE_END
