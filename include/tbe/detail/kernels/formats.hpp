// The row formats, once for every device: from a value to its code, and back.
//
// A format has `bits`, `header_bytes`, an Encoder made from the row's least and greatest value, and a Decoder made from
// the row. The lookup kernels read the same formats a vector at a time; see each device's `lookup/decoders`.
#pragma once

#include "../../core/row_format.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

TBE_HOST_DEVICE float power_of_two(int exponent) { return from_bits(static_cast<std::uint32_t>(exponent + 127) << 23); }

/// A row's least and greatest value, both finite.
struct Extremes {
  float low;
  float high;
};

/// fp32, fp16 and bf16.
template <class T>
struct FloatRows {
  using Element = T;
  using Code = std::conditional_t<sizeof(T) == 4, std::uint32_t, std::uint16_t>;
  static constexpr int bits = 8 * sizeof(T);
  static constexpr int header_bytes = 0;

  struct Encoder {
    bool fits;

    TBE_HOST_DEVICE Encoder(const RowEncoding& /*encoding*/, Extremes row)
        : fits(is_finite(static_cast<T>(row.low)) && is_finite(static_cast<T>(row.high))) {}

    TBE_HOST_DEVICE Code operator()(float value) const {
      if constexpr (std::is_same_v<T, float>) {
        return to_bits(value);
      } else {
        return T(value).bits;
      }
    }
  };

  struct Decoder {
    TBE_HOST_DEVICE Decoder(const RowEncoding& /*encoding*/, const std::byte* /*row*/) {}

    TBE_HOST_DEVICE float operator()(Code code) const {
      if constexpr (std::is_same_v<T, Half>) {
        return half_to_float(code);
      } else {
        return from_bits(std::uint32_t{code} << (32 - bits));
      }
    }
  };
};

struct Fp8Rows {
  using Element = std::byte;
  using Code = std::uint8_t;
  static constexpr int bits = 8;
  static constexpr int header_bytes = 0;

  struct Encoder {
    int dropped_bits;
    int bias;
    float largest;
    bool fits;  // No value rounds to more than the largest.

    TBE_HOST_DEVICE Encoder(const RowEncoding& encoding, Extremes row)
        : dropped_bits(16 + encoding.fp8.exponent_bits),
          bias(encoding.fp8.exponent_bias),
          largest(
              from_bits(to_bits(power_of_two((1 << encoding.fp8.exponent_bits) - 1 - bias)) - (1U << dropped_bits))),
          fits(max(-row.low, row.high) < from_bits(to_bits(largest) + (1U << (dropped_bits - 1)))) {}

    TBE_HOST_DEVICE Code operator()(float value) const {
      const std::uint32_t magnitude = min(to_bits(value) & 0x7fffffffU, to_bits(largest));
      const std::uint32_t tie_to_even = (1U << (dropped_bits - 1)) - 1 + ((magnitude >> dropped_bits) & 1U);
      const std::uint32_t normal = (magnitude + tie_to_even - to_bits(power_of_two(-bias))) >> dropped_bits;
      // Floats near this are as far apart as the subnormal codes, so the addition rounds for us.
      const float spacer = power_of_two(1 - bias + dropped_bits);
      const std::uint32_t subnormal = to_bits(from_bits(magnitude) + spacer) - to_bits(spacer);
      return static_cast<Code>((to_bits(value) >> 31 << 7) |
                               (magnitude < to_bits(power_of_two(1 - bias)) ? subnormal : normal));
    }
  };

  /// A code is a half with fewer bits: moved up by `shift`, its value is that of the half times `factor`.
  struct Decoder {
    int shift;
    float factor;

    TBE_HOST_DEVICE explicit Decoder(const RowEncoding& encoding, const std::byte* /*row*/ = nullptr)
        : shift(3 + encoding.fp8.exponent_bits), factor(power_of_two(15 - encoding.fp8.exponent_bias)) {}

    TBE_HOST_DEVICE float operator()(Code code) const {
      return half_to_float(static_cast<std::uint16_t>((code & 0x80) << 8 | (code & 0x7f) << shift)) * factor;
    }
  };
};

/// int8, int4 and int2. The arithmetic is that of FBGEMM's CPU, step for step, so that the bytes are the same. The
/// exception is a row with so small a range that rounding its scale to the nearest fp16 would lose much of it.
template <int code_bits>
struct IntegerRows {
  using Element = std::byte;
  using Code = std::uint8_t;
  static constexpr int bits = code_bits;
  static constexpr int header_bytes = integer_header_bytes;

  struct Encoder {
    static constexpr float top_code = (1 << bits) - 1;

    float origin;
    float inverse;
    std::uint32_t header;
    bool fits;

    TBE_HOST_DEVICE Encoder(const RowEncoding& /*encoding*/, Extremes row) {
      Half bias(row.low);
      // 8-bit codes are chosen before the scale and the bias are rounded, and narrower ones after.
      origin = bits == 8 ? row.low : bias;
      Half scale(exact_quotient(row.high - origin, top_code));
      if (bits < 8 && scale == 0) scale = Half(1.0F);
      inverse = bits == 8 ? exact_quotient(top_code, row.high - origin + 1e-8F) : exact_quotient(1, scale);
      if (TBE_DETAIL_UNLIKELY(row.high > row.low && row.high - row.low < 0x1p-20F * top_code)) {
        // The bias is rounded down and the scale up, so that the codes reach both ends of the row.
        if (bias > row.low) bias.bits = static_cast<std::uint16_t>(row.low < 0 ? bias.bits + 1 : bias.bits - 1);
        origin = bias;
        scale = Half(exact_quotient(row.high - origin, top_code));
        if (scale * top_code < row.high - origin) ++scale.bits;
        inverse = exact_quotient(1, scale);
      }
      header = scale.bits | std::uint32_t{bias.bits} << 16;
      fits = is_finite(scale) && is_finite(bias);
    }

    TBE_HOST_DEVICE Code operator()(float value) const {
      // Clamped as an integer, which vectorises and keeps the product from being fused with the sum that rounds it.
      const auto scaled = static_cast<std::int32_t>(to_bits((value - origin) * inverse));
      const std::int32_t clamped = min(max(scaled, 0), static_cast<std::int32_t>(to_bits(top_code)));
      return static_cast<Code>(to_bits(from_bits(static_cast<std::uint32_t>(clamped)) + 0x1p23F));
    }
  };

  struct Decoder {
    float scale;
    float bias;

    TBE_HOST_DEVICE Decoder(const RowEncoding& /*encoding*/, const std::byte* row)
        : scale(half_to_float(load_unaligned<std::uint16_t>(row))),
          bias(half_to_float(load_unaligned<std::uint16_t>(row + 2))) {}

    /// The product is exact, so fusing it with the sum changes nothing.
    TBE_HOST_DEVICE float operator()(Code code) const { return scale * static_cast<float>(code) + bias; }
  };
};

/// Returns `body(Format{})`.
#ifdef __NVCC__
#pragma nv_exec_check_disable  // Host code passes host lambdas.
#endif
template <class Body>
TBE_HOST_DEVICE auto with_format(RowFormat format, Body body) {
  switch (format) {
    case RowFormat::fp32:
      return body(FloatRows<float>{});
    case RowFormat::fp16:
      return body(FloatRows<Half>{});
    case RowFormat::bf16:
      return body(FloatRows<BFloat16>{});
    case RowFormat::fp8:
      return body(Fp8Rows{});
    case RowFormat::int8:
      return body(IntegerRows<8>{});
    case RowFormat::int4:
      return body(IntegerRows<4>{});
    default:
      return body(IntegerRows<2>{});
  }
}

/// The size of a row, in the format's `Element`s.
template <class Format>
TBE_HOST_DEVICE constexpr int elements_in(int dim) {
  return Format::bits > 8 ? dim : Format::header_bytes + ((dim * Format::bits + 7) >> 3);
}

template <class Format>
TBE_HOST_DEVICE typename Format::Code code_at(const std::byte* row, int column) {
  using Code = typename Format::Code;
  const auto stored = load_unaligned<Code>(row + Format::header_bytes + (column * Format::bits >> 3));
  if constexpr (Format::bits < 8) {
    return static_cast<Code>(stored >> (column * Format::bits & 7) & ((1 << Format::bits) - 1));
  } else {
    return stored;
  }
}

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

TBE_DETAIL_NAMESPACE_END
