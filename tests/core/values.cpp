// The plain values of core/.
#include <array>
#include <cmath>
#include <tbe/core/batch.hpp>
#include <tbe/core/float16.hpp>
#include <tbe/core/layout.hpp>
#include <tbe/embedding_bags.hpp>
#include <type_traits>

#include "../support/trial.hpp"

namespace test {
namespace {

using FloatSpan = tbe::Span<const float>;
static_assert(std::is_convertible_v<Floats&, FloatSpan> && std::is_convertible_v<std::array<float, 2>&, FloatSpan>);
static_assert(std::is_convertible_v<tbe::Span<float>, FloatSpan> &&
              !std::is_convertible_v<FloatSpan, tbe::Span<float>>);
static_assert(!std::is_constructible_v<FloatSpan, Floats> && !std::is_constructible_v<FloatSpan, const Floats>);
static_assert(!std::is_constructible_v<tbe::Offsets, Ints> && !std::is_constructible_v<tbe::Offsets, Floats&>);
static_assert(!std::is_constructible_v<FloatSpan, int, int> && !std::is_constructible_v<tbe::Offsets, int, int>);

template <class Values>
using WriteRows = decltype(std::declval<tbe::EmbeddingBags<int>&>().write_rows(0, 0, std::declval<Values>()));
static_assert(std::is_void_v<std::common_type_t<WriteRows<Floats>, WriteRows<const Floats&>, WriteRows<FloatSpan>,
                                                WriteRows<const FloatSpan&>, WriteRows<tbe::Span<float>>,
                                                WriteRows<std::array<float, 2>&>>>);
static_assert(std::is_trivially_copyable_v<tbe::Status> && std::is_trivially_copyable_v<FloatSpan>);

TEST_CASE("a layout indexes its features, from sizes of any integer type") {
  const std::size_t rows = 5000;
  const long dim = 6;
  const tbe::Layout layout({{"user", 1000, 64}, {"item", rows, dim}}, std::vector<std::size_t>{1, 0, 1});
  require_ok(layout.status());
  REQUIRE(layout.total_dim() == 76);
  REQUIRE(layout.column_of(2) == 70);
  REQUIRE(layout.rows_before(2) == 6000);
  REQUIRE(std::vector<int>(layout.features_of(1).begin(), layout.features_of(1).end()) == std::vector<int>{0, 2});
}

TEST_CASE("a layout that makes no sense, or is past a limit, says why") {
  const tbe::Code invalid = tbe::Code::invalid_argument;
  const tbe::Code limit = tbe::Code::limit_exceeded;
  require_error(tbe::Layout({{"t", -5, 4}}).status(), invalid, {"table 0", "-5 rows"});
  require_error(layout_of({4, 4}, 1, {0, 2}).status(), invalid, {"feature 1", "table 2"});
  require_error(layout_of({4}, 1, {-1}).status(), invalid, {"feature 0", "table -1"});
  require_error(tbe::Layout({{"t", std::size_t{1} << 32, 4}}).status(), limit, {"4294967296 rows"});
  require_error(tbe::Layout({{"t", ~std::size_t{0}, 4}}).status(), limit, {"rows"});
  require_error(tbe::Layout({{"t", 1, (std::int64_t{1} << 32) + 4}}).status(), limit, {"dim"});
  require_error(layout_of({1 << 20}, 0xffffffff).status(), limit, {"weights"});
  require_error(layout_of({1 << 20}, 1, std::vector<int>(2048)).status(), limit, {"columns"});
  tbe::Table padded("t", 3, 1);
  padded.padding_row = 3;
  require_error(tbe::Layout({padded}).status(), invalid, {"padding row 3"});
}

/// The value of a 16-bit float's bits, from the definition.
double value_of(unsigned bits, int mantissa_bits) {
  const int bias = (1 << (14 - mantissa_bits)) - 1;
  const int exponent = static_cast<int>(bits >> mantissa_bits);
  const double fraction = std::ldexp(bits & ((1U << mantissa_bits) - 1), -mantissa_bits);
  return exponent == 0 ? std::ldexp(fraction, 1 - bias) : std::ldexp(1 + fraction, exponent - bias);
}

TEMPLATE_TEST_CASE("every 16-bit value converts exactly, and ties round to even", "", tbe::Half, tbe::BFloat16) {
  const int mantissa_bits = std::is_same_v<TestType, tbe::Half> ? 10 : 7;
  const unsigned infinity = 0x7fffU >> mantissa_bits << mantissa_bits;
  for (unsigned bits = 0; bits < infinity; ++bits) {
    const auto exact = static_cast<float>(value_of(bits, mantissa_bits));
    const auto tie = static_cast<float>((value_of(bits, mantissa_bits) + value_of(bits + 1, mantissa_bits)) / 2);
    const bool right = TestType(exact).bits == bits && TestType(-exact).bits == (bits | 0x8000U) &&
                       static_cast<float>(TestType(-exact)) == -exact && TestType(tie).bits == bits + bits % 2 &&
                       TestType(std::nextafter(tie, 0.0F)).bits == bits &&
                       TestType(std::nextafter(tie, INFINITY)).bits == bits + 1;
    if (!right) FAIL("bits " << bits);
  }
  REQUIRE(static_cast<float>(TestType(-INFINITY)) == -INFINITY);
  REQUIRE(std::isnan(static_cast<float>(TestType(NAN))));
}

}  // namespace
}  // namespace test
