// Ranges of addresses, to tell whether a call's input lies in memory that the call writes.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../core/matrix_view.hpp"
#include "integers.hpp"

TBE_NAMESPACE_BEGIN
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
    return static_cast<std::int64_t>(static_cast<std::uint64_t>(matrix.rows - 1) *
                                         static_cast<std::uint64_t>(matrix.stride) +
                                     static_cast<std::uint64_t>(matrix.cols));
  }

 private:
  std::uintptr_t begin_ = UINTPTR_MAX;
  std::uintptr_t end_ = 0;
};

}  // namespace detail
TBE_NAMESPACE_END
