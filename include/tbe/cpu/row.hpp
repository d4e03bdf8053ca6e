// A table row as fp32 vectors: in registers if it is narrow enough, otherwise in scratch that stays in the L1 cache.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#include "../core/float16.hpp"
#include "../core/integers.hpp"
#include "../policies/random.hpp"
#include "../policies/rounding.hpp"
#include "abi.hpp"
#include "simd/vector.hpp"

TBE_CPU_NAMESPACE_BEGIN

inline constexpr int cache_line = 64;

/// The floats of scratch that hold a row on any instruction set.
inline std::int64_t scratch_floats(int dim) { return round_up<std::int64_t>(dim, cache_line / sizeof(float)); }

template <class Set, class T, class Part>
TBE_DETAIL_INLINE Floats<Set> load(const T* from, const Part& part) {
  if constexpr (std::is_same_v<T, float>) {
    return Set::load(from, part);
  } else if constexpr (std::is_same_v<T, Half>) {
    return Set::from_half(Set::load_shorts(from, part));
  } else {
    return from_bits(Set::widen(Set::load_shorts(from, part)) << 16);
  }
}

/// Rounds to nearest.
template <class Set, class T, class Part>
TBE_DETAIL_INLINE void store(T* to, const Floats<Set>& values, const Part& part) {
  if constexpr (std::is_same_v<T, float>) {
    Set::store(to, values, part);
  } else if constexpr (std::is_same_v<T, Half>) {
    Set::store_shorts(to, Set::template to_half<Round::nearest>(values), part);
  } else {
    Set::store_shorts(to, Set::narrow(nearest_bfloat16(values)), part);
  }
}

/// One vector of a row.
template <class Lanes, bool is_last>
struct Slice {
  static constexpr bool last = is_last;
  std::ptrdiff_t vector;
  std::ptrdiff_t column;
  Lanes lanes;
};

/// How a row divides into vectors. `registers` is their number, or 0 if that is known only at run time and more than
/// one. `fixed_dim` is the width, or 0 likewise.
///
/// The last vector ends where the row ends, and so may repeat columns of the one before. A masked access past the end
/// would wait for a cache line that the row does not need; only a row of less than one vector takes one.
template <class InstructionSet, int registers, int fixed_dim = 0>
class Width {
 public:
  using Set = InstructionSet;
  static constexpr int in_registers = registers;

  TBE_DETAIL_INLINE explicit Width(int dim) : dim_(dim), tail_(Set::tail(masked ? this->dim() : Set::lanes)) {}

  TBE_DETAIL_INLINE int dim() const { return fixed_dim != 0 ? fixed_dim : dim_; }
  TBE_DETAIL_INLINE int vectors() const { return registers != 0 ? registers : divide_up(dim(), Set::lanes); }

  /// Calls `body(Slice)` for each vector in order.
  template <class Body>
  TBE_DETAIL_INLINE void each(Body body) const {
    const std::ptrdiff_t last = vectors() - 1;
    if constexpr (registers != 0) {
      unrolled(body, std::make_index_sequence<registers - 1>{});
    } else {
      // In pairs, which on AVX2 are cache lines.
      for (std::ptrdiff_t pair = 0; pair < last / 2; ++pair) {
        body(inner(2 * pair));
        body(inner(2 * pair + 1));
      }
      if (last % 2 != 0) body(inner(last - 1));
    }
    if constexpr (masked) {
      body(Slice<typename Set::Tail, true>{0, 0, tail_});
    } else {
      body(Slice<Whole, true>{last, dim() - Set::lanes, {}});
    }
  }

  /// Zeroes the lanes that are past the row's end or repeat a column, so that a sum counts each column once.
  template <class Lanes, bool last>
  TBE_DETAIL_INLINE Floats<Set> distinct(const Floats<Set>& values, const Slice<Lanes, last>& /*slice*/) const {
    if constexpr (!last) return values;
    const auto bound = static_cast<std::uint32_t>(masked ? dim() : vectors() * Set::lanes - dim());
    const Bits<Set> below = (Set::lane_numbers() - bound) >> 31;
    return from_bits(to_bits(values) & (masked ? 0U - below : below - 1U));
  }

 private:
  static constexpr bool masked = registers == 1 && fixed_dim != Set::lanes;

  TBE_DETAIL_INLINE static Slice<Whole, false> inner(std::ptrdiff_t vector) {
    return {vector, vector * Set::lanes, {}};
  }

  template <class Body, std::size_t... vector>
  TBE_DETAIL_INLINE static void unrolled([[maybe_unused]] Body& body, std::index_sequence<vector...> /*vectors*/) {
    (body(inner(std::ptrdiff_t{vector})), ...);
  }

  int dim_;
  typename Set::Tail tail_;
};

/// A row that will be needed soon. Its address is a number because it may come from an id not yet checked.
template <class T>
struct Upcoming {
  std::uintptr_t address;

  TBE_DETAIL_INLINE Upcoming(const T* table, std::int64_t row, std::int64_t stride)
      : address(reinterpret_cast<std::uintptr_t>(table) +
                static_cast<std::uintptr_t>(row) * static_cast<std::uintptr_t>(stride) * sizeof(T)) {}

  TBE_DETAIL_INLINE void prefetch_byte(std::uintptr_t byte) const {
    __builtin_prefetch(reinterpret_cast<const void*>(address + byte));  // NOLINT(performance-no-int-to-ptr)
  }

  /// Requests what corresponds to one vector of the current row, so that a wide row's requests are spread out.
  template <class RowWidth, class RowSlice>
  TBE_DETAIL_INLINE void prefetch(const RowWidth& /*width*/, const RowSlice& slice) const {
    constexpr std::uintptr_t vector_bytes = RowWidth::Set::lanes * sizeof(T);
    const std::uintptr_t byte = static_cast<std::uintptr_t>(slice.vector) * vector_bytes;
    if (byte % cache_line == 0) prefetch_byte(byte);
    if (RowSlice::last) prefetch_byte(static_cast<std::uintptr_t>(slice.column) * sizeof(T) + vector_bytes - 1);
  }

  template <class RowWidth>
  TBE_DETAIL_INLINE void prefetch(const RowWidth& width) const {
    width.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { prefetch(width, slice); });
  }

  TBE_DETAIL_INLINE void prefetch_all(int dim) const {
    const std::uintptr_t bytes = static_cast<std::uintptr_t>(dim) * sizeof(T);
    for (std::uintptr_t byte = 0; byte < bytes; byte += cache_line) prefetch_byte(byte);
    prefetch_byte(bytes - 1);
  }
};

/// How many rows ahead to prefetch. Beyond a few dozen, more requests only wait for each other.
inline std::int64_t rows_ahead(int prefetch_bytes, std::int64_t row_bytes) {
  constexpr int most = 64;
  return smaller(divide_up(prefetch_bytes, static_cast<int>(row_bytes)), most);
}

struct NothingUpcoming {
  template <class... Arguments>
  TBE_DETAIL_INLINE void prefetch(const Arguments&... /*arguments*/) const {}
};

/// The factor of an unweighted term.
struct Unscaled {};

template <class RowWidth>
class Row {
 public:
  using Set = typename RowWidth::Set;
  using F = Floats<Set>;

  /// `scratch` holds `scratch_floats` on a cache line's boundary. A row in registers does not use it.
  TBE_DETAIL_INLINE Row(const RowWidth& width, [[maybe_unused]] float* scratch) : width_(width) {
    if constexpr (RowWidth::in_registers == 0) vectors_ = reinterpret_cast<F*>(scratch);
  }
  Row(const Row&) = delete;
  Row& operator=(const Row&) = delete;

  TBE_DETAIL_INLINE const RowWidth& width() const { return width_; }
  TBE_DETAIL_INLINE F& operator[](std::ptrdiff_t vector) { return vectors_[vector]; }

  TBE_DETAIL_INLINE void clear() {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { vectors_[slice.vector] = 0.0F; });
  }

  template <class T, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void read(const T* from, const Next& next = {}) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, slice);
      vectors_[slice.vector] = load<Set>(from + slice.column, slice.lanes);
    });
  }

  /// Adds `factor`, a float or Unscaled, times a stored row.
  template <class T, class Factor, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void add(const T* from, [[maybe_unused]] Factor factor, const Next& next = {}) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, slice);
      const F values = load<Set>(from + slice.column, slice.lanes);
      if constexpr (std::is_same_v<Factor, Unscaled>) {
        vectors_[slice.vector] += values;
      } else {
        vectors_[slice.vector] = Set::multiply_add(factor, values, vectors_[slice.vector]);
      }
    });
  }

  TBE_DETAIL_INLINE void scale(float factor) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { vectors_[slice.vector] *= factor; });
  }

  template <class T, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void write(T* to, const Next& next = {}) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, slice);
      store(to + slice.column, vectors_[slice.vector], slice.lanes);
    });
  }

  /// Writes 16-bit elements, rounded stochastically.
  template <class T>
  TBE_DETAIL_INLINE void write_stochastic(T* to, const RowRandom& random) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      const Bits<Set> bits = random.for_rounding(Set::lane_numbers() + static_cast<std::uint32_t>(slice.column));
      if constexpr (std::is_same_v<T, Half>) {
        Set::store_shorts(to + slice.column,
                          Set::template to_half<Round::toward_zero>(dithered_for_half(vectors_[slice.vector], bits)),
                          slice.lanes);
      } else {
        Set::store_shorts(to + slice.column, Set::narrow(stochastic_bfloat16(vectors_[slice.vector], bits)),
                          slice.lanes);
      }
    });
  }

  /// Writes past the caches. The row must be whole, aligned cache lines; `Set::end_streaming` must follow.
  TBE_DETAIL_INLINE void stream(float* to) {
    width_.each([&](const auto& slice)
                    TBE_DETAIL_INLINE_LAMBDA { Set::stream(to + slice.column, vectors_[slice.vector]); });
  }

 private:
  const RowWidth& width_;
  std::conditional_t<RowWidth::in_registers == 0, F*, F[larger(RowWidth::in_registers, 1)]> vectors_;
};

/// A Row as an optimizer sees it.
template <class RowWidth>
class RowHandle {
 public:
  TBE_DETAIL_INLINE explicit RowHandle(Row<RowWidth>& row) : row_(row) {}
  RowHandle(const RowHandle&) = delete;
  RowHandle& operator=(const RowHandle&) = delete;

  template <class Function, class... Others>
  TBE_DETAIL_INLINE static void for_each(Function& function, const RowHandle& first, Others&... others) {
    first.row_.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      function(first.row_[slice.vector], others.row_[slice.vector]...);
    });
  }

  template <class Function, class... Others>
  TBE_DETAIL_INLINE static float sum(Function& function, const RowHandle& first, Others&... others) {
    using Set = typename RowWidth::Set;
    Floats<Set> total = 0.0F;
    first.row_.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      const Floats<Set> terms =
          function(std::as_const(first.row_[slice.vector]), std::as_const(others.row_[slice.vector])...);
      total += first.row_.width().distinct(terms, slice);
    });
    return Set::sum(total);
  }

 private:
  Row<RowWidth>& row_;
};

TBE_CPU_NAMESPACE_END
