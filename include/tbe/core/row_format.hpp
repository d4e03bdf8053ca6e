// The formats in which a quantized table can keep its rows.
#pragma once

#include <optional>
#include <string_view>

#include "float16.hpp"
#include "limits.hpp"
#include "status.hpp"

TBE_NAMESPACE_BEGIN

/// How a quantized table stores a row. These are FBGEMM's layouts.
///
/// A row of `int8`, `int4` or `int2` is an fp16 scale, an fp16 bias, and unsigned codes with the first in the low bits;
/// a value is `scale * code + bias`. A row of the other formats is just its values.
enum class RowFormat : std::int32_t { fp32, fp16, bf16, fp8, int8, int4, int2 };

/// A sign, `exponent_bits` (2 to 5) and a mantissa, with no scale. Encoding clamps to the largest value below the top
/// exponent: 240 by default.
struct Fp8Format {
  int exponent_bits = 4;  ///< From 2 to 5. The mantissa has the rest.
  int exponent_bias = 7;  ///< From 0 to 63.
};

namespace detail {

/// The scale and the bias.
inline constexpr int integer_header_bytes = 4;

TBE_HOST_DEVICE constexpr int bits_of(RowFormat format) {
  if (format <= RowFormat::bf16) return format == RowFormat::fp32 ? 32 : 16;
  return format <= RowFormat::int8 ? 8 : (format == RowFormat::int4 ? 4 : 2);
}

template <class T>
inline constexpr RowFormat format_of = std::is_same_v<T, float>
                                           ? RowFormat::fp32
                                           : (std::is_same_v<T, Half> ? RowFormat::fp16 : RowFormat::bf16);

}  // namespace detail

/// The name of a format, such as "fp32" or "int4". It is null for a value that is no format.
constexpr const char* name_of(RowFormat format) {
  constexpr const char* names[] = {"fp32", "fp16", "bf16", "fp8", "int8", "int4", "int2"};
  return format >= RowFormat::fp32 && format <= RowFormat::int2 ? names[static_cast<int>(format)] : nullptr;
}

/// The format that `name_of` gives this name, or nothing if there is none.
constexpr std::optional<RowFormat> row_format_named(std::string_view name) {
  for (int format = 0; format <= static_cast<int>(RowFormat::int2); ++format)
    if (name == name_of(static_cast<RowFormat>(format))) return static_cast<RowFormat>(format);
  return std::nullopt;
}

/// How rows of one width lie in bytes.
struct RowEncoding {
  RowFormat format = RowFormat::fp32;  ///< The format of the values.
  int dim = 1;                         ///< The number of values in a row.
  /// Each row is padded at its end to a multiple of this. FBGEMM's default is 1 on the CPU and 16 on CUDA.
  int alignment = 1;
  Fp8Format fp8{};  ///< The exponent, if the format is RowFormat::fp8.

  /// The bytes of one row, without its padding.
  TBE_HOST_DEVICE constexpr std::int64_t row_bytes() const {
    return (format >= RowFormat::int8 ? detail::integer_header_bytes : 0) +
           ((std::int64_t{dim} * detail::bits_of(format) + 7) >> 3);
  }
  /// The bytes of one row with its padding, which is the distance from one row to the next.
  TBE_HOST_DEVICE constexpr std::int64_t stride() const {
    return detail::round_up<std::int64_t>(row_bytes(), alignment);
  }
};

/// In place of an element type, as in `TableSet<Quantized>`: each table has a RowFormat of its own.
struct Quantized;

namespace detail {

/// The element type that a lookup's kernels take for these tables.
template <class emb_t>
using TableType = typename std::conditional_t<std::is_same_v<emb_t, Quantized>, std::enable_if<true, Quantized>,
                                              CheckedStorage<emb_t>>::type;

constexpr Status check_alignment(int alignment) {
  constexpr int most = 4096;
  return alignment >= 1 && alignment <= most ? Status{}
                                             : invalid("the row alignment is {}, not from 1 to {}", alignment, most);
}

constexpr Status check_encoding(const RowEncoding& encoding) {
  if (name_of(encoding.format) == nullptr) return invalid("{} is no row format", static_cast<int>(encoding.format));
  if (encoding.dim < 1 || encoding.dim > limits::dim)
    return invalid("the rows have dim {}, not from 1 to {}", encoding.dim, limits::dim);
  const auto [bits, bias] = encoding.fp8;
  if (bits < 2 || bits > 5 || bias < 0 || bias > 63)
    return invalid("fp8 takes 2 to 5 exponent bits and a bias from 0 to 63, not {} and {}", bits, bias);
  return check_alignment(encoding.alignment);
}

}  // namespace detail
TBE_NAMESPACE_END
