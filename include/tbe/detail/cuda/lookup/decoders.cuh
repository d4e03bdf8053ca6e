// How a lookup reads the rows of each format. No load reaches outside its row.
#pragma once

#include <cuda_fp16.h>

#include <cstddef>
#include <cstdint>
#include <type_traits>

#include "../../../core/table_set.hpp"
#include "../../rows/formats.hpp"
#include "../chunk.cuh"

TBE_CUDA_NAMESPACE_BEGIN

/// The columns that a lane usually takes of these tables.
template <class emb_t>
inline constexpr int usual_chunk = widest_chunk<emb_t>;
template <>
inline constexpr int usual_chunk<Quantized> = 4;

/// A lane's codes of 8 bits or fewer: one aligned load of 1, 2 or 4 bytes.
template <int bits, int size>
struct Codes {
  using Unit = std::conditional_t<bits * size == 32, unsigned,
                                  std::conditional_t<bits * size == 16, unsigned short, unsigned char>>;
  std::uint32_t word;

  TBE_DETAIL_DEVICE static Codes load(const std::byte* from) { return {__ldca(reinterpret_cast<const Unit*>(from))}; }
};

template <class Format, int size>
using ChunkOf =
    std::conditional_t<(Format::bits > 8), Chunk<typename Format::Element, size>, Codes<Format::bits, size>>;

/// A row adds `scale` times what `decode` gives, plus `bias`.
struct Affine {
  float scale;
  float bias;
};

template <class Format>
TBE_DETAIL_DEVICE Affine affine_of([[maybe_unused]] const TableInfo& table, [[maybe_unused]] std::uint32_t row,
                                   float weight) {
  if constexpr (Format::header_bytes != 0) {
    const std::byte* header = table.row(row);
    const std::uint32_t halves = reinterpret_cast<std::uintptr_t>(header) % 4 == 0
                                     ? Codes<8, 4>::load(header).word
                                     : load_unaligned<std::uint32_t>(header);
    const Floats<2> pair = Chunk<Half, 2>{{halves}}.floats();
    return {weight * pair[0], weight * pair[1]};
  } else if constexpr (Format::bits == 8) {
    return {weight * Fp8Rows::Decoder(table.encoding()).factor, 0};
  } else {
    return {weight, 0};
  }
}

template <class Format, class T, int size>
TBE_DETAIL_DEVICE Floats<size> decode(const Chunk<T, size>& chunk, int /*fp8_shift*/) {
  return chunk.floats();
}

template <class Format, int bits, int size>
TBE_DETAIL_DEVICE Floats<size> decode(const Codes<bits, size>& codes, [[maybe_unused]] int fp8_shift) {
  Floats<size> values;
  if constexpr (Format::header_bytes == 0) {
    // Two codes at a time become halves; see Fp8Rows::Decoder.
    unrolled<(size + 1) / 2>([&](int i) {
      const std::uint32_t tops = __byte_perm(codes.word, 0, i == 0 ? 0x1404 : 0x3424);
      const Floats<2> pair = Chunk<Half, 2>{{(tops & 0x80008000U) | (tops & 0x7f007f00U) >> (8 - fp8_shift)}}.floats();
      values[2 * i] = pair[0];
      if constexpr (size > 1) values[2 * i + 1] = pair[1];
    });
  } else {
    // A code becomes, where it lies, the integer part of a float: cheaper than the conversion instruction.
    unrolled<size>([&](int i) {
      const int place = i * bits % 16;
      const float base = power_of_two(23 - place);
      const std::uint32_t code = codes.word >> (i * bits - place) & ((1U << bits) - 1) << place;
      values[i] = __uint_as_float(code | __float_as_uint(base)) - base;
    });
  }
  return values;
}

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
