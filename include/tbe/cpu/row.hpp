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

/// How a row divides into vectors. `registers` is their number, or 0 if that is known only at run time.
/// `fixed_dim` is the width, or 0 likewise.
template <class InstructionSet, int registers, int fixed_dim = 0>
class Width {
 public:
  using Set = InstructionSet;
  static constexpr int in_registers = registers;

  TBE_DETAIL_INLINE explicit Width(int dim) : dim_(dim), tail_(Set::tail(this->dim() - (vectors() - 1) * Set::lanes)) {}

  TBE_DETAIL_INLINE int dim() const { return fixed_dim != 0 ? fixed_dim : dim_; }
  TBE_DETAIL_INLINE int vectors() const { return registers != 0 ? registers : divide_up(dim(), Set::lanes); }

  /// Calls `body(vector, lanes)` for each vector in order. Only the last is masked.
  template <class Body>
  TBE_DETAIL_INLINE void each(Body body) const {
    if constexpr (registers != 0) {
      unrolled(body, std::make_index_sequence<registers - 1>{});
    } else {
      // In pairs, which on AVX2 are cache lines.
      const std::ptrdiff_t whole = vectors() - 1;
      for (std::ptrdiff_t pair = 0; pair < whole / 2; ++pair) {
        body(2 * pair, Whole{});
        body(2 * pair + 1, Whole{});
      }
      if (whole % 2 != 0) body(whole - 1, Whole{});
    }
    if constexpr (fixed_dim != 0 && fixed_dim % Set::lanes == 0) {
      body(std::ptrdiff_t{vectors() - 1}, Whole{});
    } else {
      body(std::ptrdiff_t{vectors() - 1}, tail_);
    }
  }

 private:
  template <class Body, std::size_t... vector>
  TBE_DETAIL_INLINE static void unrolled([[maybe_unused]] Body& body, std::index_sequence<vector...> /*vectors*/) {
    (body(std::ptrdiff_t{vector}, Whole{}), ...);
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
  template <class RowWidth>
  TBE_DETAIL_INLINE void prefetch(const RowWidth& width, std::ptrdiff_t vector) const {
    const std::uintptr_t byte = static_cast<std::uintptr_t>(vector) * RowWidth::Set::lanes * sizeof(T);
    if (byte % cache_line == 0) prefetch_byte(byte);
    if (vector == width.vectors() - 1) prefetch_byte(static_cast<std::uintptr_t>(width.dim()) * sizeof(T) - 1);
  }

  template <class RowWidth>
  TBE_DETAIL_INLINE void prefetch(const RowWidth& width) const {
    width.each([&](std::ptrdiff_t i, const auto& /*lanes*/) TBE_DETAIL_INLINE_LAMBDA { prefetch(width, i); });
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
    width_.each([&](std::ptrdiff_t i, const auto& /*lanes*/) TBE_DETAIL_INLINE_LAMBDA { vectors_[i] = 0.0F; });
  }

  template <class T, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void read(const T* from, const Next& next = {}) {
    width_.each([&](std::ptrdiff_t i, const auto& lanes) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, i);
      vectors_[i] = load<Set>(from + i * Set::lanes, lanes);
    });
  }

  /// Adds `factor`, a float or Unscaled, times a stored row.
  template <class T, class Factor, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void add(const T* from, [[maybe_unused]] Factor factor, const Next& next = {}) {
    width_.each([&](std::ptrdiff_t i, const auto& lanes) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, i);
      const F values = load<Set>(from + i * Set::lanes, lanes);
      if constexpr (std::is_same_v<Factor, Unscaled>) {
        vectors_[i] += values;
      } else {
        vectors_[i] = Set::multiply_add(factor, values, vectors_[i]);
      }
    });
  }

  TBE_DETAIL_INLINE void scale(float factor) {
    width_.each([&](std::ptrdiff_t i, const auto& /*lanes*/) TBE_DETAIL_INLINE_LAMBDA { vectors_[i] *= factor; });
  }

  template <class T, class Next = NothingUpcoming>
  TBE_DETAIL_INLINE void write(T* to, const Next& next = {}) {
    width_.each([&](std::ptrdiff_t i, const auto& lanes) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, i);
      store(to + i * Set::lanes, vectors_[i], lanes);
    });
  }

  /// Writes 16-bit elements, rounded stochastically.
  template <class T>
  TBE_DETAIL_INLINE void write_stochastic(T* to, const RowRandom& random) {
    width_.each([&](std::ptrdiff_t i, const auto& lanes) TBE_DETAIL_INLINE_LAMBDA {
      const Bits<Set> bits = random.for_rounding(Set::lane_numbers() + static_cast<std::uint32_t>(i * Set::lanes));
      if constexpr (std::is_same_v<T, Half>) {
        Set::store_shorts(to + i * Set::lanes,
                          Set::template to_half<Round::toward_zero>(dithered_for_half(vectors_[i], bits)), lanes);
      } else {
        Set::store_shorts(to + i * Set::lanes, Set::narrow(stochastic_bfloat16(vectors_[i], bits)), lanes);
      }
    });
  }

  /// Writes past the caches. The row must be whole, aligned cache lines; `Set::end_streaming` must follow.
  TBE_DETAIL_INLINE void stream(float* to) {
    width_.each([&](std::ptrdiff_t i, const auto& /*lanes*/)
                    TBE_DETAIL_INLINE_LAMBDA { Set::stream(to + i * Set::lanes, vectors_[i]); });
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
    first.row_.width().each([&](std::ptrdiff_t i, const auto& /*lanes*/)
                                TBE_DETAIL_INLINE_LAMBDA { function(first.row_[i], others.row_[i]...); });
  }

  template <class Function, class... Others>
  TBE_DETAIL_INLINE static float sum(Function& function, const RowHandle& first, Others&... others) {
    using Set = typename RowWidth::Set;
    Floats<Set> total = 0.0F;
    first.row_.width().each([&](std::ptrdiff_t i, const auto& lanes) TBE_DETAIL_INLINE_LAMBDA {
      const Floats<Set> terms = function(std::as_const(first.row_[i]), std::as_const(others.row_[i])...);
      if constexpr (std::is_same_v<std::decay_t<decltype(lanes)>, Whole>) {
        total += terms;
      } else {
        total += Set::keep(terms, lanes);
      }
    });
    return Set::sum(total);
  }

 private:
  Row<RowWidth>& row_;
};

TBE_CPU_NAMESPACE_END
