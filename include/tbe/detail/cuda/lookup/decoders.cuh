// How a lookup reads the rows of each format. No load reaches outside its row.
#pragma once

#include "../../../core/table_memory.hpp"
#include "../../kernels/formats.hpp"
#include "../chunk.cuh"

TBE_CUDA_NAMESPACE_BEGIN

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
  if (TBE_DETAIL_LIKELY(reinterpret_cast<std::uintptr_t>(row) % integer_header_bytes == 0))
    return Codes<8, 4>::load(row).words[0];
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
        const Floats<2> pair =
            Chunk<Half, 2>{{(tops & 0x80008000U) | (tops & 0x7f007f00U) >> (8 - fp8_shift_)}}.floats();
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
      return Chunk<float, size>::nearest(
          Chunk<T, size>::load(reinterpret_cast<const T*>(row) + column, encoding.dim - column).floats());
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
