// Requesting rows from memory before they are needed.
#pragma once

#include "abi.hpp"
#include "backward/workspace.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// A row that will be needed soon. Its address is a number because it may come from an id not yet checked.
template <class T>
struct Prefetch {
  std::uintptr_t address;

  Prefetch() = default;
  TBE_DETAIL_INLINE Prefetch(const T* table, std::int64_t row, std::int64_t stride)
      : address(reinterpret_cast<std::uintptr_t>(table) +
                static_cast<std::uintptr_t>(row) * static_cast<std::uintptr_t>(stride) * sizeof(T)) {}

  /// The same in a table, whose stride is in bytes.
  template <class Table>
  TBE_DETAIL_INLINE static Prefetch in(const Table& table, std::int64_t row) {
    Prefetch prefetch;
    prefetch.address = Prefetch<std::byte>(table.data, row, table.stride).address;
    return prefetch;
  }

  TBE_DETAIL_INLINE void prefetch_byte(std::uintptr_t byte) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address + byte));  // NOLINT(performance-no-int-to-ptr)
  }

  /// Requests what corresponds to one vector of the current row, so that a wide row's requests are spread out.
  template <class RowWidth, class RowSlice>
  TBE_DETAIL_INLINE void prefetch(const RowWidth& width, const RowSlice& slice) const {
    constexpr std::uintptr_t vector_bytes = RowWidth::Set::lanes * sizeof(T);
    const std::uintptr_t start = static_cast<std::uintptr_t>(slice.column) * sizeof(T);
    const bool starts_line = static_cast<std::uintptr_t>(slice.vector) * vector_bytes % cache_line == 0;
    if (!slice.last) {
      if (starts_line) prefetch_byte(start);
    } else if ((address | static_cast<std::uintptr_t>(width.dim()) * sizeof(T)) % cache_line == 0) {
      // A second request for a line that is on its way is not free. The rows of a table all take the same branch.
      if (vector_bytes == cache_line) prefetch_byte(start);
    } else {
      if (RowWidth::varies || starts_line) prefetch_byte(start);
      prefetch_byte(start + vector_bytes - 1);
    }
  }

  template <class RowWidth>
  TBE_DETAIL_INLINE void prefetch_row(const RowWidth& width) const {
    width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { prefetch(width, slice); });
  }

  /// A row of at most two cache lines, with no loop.
  TBE_DETAIL_INLINE void prefetch_few(int dim) const {
    const std::uintptr_t last = static_cast<std::uintptr_t>(dim) * sizeof(T) - 1;
    prefetch_byte(0);
    if (last >= cache_line) prefetch_byte(cache_line);
    prefetch_byte(last);
  }

  TBE_DETAIL_INLINE void prefetch_all(int dim) const {
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(dim) * sizeof(T);
    // A quantized row's header often takes it just past whole lines, and its last byte then stands for that line.
    prefetch_byte(0);
    for (std::uintptr_t byte = cache_line; byte + 4 < bytes; byte += cache_line) prefetch_byte(byte);
    prefetch_byte(bytes - 1);
  }
};

template <class T>
TBE_DETAIL_INLINE bool in_whole_lines(const T* first_row, std::int64_t stride, int dim) {
  const auto bytes = static_cast<std::uintptr_t>(stride | dim) * sizeof(T);
  return (reinterpret_cast<std::uintptr_t>(first_row) | bytes) % cache_line == 0;
}

/// The Width of rows in scratch, which take several passes each. Every pass requests some more of an upcoming row, so
/// that memory is busy throughout and not only during one of them.
template <class RowWidth>
class SpreadingWidth : public RowWidth {
 public:
  TBE_DETAIL_INLINE explicit SpreadingWidth(const RowWidth& width) : RowWidth(width) {}

  /// `passes` is the fewest that a row can take. `row` only gives the type of the rows.
  template <class T>
  TBE_DETAIL_INLINE void set_pace(const Prefetch<T>& /*row*/, int passes) {
    // The processor itself looks past a short row's last passes.
    if (this->dim() < 256) passes = min(passes, 4);
    step_ = static_cast<std::uintptr_t>(divide_up(floats_per_request * int{sizeof(T)}, passes));
  }

  template <class T>
  TBE_DETAIL_INLINE void spread(const Prefetch<T>& row) {
    next_ = row.address;
    last_ = row.address + static_cast<std::uintptr_t>(this->dim()) * sizeof(T) - 1;
  }

  template <class Body>
  TBE_DETAIL_INLINE void each(Body body) const {
    RowWidth::each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      if (slice.vector % (floats_per_request / RowWidth::Set::lanes) == 0) {
        __builtin_prefetch(reinterpret_cast<const void*>(min(next_, last_)));  // NOLINT(performance-no-int-to-ptr)
        next_ += step_;
      }
      body(slice);
    });
  }

 private:
  static constexpr int floats_per_request = max<int>(cache_line / sizeof(float), 2 * RowWidth::Set::lanes);

  mutable std::uintptr_t next_ = 0;
  std::uintptr_t last_ = 0;
  std::uintptr_t step_ = 0;
};

/// How many rows ahead to prefetch. Beyond a few dozen, more requests only wait for each other.
inline std::int64_t rows_ahead(int prefetch_bytes, std::int64_t row_bytes) {
  constexpr int most = 64;
  return min(divide_up(prefetch_bytes, static_cast<int>(row_bytes)), most);
}

struct NoPrefetch {
  template <class... Arguments>
  TBE_DETAIL_INLINE void prefetch(const Arguments&... /*arguments*/) const {}
};

TBE_CPU_NAMESPACE_END
