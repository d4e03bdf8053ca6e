// The shape of a matrix, and a view of one with any row stride.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../detail/integers.hpp"
#include "config.hpp"
#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// Rows by columns. The flat output of a variable batch is one row.
struct Shape {
  std::int64_t rows = 0;
  std::int64_t cols = 0;

  constexpr std::size_t size() const { return static_cast<std::size_t>(rows) * static_cast<std::size_t>(cols); }
  friend constexpr bool operator==(Shape a, Shape b) { return a.rows == b.rows && a.cols == b.cols; }
  friend constexpr bool operator!=(Shape a, Shape b) { return !(a == b); }
};

/// A row-major matrix in the memory of any device. `stride` counts the elements from one row to the next.
template <class T>
struct MatrixView {
  T* data = nullptr;
  std::int64_t rows = 0;
  std::int64_t cols = 0;
  std::int64_t stride = 0;

  constexpr MatrixView() = default;

  template <
      class Rows, class Cols, class Stride,
      std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Cols> && std::is_integral_v<Stride>, int> = 0>
  constexpr MatrixView(T* first, Rows row_count, Cols col_count, Stride row_stride)
      : data(first),
        rows(detail::saturate<std::int64_t>(row_count)),
        cols(detail::saturate<std::int64_t>(col_count)),
        stride(detail::saturate<std::int64_t>(row_stride)) {}

  template <class Rows, class Cols, std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Cols>, int> = 0>
  constexpr MatrixView(T* first, Rows row_count, Cols col_count) : MatrixView(first, row_count, col_count, col_count) {}

  template <class Other, std::enable_if_t<std::is_same_v<const Other, T>, int> = 0>
  constexpr MatrixView(const MatrixView<Other>& other) : MatrixView(other.data, other.rows, other.cols, other.stride) {}

  constexpr Shape shape() const { return {rows, cols}; }
  TBE_HOST_DEVICE constexpr T* row(std::int64_t index) const { return data + index * stride; }
};

TBE_NAMESPACE_END
