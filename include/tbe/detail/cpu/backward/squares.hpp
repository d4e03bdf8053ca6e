// The squared norm of many rows, with the same bits in whatever order and groups they are added.
#pragma once

#include "../dispatch.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// An exact sum of up to 2^31 doubles that are not negative, in digits of 32 bits with room for the carries.
class ExactSum {
 public:
  TBE_DETAIL_INLINE void add(double term) {
    const auto bits = load_unaligned<std::uint64_t>(&term);
    const std::uint64_t exponent = bits >> 52 & 0x7ff;
    const std::uint64_t fraction = bits & ((std::uint64_t{1} << 52) - 1);
    if (TBE_DETAIL_UNLIKELY(exponent == 0x7ff)) {
      ++digits_[fraction == 0 ? infinities : nans];
      return;
    }
    // The square of a float is never subnormal.
    const std::uint64_t number = exponent == 0 ? 0 : fraction | std::uint64_t{1} << 52;
    const std::uint64_t upper = number >> (32 - exponent % 32);
    std::uint64_t* digit = &digits_[exponent / 32];
    digit[0] += number << exponent % 32 & 0xffffffff;
    digit[1] += upper & 0xffffffff;
    digit[2] += upper >> 32;
  }

  /// Several threads may do this at once.
  void add(const ExactSum& part) {
    for (std::size_t place = 0; place < digits_.size(); ++place)
      if (part.digits_[place] != 0) __atomic_fetch_add(&digits_[place], part.digits_[place], __ATOMIC_RELAXED);
  }

  double value() const {
    if (digits_[nans] != 0 || digits_[infinities] != 0)
      return detail::from_bits(digits_[nans] != 0 ? 0x7fc00000U : 0x7f800000U);
    double sum = 0;
    for (std::size_t place = 0; place < infinities; ++place)
      sum += std::ldexp(static_cast<double>(digits_[place]), 32 * static_cast<int>(place) - 1075);
    return sum;
  }

 private:
  static constexpr std::size_t infinities = 66;
  static constexpr std::size_t nans = 67;

  std::array<std::uint64_t, 68> digits_{};
};

/// For a sum of squares of floats. It reads bits, to hold under fast maths too.
inline bool is_finite_sum(double squares) { return is_finite(static_cast<float>(squares * 0x1p-256)); }

/// In double precision the square of a float is exact, so every instruction set gives the same sum.
TBE_DETAIL_INLINE double squares_of(Span<const float> row) {
  using Quad = NativeVector<double, 4>::type;
  const auto add_squares = [&](Quad& sum, std::size_t first) TBE_DETAIL_INLINE_LAMBDA {
    const float* from = row.data() + first;
    const Quad values{from[0], from[1], from[2], from[3]};
    sum += values * values;
  };
  Quad sums[4] = {};
  std::size_t column = 0;
  for (; column + 16 <= row.size(); column += 16) {
    TBE_DETAIL_UNROLL(4)
    for (std::size_t quad = 0; quad < 4; ++quad) add_squares(sums[quad], column + 4 * quad);
  }
  for (; column + 4 <= row.size(); column += 4) add_squares(sums[0], column);
  const Quad all = (sums[0] + sums[1]) + (sums[2] + sums[3]);
  double total = (all[0] + all[2]) + (all[1] + all[3]);
  for (; column < row.size(); ++column) total += double{row[column]} * double{row[column]};
  return total;
}

/// Adds the squares of `row_at(i)` for each i of `rows`.
template <class Tuning, class RowAt>
void add_squares(Range rows, const RowAt& row_at, ExactSum& total, const Context<Tuning>& context) {
  context.run_loops([&]() TBE_DETAIL_INLINE_LAMBDA {
    for (std::int64_t row = rows.begin; row < rows.end; ++row) total.add(squares_of(row_at(row)));
  });
}

TBE_CPU_NAMESPACE_END
