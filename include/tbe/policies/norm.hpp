// The Euclidean norm of a row, for optimizers. The plain root of a sum of squares is infinite for elements past 2e19,
// and zero for those under 1e-23.
#pragma once

#include "optimizer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The norm of a row whose elements were first multiplied by a power of two, which is 1 unless they are extreme.
struct ScaledNorm {
  float scaled = 0;
  float scale = 1;
  float unit = 1;  // 1 / scale

  TBE_HOST_DEVICE float value() const { return scaled * unit; }
};

/// It loops so that the pass is compiled once. Ordinary rows take it once, and no row more than twice.
template <class Row>
TBE_HOST_DEVICE ScaledNorm scaled_norm(Row& row) {
  for (ScaledNorm norm;;) {
    const float scale = norm.scale;
    const float squares = sum([=](auto x) TBE_INLINE_LAMBDA { return (x * scale) * (x * scale); }, row);
    if (TBE_DETAIL_LIKELY(scale != 1 || (squares >= 0x1p-100F && squares <= 0x1p126F)))
      return {sqrt(squares), scale, norm.unit};
    norm = squares < 1 ? ScaledNorm{0, 0x1p90F, 0x1p-90F} : ScaledNorm{0, 0x1p-76F, 0x1p76F};
  }
}

}  // namespace detail

/// The Euclidean norm of a row. It is right for elements of any size, as long as a float can hold the norm itself.
template <class Row>
TBE_HOST_DEVICE float norm_of(Row& row) {
  return detail::scaled_norm(row).value();
}

/// Scales a row down to the Euclidean norm `limit` if it is longer. Its elements may be of any finite size.
template <class Row>
TBE_HOST_DEVICE void limit_norm(Row& row, float limit) {
  const detail::ScaledNorm norm = detail::scaled_norm(row);
  if (!(norm.value() > limit)) return;
  const float factor = limit / norm.scaled;
  for_each([=](auto& x) TBE_INLINE_LAMBDA { x = x * norm.scale * factor; }, row);
}

TBE_NAMESPACE_END
