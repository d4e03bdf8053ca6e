// How a lookup cuts the rows of each format into chunks, of which each lane of a group holds one, and reads them.
//
// No load reaches outside its row. Sums go column by column, so the cut does not change their bits.
#pragma once

#include "../../../core/table_memory.hpp"
#include "../../kernels/formats.hpp"
#include "../chunk.cuh"
#include "../group.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// Calls `body(Format{})`. Only quantized tables have a `format` that their type does not give.
template <class emb_t, class Body>
TBE_DETAIL_DEVICE void with_rows_format([[maybe_unused]] RowFormat format, Body body) {
  if constexpr (std::is_same_v<emb_t, Quantized>) {
    with_format(format, body);
  } else {
    body(FloatRows<emb_t>{});
  }
}

/// The elements in a chunk that fits any row: one, or a byte of them.
template <class Format>
inline constexpr int smallest_chunk = max(8 / Format::bits, 1);

/// A format, and the number of its elements in a chunk.
template <class RowsFormat, int elements>
struct ChunkForm {
  using Format = RowsFormat;
  static constexpr int size = elements;
  static constexpr unsigned bytes = elements * Format::bits / 8;

  /// Whether the feature's rows are whole chunks at aligned addresses. Codes are loaded a word at a time at most.
  TBE_DETAIL_DEVICE static bool fits(const FeatureInfo& feature) {
    constexpr unsigned alignment = Format::bits > 8 ? bytes : min(bytes, 4U);
    const unsigned place = static_cast<unsigned>(address_bits(feature.data)) | feature.stride;
    return (place % alignment | in_whole_bytes(feature) % size) == 0;
  }

  /// The columns of a row, with those that only fill its last byte.
  TBE_DETAIL_DEVICE static unsigned in_whole_bytes(const FeatureInfo& feature) {
    return round_up<unsigned>(feature.columns.count, smallest_chunk<Format>);
  }
};

/// The usual cut: aligned rows that one group of lanes covers with 16 bytes each.
template <class emb_t>
struct OneTile {
  using Form = ChunkForm<FloatRows<emb_t>, widest_chunk<emb_t>>;
  static constexpr bool tiled = false;
  static constexpr int largest = Form::size;

  unsigned chunks;

  TBE_DETAIL_DEVICE static unsigned size() { return Form::size; }
  TBE_DETAIL_DEVICE static unsigned bytes() { return Form::bytes; }
  TBE_DETAIL_DEVICE static unsigned header_bytes() { return 0; }

  template <class Body>
  TBE_DETAIL_DEVICE void with_form(Body body) const {
    body(Form{});
  }
};

/// Any rows, in the widest chunks that their size and alignment allow, and in tiles if the lanes do not cover them.
/// The form is a run-time value, so that all forms share the code that is not the loop over rows.
template <class emb_t, int codes_per_lane = 0>
class AnyCut {
 public:
  static constexpr bool quantized = std::is_same_v<emb_t, Quantized>;
  static constexpr bool tiled = true;
  static constexpr int largest = widest_chunk<std::conditional_t<quantized, Half, emb_t>>;

  unsigned chunks;

  TBE_DETAIL_DEVICE AnyCut(const FeatureInfo& feature, RowFormat format) {
    const auto fits = [&](auto form) { return form.fits(feature); };
    first_form(format, fits, [&](auto form) {
      using Form = decltype(form);
      form_ = Form::size | Form::bytes << 8 | Form::Format::header_bytes << 16;
      chunks = form.in_whole_bytes(feature) / Form::size;
    });
    form_ |= static_cast<unsigned>(format) << 24;
  }

  TBE_DETAIL_DEVICE unsigned size() const { return byte(0); }
  TBE_DETAIL_DEVICE unsigned bytes() const { return byte(1); }
  TBE_DETAIL_DEVICE unsigned header_bytes() const { return quantized ? byte(2) : 0; }

  template <class Body>
  TBE_DETAIL_DEVICE void with_form(Body body) const {
    const unsigned own_size = size();
    const auto is_own = [&](auto form) { return own_size == decltype(form)::size; };
    first_form(static_cast<RowFormat>(byte(3)), is_own, body);
  }

 private:
  TBE_DETAIL_DEVICE unsigned byte(int number) const { return computed_once(form_) >> 8 * number & 0xff; }

  /// Calls `body` with the format's widest form that passes `test`, or else with the one that fits any row.
  template <class Test, class Body>
  TBE_DETAIL_DEVICE static void first_form(RowFormat format, Test test, Body body) {
    with_rows_format<emb_t>(format, [&](auto rows) {
      using Format = decltype(rows);
      constexpr int widest = Format::bits > 8 ? 128 / Format::bits : codes_per_lane;
      constexpr int narrowest = smallest_chunk<Format>;
      if constexpr (widest > narrowest) {
        if (test(ChunkForm<Format, widest>{})) return body(ChunkForm<Format, widest>{});
      }
      if constexpr (widest / 2 > narrowest) {
        if (test(ChunkForm<Format, widest / 2>{})) return body(ChunkForm<Format, widest / 2>{});
      }
      body(ChunkForm<Format, narrowest>{});
    });
  }

  unsigned form_;  // Four numbers in one register.
};

/// A lane's codes of 8 bits or fewer. They follow a header of 4 bytes, so no load can be wider than that.
template <int bits, int size>
struct Codes {
  static constexpr int word_count = divide_up(bits * size, 32);
  using Unit = std::conditional_t<(bits * size >= 32), unsigned,
                                  std::conditional_t<bits * size == 16, unsigned short, unsigned char>>;
  std::uint32_t words[word_count];

  TBE_DETAIL_DEVICE static Codes load(const std::byte* from) {
    Codes codes;
    unrolled<word_count>([&](int i) { codes.words[i] = __ldca(reinterpret_cast<const Unit*>(from) + i); });
    return codes;
  }
};

template <class Format, int size>
using ChunkOf =
    std::conditional_t<(Format::bits > 8), Chunk<typename Format::Element, size>, Codes<Format::bits, size>>;

/// For a whole chunk at an aligned address.
template <class Form>
TBE_DETAIL_DEVICE auto load_chunk(const std::byte* from) {
  using Format = typename Form::Format;
  return ChunkOf<Format, Form::size>::load(reinterpret_cast<const typename Format::Element*>(from));
}

/// What stands in for the header of a format that has none: a scale of 1 and a bias of 0, as halves.
inline constexpr std::uint32_t unit_header = 0x3c00;

TBE_DETAIL_DEVICE std::uint32_t load_header(const std::byte* row) {
  if (TBE_DETAIL_LIKELY(address_bits(row) % integer_header_bytes == 0)) return Codes<8, 4>::load(row).words[0];
  return load_unaligned<std::uint32_t>(row);
}

/// A row adds `scale` times each of its codes, plus `bias`.
struct Affine {
  float scale;
  float bias;
};

/// The products are never fused with what follows, so their bits do not depend on the kernel around them.
TBE_DETAIL_DEVICE Affine affine_of(std::uint32_t header, float weight) {
  const Floats<2> pair = Chunk<Half, 2>{{header}}.floats();
  return {__fmul_rn(weight, pair[0]), __fmul_rn(weight, pair[1])};
}

/// Adds chunks of one table's rows to sums. The biases of integer rows are summed apart.
template <class Format>
class RowDecoder {
 public:
  /// Only fp8 looks at the table.
  template <class FeatureLookup>
  TBE_DETAIL_DEVICE explicit RowDecoder([[maybe_unused]] const FeatureLookup& on) {
    if constexpr (fp8) {
      const Fp8Rows::Decoder decoder(on.table().encoding());
      fp8_shift_ = decoder.shift;
      fp8_factor_ = decoder.factor;
    }
  }

  template <bool weighted, class Elements>
  TBE_DETAIL_DEVICE void add(const Elements& chunk, float weight, float* sums) const {
    const auto values = decode(chunk);
    const float factor = fp8 ? weight * fp8_factor_ : weight;
    unrolled<sizeof values / sizeof(float)>(
        [&](int i) { sums[i] = weighted ? fmaf(factor, values[i], sums[i]) : sums[i] + values[i]; });
  }

 private:
  static constexpr bool fp8 = std::is_same_v<Format, Fp8Rows>;

  template <class T, int size>
  TBE_DETAIL_DEVICE Floats<size> decode(const Chunk<T, size>& chunk) const {
    return chunk.floats();
  }

  template <int bits, int size>
  TBE_DETAIL_DEVICE Floats<size> decode(const Codes<bits, size>& codes) const {
    Floats<size> values;
    if constexpr (fp8) {
      // Two codes at a time become halves; see Fp8Rows::Decoder.
      unrolled<(size + 1) / 2>([&](int i) {
        const std::uint32_t tops = __byte_perm(codes.words[i / 2], 0, i % 2 == 0 ? 0x1404 : 0x3424);
        const auto pair = Chunk<Half, 2>{{(tops & 0x80008000U) | (tops & 0x7f007f00U) >> (8 - fp8_shift_)}}.floats();
        values[2 * i] = pair[0];
        if constexpr (size > 1) values[2 * i + 1] = pair[1];
      });
    } else {
      // A code becomes, where it lies, the integer part of a float: cheaper than the conversion instruction.
      unrolled<size>([&](int i) {
        const std::uint32_t word = codes.words[i * bits / 32];
        const int place = bits == 8 ? 0 : i * bits % 16;
        const float base = power_of_two(23 - place);
        float biased;
        if constexpr (bits == 8) {
          asm("prmt.b32 %0, %1, %2, %3;" : "=f"(biased) : "r"(word), "f"(base), "r"(0x7650 + i % 4));
        } else {
          // This is `word & mask | base` as the one instruction that the GPU has for it.
          asm("lop3.b32 %0, %1, %2, %3, 0xea;"
              : "=f"(biased)
              : "r"(word >> (i * bits - place)), "r"(((1U << bits) - 1) << place), "f"(base));
        }
        values[i] = biased - base;
      });
    }
    return values;
  }

  int fp8_shift_ = 0;
  float fp8_factor_ = 1;
};

/// Some columns of a row of any format, at any address. Those past its end are zero.
template <int size>
TBE_DETAIL_DEVICE Chunk<float, size> decode_chunk(const RowEncoding& encoding, const std::byte* row, int column) {
  return with_format(encoding.format, [&](auto format) {
    using Format = decltype(format);
    if constexpr (Format::bits > 8) {
      using T = typename Format::Element;
      return Chunk<T, size>::load(reinterpret_cast<const T*>(row) + column, encoding.dim - column).widened();
    } else {
      const typename Format::Decoder decoder(encoding, row);
      Floats<size> values;
      unrolled<size>(
          [&](int i) { values[i] = column + i < encoding.dim ? decoder(code_at<Format>(row, column + i)) : 0; });
      return Chunk<float, size>::nearest(values);
    }
  });
}

TBE_CUDA_NAMESPACE_END
