// Encoding and decoding whole rows, by one CPU thread or by the lanes of a warp.
#pragma once

#include <cstddef>
#include <cstdint>
#include <cstring>

#include "../../core/config.hpp"
#include "formats.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// Those who share the work on a row: here a single thread.
struct OneLane {
  static constexpr int index = 0;
  static constexpr int count = 1;

  /// The greatest of the lanes' values.
  TBE_HOST_DEVICE static std::int32_t greatest(std::int32_t value) { return value; }
  TBE_HOST_DEVICE static void copy(std::byte* to, const std::byte* from, std::int64_t bytes) {
    std::memcpy(to, from, static_cast<std::size_t>(bytes));
  }
};

/// From a float's bits to an integer that sorts as the float does, with NaN past the infinities; and back.
TBE_HOST_DEVICE std::int32_t flip_negative(std::int32_t bits) { return bits ^ ((bits >> 31) & 0x7fffffff); }

template <class T, class Lanes>
TBE_HOST_DEVICE Extremes extremes_of(const T* values, int dim, Lanes lanes) {
  std::int32_t low = 0x7fffffff;
  std::int32_t high = ~low;
  for (int column = lanes.index; column < dim; column += lanes.count) {
    const std::int32_t key = flip_negative(static_cast<std::int32_t>(to_bits(values[column])));
    low = min(low, key);
    high = max(high, key);
  }
  return {from_bits(static_cast<std::uint32_t>(flip_negative(~lanes.greatest(~low)))),
          from_bits(static_cast<std::uint32_t>(flip_negative(lanes.greatest(high))))};
}

template <class Format, class T, class Lanes>
TBE_HOST_DEVICE void write_codes(const typename Format::Encoder encode, const T* values, int dim, std::byte* row,
                                 Lanes lanes) {
  using Code = typename Format::Code;
  constexpr int per_unit = max(8 / Format::bits, 1);
  std::byte* codes = row + Format::header_bytes;
  const auto pack = [&](std::ptrdiff_t unit, int count) TBE_DETAIL_INLINE_LAMBDA {
    Code packed = 0;
    for (int i = 0; i < count; ++i)
      packed |= static_cast<Code>(encode(values[unit * per_unit + i]) << i * Format::bits);
    store_unaligned(codes + unit * std::ptrdiff_t{sizeof(Code)}, packed);
  };
  for (int unit = lanes.index; unit < dim / per_unit; unit += lanes.count) pack(unit, per_unit);
  if (lanes.index != 0) return;
  if (dim % per_unit != 0) pack(dim / per_unit, dim % per_unit);
  if constexpr (Format::header_bytes != 0) store_unaligned(row, encode.header);
}

/// False, with nothing written, if a value is not finite or the format cannot hold it. A null `row` only checks.
template <class T, class Lanes = OneLane>
TBE_HOST_DEVICE bool encode_row(const RowEncoding& encoding, const T* values, std::byte* row, Lanes lanes = {}) {
  const Extremes extremes = extremes_of(values, encoding.dim, lanes);
  if (!is_finite(extremes.low) || !is_finite(extremes.high)) return false;
  return with_format(encoding.format, [&](auto format) {
    const typename decltype(format)::Encoder encoder(encoding, extremes);
    if (encoder.fits && row != nullptr) write_codes<decltype(format)>(encoder, values, encoding.dim, row, lanes);
    return encoder.fits;
  });
}

template <class Lanes = OneLane>
TBE_HOST_DEVICE void decode_row(const RowEncoding& encoding, const std::byte* row, float* values, Lanes lanes = {}) {
  with_format(encoding.format, [&, dim = encoding.dim](auto format) {
    const typename decltype(format)::Decoder decode(encoding, row);
    for (int column = lanes.index; column < dim; column += lanes.count)
      values[column] = decode(code_at<decltype(format)>(row, column));
  });
}

}  // namespace detail
TBE_NAMESPACE_END
