// A lane's share of a row: a few consecutive elements, moved in one access where their address allows.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "../kernels/random.hpp"
#include "abi.cuh"

TBE_NAMESPACE_BEGIN

template <>
struct StoredAs<__half> {
  using type = Half;
};

template <>
struct StoredAs<__nv_bfloat16> {
  using type = BFloat16;
};

TBE_NAMESPACE_END

TBE_CUDA_NAMESPACE_BEGIN

/// The elements of a 16-byte access.
template <class T>
inline constexpr int widest_chunk = 16 / static_cast<int>(sizeof(T));

template <int size>
struct Floats {
  float values[size];

  TBE_DETAIL_DEVICE float& operator[](int i) { return values[i]; }
  TBE_DETAIL_DEVICE float operator[](int i) const { return values[i]; }
};

/// Calls `body(i)` for each i below `count`, unrolled so that arrays indexed by it stay in registers.
template <int count, class Body>
TBE_DETAIL_DEVICE void unrolled(Body body) {
#pragma unroll
  for (int i = 0; i < count; ++i) body(i);
}

/// Reads a record that no running kernel writes, 16 bytes at a time rather than member by member.
template <class Record>
TBE_DETAIL_DEVICE Record load_whole(const Record* from) {
  static_assert(alignof(Record) == 16);
  uint4 parts[sizeof(Record) / 16];
  unrolled<sizeof(Record) / 16>([&](int i) { parts[i] = __ldg(reinterpret_cast<const uint4*>(from) + i); });
  Record record;
  std::memcpy(&record, parts, sizeof record);
  return record;
}

TBE_DETAIL_DEVICE std::uint32_t halves_toward_zero(float low, float high) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  std::uint32_t pair = 0;
  asm("cvt.rz.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
#else
  return __half_as_ushort(__float2half_rz(low)) | std::uint32_t{__half_as_ushort(__float2half_rz(high))} << 16;
#endif
}

/// Elements as they are stored. Loading one does not use it, so several can be in flight.
template <class T, int size>
struct Chunk {
  static constexpr bool paired = sizeof(T) == 2 && size > 1;
  using Word = std::conditional_t<sizeof(T) == 2, std::conditional_t<paired, std::uint32_t, std::uint16_t>, float>;
  using Element = std::conditional_t<sizeof(T) == 2, std::uint16_t, float>;

  Word words[paired ? size / 2 : size];

  TBE_DETAIL_DEVICE static bool is_whole(const T* address, int count) {
    const auto low_bits = static_cast<unsigned>(reinterpret_cast<std::uintptr_t>(address));
    return ((low_bits | (count < size ? 1U : 0U)) & static_cast<unsigned>(unit_bytes - 1)) == 0;
  }

  /// For a whole chunk at an aligned address.
  TBE_DETAIL_DEVICE static Chunk load(const T* from) {
    Unit units[unit_count];
    unrolled<unit_count>([&](int i) { units[i] = __ldca(reinterpret_cast<const Unit*>(from) + i); });
    Chunk chunk;
    std::memcpy(chunk.words, units, sizeof units);
    return chunk;
  }

  /// Any address. Only the first `count` elements are read, and the others are zero.
  TBE_DETAIL_DEVICE static Chunk load(const T* from, int count) {
    if (TBE_DETAIL_LIKELY(is_whole(from, count))) return load(from);
    Chunk chunk{};
    unrolled<size>([&](int i) {
      if (i < count) chunk.set(i, reinterpret_cast<const Element*>(from)[i]);
    });
    return chunk;
  }

  /// For a whole chunk at an aligned address.
  TBE_DETAIL_DEVICE void store(T* to) const {
    Unit units[unit_count];
    std::memcpy(units, words, sizeof units);
    unrolled<unit_count>([&](int i) { __stwb(reinterpret_cast<Unit*>(to) + i, units[i]); });
  }

  /// Any address. Only the first `count` elements are written.
  TBE_DETAIL_DEVICE void store(T* to, int count) const {
    if (TBE_DETAIL_LIKELY(is_whole(to, count))) return store(to);
    unrolled<size>([&](int i) {
      if (i < count) reinterpret_cast<Element*>(to)[i] = element(i);
    });
  }

  TBE_DETAIL_DEVICE Floats<size> floats() const {
    Floats<size> result;
    if constexpr (std::is_same_v<T, Half> && paired) {
      unrolled<size / 2>([&](int i) {
        asm("{.reg .b16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high;}"
            : "=f"(result[2 * i]), "=f"(result[2 * i + 1])
            : "r"(words[i]));
      });
    } else if constexpr (std::is_same_v<T, Half>) {
      result[0] = __half2float(__ushort_as_half(words[0]));
    } else if constexpr (std::is_same_v<T, BFloat16>) {
      unrolled<size>([&](int i) {
        result[i] = __uint_as_float(i % 2 == 1 ? words[i / 2] & 0xffff0000U : std::uint32_t{words[i / 2]} << 16);
      });
    } else {
      unrolled<size>([&](int i) { result[i] = words[i]; });
    }
    return result;
  }

  TBE_DETAIL_DEVICE Chunk<float, size> widened() const { return Chunk<float, size>::nearest(floats()); }

  TBE_DETAIL_DEVICE static Chunk nearest(const Floats<size>& values) {
    Chunk chunk{};
    unrolled<size>([&](int i) {
      if constexpr (std::is_same_v<T, float>) {
        chunk.set(i, values[i]);
      } else if constexpr (std::is_same_v<T, BFloat16>) {
        chunk.set(i, __bfloat16_as_ushort(__float2bfloat16_rn(values[i])));
      } else {
        chunk.set(i, __half_as_ushort(__float2half_rn(values[i])));
      }
    });
    return chunk;
  }

  /// As `nearest`, but no finite value becomes an infinity. One test of the result serves all elements.
  TBE_DETAIL_DEVICE static Chunk nearest_saturated(Floats<size> values) {
    Chunk chunk = nearest(values);
    if constexpr (paired) {
      constexpr std::uint32_t exponents = std::is_same_v<T, Half> ? 0x7c007c00U : 0x7f807f80U;
      std::uint32_t carries = 0;  // Only an exponent of all ones carries into the place of its sign.
      unrolled<size / 2>([&](int i) { carries |= (chunk.words[i] & exponents) + (0x80008000U - exponents); });
      if (TBE_DETAIL_UNLIKELY((carries & 0x80008000U) != 0)) {
        unrolled<size>([&](int i) { values[i] = saturated<T>(values[i]); });
        chunk = nearest(values);
      }
    }
    return chunk;
  }

  TBE_DETAIL_DEVICE static Chunk stochastic(const Floats<size>& values, const RowRandom& random, int first_column) {
    const auto bits = [&](int i) { return random.for_rounding(static_cast<std::uint32_t>(first_column + i)); };
    Chunk chunk{};
    if constexpr (std::is_same_v<T, BFloat16>) {
      unrolled<size>([&](int i) { chunk.set(i, static_cast<Element>(stochastic_bfloat16(values[i], bits(i)))); });
    } else {
      unrolled<size / 2>([&](int i) {
        chunk.words[i] = halves_toward_zero(dithered_for_half(values[2 * i], bits(2 * i)),
                                            dithered_for_half(values[2 * i + 1], bits(2 * i + 1)));
      });
    }
    return chunk;
  }

 private:
  // Whole chunks go through intrinsics with the default cache policy. Plain ones on a pointer read from memory would be
  // generic rather than global, and the compiler may split them to share code with the unaligned path.
  static constexpr std::size_t unit_bytes = min<std::size_t>(sizeof(T) * size, 16);
  static constexpr int unit_count = static_cast<int>(sizeof(T) * size / unit_bytes);
  template <class Four, class Two>
  using UnitOf = std::conditional_t<unit_bytes == 16, Four, std::conditional_t<unit_bytes == 8, Two, Word>>;
  using Unit = std::conditional_t<sizeof(T) == 2, UnitOf<uint4, uint2>, UnitOf<float4, float2>>;

  TBE_DETAIL_DEVICE Element element(int i) const {
    if constexpr (paired) {
      return static_cast<Element>(words[i / 2] >> (i % 2 * 16));
    } else {
      return words[i];
    }
  }

  /// The element must be zero.
  TBE_DETAIL_DEVICE void set(int i, Element value) {
    if constexpr (paired) {
      words[i / 2] |= Word{value} << (i % 2 * 16);
    } else {
      words[i] = value;
    }
  }
};

TBE_CUDA_NAMESPACE_END
