// A table row as fp32 vectors: in registers if it is narrow enough, otherwise in scratch that stays in the L1 cache.
#pragma once

#include "../../kernels/random.hpp"
#include "../prefetch.hpp"
#include "width.hpp"

TBE_CPU_NAMESPACE_BEGIN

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

/// The factor of an unweighted term.
struct Unscaled {};

template <class Set, class Factor>
TBE_DETAIL_INLINE Floats<Set> plus_scaled(const Floats<Set>& sum, [[maybe_unused]] Factor factor,
                                          const Floats<Set>& term) {
  if constexpr (std::is_same_v<Factor, Unscaled>) {
    return sum + term;
  } else {
    return Set::multiply_add(factor, term, sum);
  }
}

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

  TBE_DETAIL_KERNEL_PART void clear() {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { vectors_[slice.nth] = 0.0F; });
  }

  template <class T, class Next = NoPrefetch>
  TBE_DETAIL_KERNEL_PART void read(const T* from, const Next& next = {}) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, slice);
      vectors_[slice.nth] = load<Set>(from + slice.column, slice.lanes);
    });
  }

  /// Adds `factor`, a float or Unscaled, times the vector that `values_of` gives for each slice.
  template <class Factor, class ValuesOf>
  TBE_DETAIL_INLINE void add_each(Factor factor, ValuesOf values_of) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      vectors_[slice.nth] = plus_scaled(vectors_[slice.nth], factor, values_of(slice));
    });
  }

  /// The same for a stored row.
  template <class T, class Factor, class Next = NoPrefetch>
  TBE_DETAIL_KERNEL_PART void add(const T* from, Factor factor, const Next& next = {}) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      next.prefetch(width_, slice);
      vectors_[slice.nth] = plus_scaled(vectors_[slice.nth], factor, load<Set>(from + slice.column, slice.lanes));
    });
  }

  TBE_DETAIL_KERNEL_PART void shift(float term) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { vectors_[slice.nth] += term; });
  }

  TBE_DETAIL_KERNEL_PART void scale(float factor) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA { vectors_[slice.nth] *= factor; });
  }

  template <class T>
  TBE_DETAIL_KERNEL_PART void write(T* to) {
    width_.each([&](const auto& slice)
                    TBE_DETAIL_INLINE_LAMBDA { store(to + slice.column, vectors_[slice.nth], slice.lanes); });
  }

  /// As `write`, but no finite value becomes an infinity.
  template <class T>
  TBE_DETAIL_KERNEL_PART void write_saturated(T* to) {
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      store(to + slice.column, saturated<T>(vectors_[slice.nth]), slice.lanes);
    });
  }

  /// Writes 16-bit elements, rounded stochastically.
  template <class T>
  TBE_DETAIL_KERNEL_PART void write_stochastic(T* to, const RowRandom& random) {
    // The bits are linear in the column, so those of each next vector take one addition.
    Bits<Set> next = random.for_rounding(Set::lane_numbers());
    const Bits<Set> step = random.for_rounding(std::uint32_t{Set::lanes}) - random.for_rounding(0U);
    width_.each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      const bool overlaps = slice.last && slice.column != slice.vector * Set::lanes;
      const Bits<Set> bits =
          overlaps ? random.for_rounding(Set::lane_numbers() + static_cast<std::uint32_t>(slice.column)) : next;
      next += step;
      if constexpr (std::is_same_v<T, Half>) {
        Set::store_shorts(to + slice.column,
                          Set::template to_half<Round::toward_zero>(dithered_for_half(vectors_[slice.nth], bits)),
                          slice.lanes);
      } else {
        Set::store_shorts(to + slice.column, Set::narrow(stochastic_bfloat16(vectors_[slice.nth], bits)), slice.lanes);
      }
    });
  }

  /// Writes past the caches. The row must be whole, aligned cache lines; `Set::end_streaming` must follow.
  TBE_DETAIL_KERNEL_PART void stream(float* to) {
    width_.each([&](const auto& slice)
                    TBE_DETAIL_INLINE_LAMBDA { Set::stream(to + slice.column, vectors_[slice.nth]); });
  }

 private:
  const RowWidth& width_;
  std::conditional_t<RowWidth::in_registers == 0, F*, F[max(RowWidth::in_registers, 1)]> vectors_{};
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
      function(first.row_[slice.nth], others.row_[slice.nth]...);
    });
  }

  template <class Function, class... Others>
  TBE_DETAIL_INLINE static float sum(Function& function, const RowHandle& first, Others&... others) {
    using Set = typename RowWidth::Set;
    // Two sums that take turns, so that a wide row does not wait for one chain of additions.
    Floats<Set> total = 0.0F;
    Floats<Set> other = 0.0F;
    first.row_.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      const Floats<Set> terms =
          function(std::as_const(first.row_[slice.nth]), std::as_const(others.row_[slice.nth])...);
      const Floats<Set> sum = other + first.row_.width().distinct(terms, slice);
      other = total;
      total = sum;
    });
    return Set::sum(RowWidth::in_registers == 1 ? total : total + other);
  }

  TBE_DETAIL_INLINE Row<RowWidth>& row() const { return row_; }

 private:
  Row<RowWidth>& row_;
};

/// Finds infinities and NaNs with one instruction for each vector: times zero they give NaN, and all else gives zero.
template <class Set>
class FiniteTest {
 public:
  /// The compiler must not know that `zero` is 0, or under fast maths it would drop the products.
  TBE_DETAIL_INLINE explicit FiniteTest(float zero) : zero_(zero) {}

  TBE_DETAIL_INLINE void add(const Floats<Set>& values) {
    // Two sums that take turns, as in RowHandle::sum.
    const Floats<Set> sum = Set::multiply_add(values, zero_, other_);
    other_ = total_;
    total_ = sum;
  }

  template <class RowWidth>
  TBE_DETAIL_INLINE void add(const RowHandle<RowWidth>& handle) {
    Row<RowWidth>& row = handle.row();
    row.width().each([&](const auto& slice) TBE_DETAIL_INLINE_LAMBDA {
      // An optimizer may make anything of the lanes past the row's end.
      constexpr bool whole = std::is_same_v<decltype(slice.lanes), Whole>;
      add(whole ? row[slice.nth] : row.width().distinct(row[slice.nth], slice));
    });
  }

  TBE_DETAIL_INLINE bool failed() const { return Set::has_any(to_bits(total_) | to_bits(other_), 0x7f800000U); }

 private:
  Floats<Set> zero_;
  Floats<Set> total_ = zero_;
  Floats<Set> other_ = zero_;
};

TBE_CPU_NAMESPACE_END
