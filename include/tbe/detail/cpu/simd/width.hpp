// How the columns of a row fall into vectors.
#pragma once

#include "../../base/integers.hpp"
#include "vector.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// One vector of a row.
template <class Lanes>
struct Slice {
  std::ptrdiff_t nth;  // Where a Row keeps it.
  std::ptrdiff_t vector;
  std::ptrdiff_t column;
  bool last;  // A constant, once the loop over a row has been unrolled.
  Lanes lanes;
};

/// How a row divides into vectors. There are from `fewest` to `registers` of them; or any number, in scratch, if
/// `registers` is 0. In scratch, `fewest` is 1 if the row may be narrower than a vector.
/// `fixed_dim` is the width, or 0 if that is known only at run time.
///
/// The last vector ends where the row ends, and so may repeat columns of the one before. A masked access past the end
/// would wait for a cache line that the row does not need; only a row of less than one vector takes one.
template <class InstructionSet, int registers, int fixed_dim = 0, int fewest = registers, bool by_name = false>
class Width {
 public:
  using Set = InstructionSet;
  static constexpr int in_registers = registers;
  static constexpr bool varies = fewest != registers;
  static constexpr bool named = by_name;  // A tuning has asked for this width.
  static constexpr int least_dim = fixed_dim != 0 ? fixed_dim : (fewest - 1) * Set::lanes + 1;

  TBE_DETAIL_INLINE explicit Width(int dim) : dim_(dim), tail_(tail()) {}

  TBE_DETAIL_INLINE int dim() const { return fixed_dim != 0 ? fixed_dim : dim_; }
  TBE_DETAIL_INLINE int vectors() const { return registers != 0 && !varies ? registers : divide_up(dim(), Set::lanes); }

  /// Calls `body(Slice)` for each vector in order. It is called from as few places as can be, and the loops are
  /// unrolled later: the compiler pays for every call at every level of inlining.
  template <class Body>
  TBE_DETAIL_INLINE void each(Body body) const {
    const std::ptrdiff_t last = vectors() - 1;
    if constexpr (masked && registers == 1) {
      body(Slice<typename Set::Tail>{0, 0, 0, true, tail_});
    } else if constexpr (masked) {
      for (std::ptrdiff_t vector = 0; vector < last; ++vector) body(whole(vector, vector, false));
      body(Slice<typename Set::Tail>{last, last, max(dim() - Set::lanes, 0), true, tail_});
    } else if constexpr (registers != 0) {
      bool past_inner = false;
      TBE_DETAIL_UNROLL(16)
      for (std::ptrdiff_t nth = 0; nth < registers; ++nth) {
        const bool is_last = nth == registers - 1;
        if constexpr (varies) past_inner = !is_last && nth >= fewest - 1 && (past_inner || nth >= unforeseen(last));
        if (!past_inner) body(whole(nth, is_last ? last : nth, is_last));
      }
    } else {
      // In pairs, which on AVX2 are cache lines; then the odd one, if there is one, and the last.
      constexpr int step = Set::lanes >= 8 ? 2 : 1;
      for (std::ptrdiff_t pair = 0; pair < last / step; ++pair) {
        TBE_DETAIL_UNROLL(2)
        for (int i = 0; i < step; ++i) body(whole(step * pair + i, step * pair + i, false));
      }
      TBE_DETAIL_UNROLL(2)
      for (int before = step - 1; before >= 0; --before)
        if (before == 0 || last % step != 0) body(whole(last - before, last - before, before == 0));
    }
  }

  /// Zeroes the lanes that are past the row's end or repeat a column, so that a sum counts each column once.
  template <class Lanes>
  TBE_DETAIL_INLINE Floats<Set> distinct(const Floats<Set>& values, const Slice<Lanes>& slice) const {
    if (!slice.last) return values;
    const bool partial = masked && (registers == 1 || dim() < Set::lanes);
    // A constant mask would vanish, and the last product would be fused into the sum. Where a general form could hold
    // the row, that would give other bits than it does.
    const int width = named || registers > Set::register_vectors ? dim() : dim_;
    const auto bound = static_cast<std::uint32_t>(partial ? width : vectors() * Set::lanes - width);
    const Bits<Set> below = (Set::lane_numbers() - bound) >> 31;
    return from_bits(to_bits(values) & (partial ? 0U - below : below - 1U));
  }

 private:
  static constexpr bool masked =
      (registers == 1 || fewest == 1) && fixed_dim != Set::lanes && !std::is_same_v<typename Set::Tail, Whole>;

  TBE_DETAIL_INLINE auto tail() const {
    if constexpr (masked) {
      return Set::tail(min(dim(), Set::lanes));
    } else {
      return Whole{};
    }
  }

  TBE_DETAIL_INLINE Slice<Whole> whole(std::ptrdiff_t nth, std::ptrdiff_t vector, bool last) const {
    return {nth, vector, last ? dim() - Set::lanes : vector * Set::lanes, last, {}};
  }

  /// Keeps the compiler from making a copy of the kernel for each outcome of a test. The processor predicts it anyway.
  TBE_DETAIL_INLINE static std::ptrdiff_t unforeseen(std::ptrdiff_t value) {
    asm volatile("" : "+r"(value));
    return value;
  }

  int dim_;
  std::conditional_t<masked, typename Set::Tail, Whole> tail_;
};

TBE_CPU_NAMESPACE_END
