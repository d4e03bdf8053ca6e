// The shape of a matrix, and a view of one with any row stride.
#pragma once

#include "span.hpp"

TBE_NAMESPACE_BEGIN

/// Rows by columns. The flat output of a variable batch is one row.
struct Shape {
  std::int64_t rows = 0;  ///< The number of rows.
  std::int64_t cols = 0;  ///< The number of columns.

  /// The number of elements.
  constexpr std::size_t size() const { return static_cast<std::size_t>(rows) * static_cast<std::size_t>(cols); }
  /// Whether both the rows and the columns are equal.
  friend constexpr bool operator==(Shape a, Shape b) { return a.rows == b.rows && a.cols == b.cols; }
  /// Whether the rows or the columns differ.
  friend constexpr bool operator!=(Shape a, Shape b) { return !(a == b); }
};

/// A view of a row-major matrix in the memory of any device. It owns nothing.
template <class T>
struct MatrixView {
  T* data = nullptr;        ///< The first element.
  std::int64_t rows = 0;    ///< The number of rows.
  std::int64_t cols = 0;    ///< The number of columns.
  std::int64_t stride = 0;  ///< The elements from the start of one row to the start of the next.

  /// An empty view.
  constexpr MatrixView() = default;

  /// Views rows that start `row_stride` elements apart. The sizes may be of any integer type.
  template <
      class Rows, class Cols, class Stride,
      std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Cols> && std::is_integral_v<Stride>, int> = 0>
  constexpr MatrixView(T* first, Rows row_count, Cols col_count, Stride row_stride)
      : data(first),
        rows(detail::saturate<std::int64_t>(row_count)),
        cols(detail::saturate<std::int64_t>(col_count)),
        stride(detail::saturate<std::int64_t>(row_stride)) {}

  /// Views rows that lie back to back.
  template <class Rows, class Cols, std::enable_if_t<std::is_integral_v<Rows> && std::is_integral_v<Cols>, int> = 0>
  constexpr MatrixView(T* first, Rows row_count, Cols col_count) : MatrixView(first, row_count, col_count, col_count) {}

  /// Views the same matrix as read-only.
  template <class Other, std::enable_if_t<std::is_same_v<const Other, T>, int> = 0>
  constexpr MatrixView(const MatrixView<Other>& other) : MatrixView(other.data, other.rows, other.cols, other.stride) {}

  /// The rows and the columns.
  constexpr Shape shape() const { return {rows, cols}; }
  /// The first element of a row. It does not check `index`.
  TBE_HOST_DEVICE constexpr T* row(std::int64_t index) const { return data + index * stride; }
};

namespace detail {

class Extent {
 public:
  Extent() = default;
  template <class T>
  Extent(const T* data, std::int64_t count) {
    if (data == nullptr || count <= 0) return;
    begin_ = reinterpret_cast<std::uintptr_t>(data);
    end_ = begin_ + static_cast<std::uintptr_t>(count) * sizeof(T);
  }
  template <class T>
  explicit Extent(const MatrixView<T>& matrix) : Extent(matrix.data, span_of(matrix)) {}

  /// Widens this to take in `other`, and whatever lies between.
  void cover(const Extent& other) {
    begin_ = min(begin_, other.begin_);
    end_ = max(end_, other.end_);
  }

  bool overlaps(const Extent& other) const { return max(begin_, other.begin_) < min(end_, other.end_); }

  /// The elements from a matrix's first to its last. It wraps around for a shape that a later check refuses.
  template <class T>
  static std::int64_t span_of(const MatrixView<T>& matrix) {
    if (matrix.rows <= 0) return 0;
    const auto last_row = static_cast<std::uint64_t>(matrix.rows - 1) * static_cast<std::uint64_t>(matrix.stride);
    return static_cast<std::int64_t>(last_row + static_cast<std::uint64_t>(matrix.cols));
  }

 private:
  std::uintptr_t begin_ = UINTPTR_MAX;
  std::uintptr_t end_ = 0;
};

}  // namespace detail
TBE_NAMESPACE_END
