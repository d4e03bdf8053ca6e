// Eight lanes of AVX2, with FMA and F16C. portable.hpp describes the members.
#pragma once

#include "../abi.hpp"

#if TBE_DETAIL_X86
#include "vector.hpp"
#include "x86_intrinsics.hpp"

#define TBE_DETAIL_TARGET __attribute__((target("avx2,fma,f16c")))

TBE_CPU_NAMESPACE_BEGIN

struct Avx2 {
  static constexpr int lanes = 8;
  static constexpr int register_vectors = 8;
  using general_forms = RegisterForms<1, 2, 4, 8>;
  using F = Floats<Avx2>;
  using U = Bits<Avx2>;

  template <class Kernel>
  TBE_DETAIL_TARGET TBE_DETAIL_FEWER_PASSES __attribute__((noinline, flatten)) static auto run(const Kernel& kernel) {
    return kernel();
  }

  struct Tail {
    U mask;
    int count;
  };
  TBE_DETAIL_TARGET static Tail tail(int count) {
    return {bits(_mm256_cmpgt_epi32(_mm256_set1_epi32(count), raw(lane_numbers()))), count};
  }

  TBE_DETAIL_TARGET static F broadcast(float x) { return F(_mm256_set1_ps(x)); }
  TBE_DETAIL_TARGET static U broadcast(std::uint32_t x) { return bits(_mm256_set1_epi32(static_cast<int>(x))); }
  TBE_DETAIL_TARGET static U lane_numbers() { return U(U::Native{0, 1, 2, 3, 4, 5, 6, 7}); }

  TBE_DETAIL_TARGET static F load(const float* from, Whole /*all*/) { return F(_mm256_loadu_ps(from)); }
  TBE_DETAIL_TARGET static F load(const float* from, const Tail& part) {
    return F(_mm256_maskload_ps(from, raw(part.mask)));
  }
  TBE_DETAIL_TARGET static void store(float* to, const F& x, Whole /*all*/) { _mm256_storeu_ps(to, x.native); }
  TBE_DETAIL_TARGET static void store(float* to, const F& x, const Tail& part) {
    // A masked store is slow on older AMD cores, so a full vector avoids it.
    if (part.count == lanes) return store(to, x, Whole{});
    _mm256_maskstore_ps(to, raw(part.mask), x.native);
  }
  TBE_DETAIL_TARGET static void stream(float* to, const F& x) { _mm256_stream_ps(to, x.native); }
  static void end_streaming() { _mm_sfence(); }

  using Shorts = Vector<Avx2, std::uint16_t>;
  TBE_DETAIL_TARGET static Shorts load_shorts(const void* from, Whole /*all*/) {
    return shorts(_mm_loadu_si128(static_cast<const __m128i*>(from)));
  }
  // There are no 16-bit masks: whole pairs take a 32-bit one, and the last element goes by itself.
  TBE_DETAIL_TARGET static Shorts load_shorts(const void* from, const Tail& part) {
    if (part.count == lanes) return load_shorts(from, Whole{});
    const auto last = load_unaligned<std::int16_t>(static_cast<const std::int16_t*>(from) + part.count - 1);
    const __m128i is_last =
        _mm_cmpeq_epi16(_mm_setr_epi16(1, 2, 3, 4, 5, 6, 7, 8), _mm_set1_epi16(static_cast<std::int16_t>(part.count)));
    return shorts(_mm_maskload_epi32(static_cast<const int*>(from), pairs(part)) | (is_last & _mm_set1_epi16(last)));
  }
  TBE_DETAIL_TARGET static void store_shorts(void* to, const Shorts& x, Whole /*all*/) {
    _mm_storeu_si128(static_cast<__m128i*>(to), raw(x));
  }
  TBE_DETAIL_TARGET static void store_shorts(void* to, const Shorts& x, const Tail& part) {
    if (part.count == lanes) return store_shorts(to, x, Whole{});
    _mm_maskstore_epi32(static_cast<int*>(to), pairs(part), raw(x));
    const std::uint16_t last = x.native[part.count - 1];
    std::memcpy(static_cast<std::uint16_t*>(to) + part.count - 1, &last, sizeof last);
  }
  TBE_DETAIL_TARGET static U widen(const Shorts& x) { return bits(_mm256_cvtepu16_epi32(raw(x))); }
  TBE_DETAIL_TARGET static Shorts narrow(const U& x) {
    const __m256i wide = raw(x);
    return shorts(_mm_packus_epi32(_mm256_castsi256_si128(wide), _mm256_extracti128_si256(wide, 1)));
  }
  TBE_DETAIL_TARGET static F from_half(const Shorts& x) { return F(_mm256_cvtph_ps(raw(x))); }
  template <Round mode>
  TBE_DETAIL_TARGET static Shorts to_half(const F& x) {
    constexpr int rounding = mode == Round::nearest ? _MM_FROUND_TO_NEAREST_INT : _MM_FROUND_TO_ZERO;
    return shorts(_mm256_cvtps_ph(x.native, rounding));
  }

  using Bytes = Vector<Avx2, std::int16_t>;  // In its low half.
  TBE_DETAIL_TARGET static Bytes load_bytes(const void* from) {
    return Bytes(reinterpret_cast<Bytes::Native>(_mm_loadu_si64(from)));
  }
  TBE_DETAIL_TARGET static U widen(const Bytes& bytes) { return bits(_mm256_cvtepu8_epi32(raw(bytes))); }
  TBE_DETAIL_TARGET static Shorts halves_of(const Bytes& bytes, int shift) {
    const __m128i moved =
        _mm_mullo_epi16(_mm_cvtepi8_epi16(raw(bytes)), _mm_set1_epi16(static_cast<std::int16_t>(1 << shift)));
    return shorts(moved & _mm_set1_epi16(static_cast<std::int16_t>(0x8000 | 0x7f << shift)));
  }
  TBE_DETAIL_TARGET static F two_halves(const void* from) {
    return from_half(shorts(_mm_cvtsi32_si128(load_unaligned<std::int32_t>(from))));
  }
  TBE_DETAIL_TARGET static F to_floats(const U& x) { return F(_mm256_cvtepi32_ps(raw(x))); }
  template <int low>
  TBE_DETAIL_TARGET static F low_bits_to_floats(const U& words) {
    if constexpr (low == 2) {
      return F(_mm256_permutevar_ps(F::Native{0, 1, 2, 3, 0, 1, 2, 3}, raw(words)));
    } else {
      return to_floats(words & ((1U << low) - 1));
    }
  }

  TBE_DETAIL_TARGET static F multiply_add(const F& a, const F& b, const F& c) {
    return F(_mm256_fmadd_ps(a.native, b.native, c.native));
  }
  TBE_DETAIL_TARGET static F sqrt(const F& x) { return F(_mm256_sqrt_ps(x.native)); }
  template <bool or_equal>
  TBE_DETAIL_TARGET static F select(const Less<F, or_equal>& less, const F& yes, const F& no) {
    constexpr int predicate = or_equal ? _CMP_LE_OQ : _CMP_LT_OQ;
    return F(_mm256_blendv_ps(no.native, yes.native, _mm256_cmp_ps(less.left.native, less.right.native, predicate)));
  }
  TBE_DETAIL_TARGET static F raised(const F& x, const F& to) { return F(_mm256_max_ps(to.native, x.native)); }
  TBE_DETAIL_TARGET static F lowered(const F& x, const F& to) { return F(_mm256_min_ps(to.native, x.native)); }
  TBE_DETAIL_TARGET static F where_equal(const U& a, const U& b, const F& x) {
    return from_bits(U(reinterpret_cast<U::Native>(a.native == b.native)) & to_bits(x));
  }
  TBE_DETAIL_TARGET static bool has_any(const U& x, std::uint32_t mask) {
    return _mm256_testz_si256(raw(x), _mm256_set1_epi32(static_cast<int>(mask))) == 0;
  }
  TBE_DETAIL_TARGET static float sum(const F& x) {
    const __m128 four = _mm256_castps256_ps128(x.native) + _mm256_extractf128_ps(x.native, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }

 private:
  TBE_DETAIL_TARGET static __m256i raw(const U& x) { return reinterpret_cast<__m256i>(x.native); }
  TBE_DETAIL_TARGET static __m128i raw(const Shorts& x) { return reinterpret_cast<__m128i>(x.native); }
  TBE_DETAIL_TARGET static __m128i raw(const Bytes& x) { return reinterpret_cast<__m128i>(x.native); }
  TBE_DETAIL_TARGET static U bits(const __m256i& x) { return U(reinterpret_cast<U::Native>(x)); }
  TBE_DETAIL_TARGET static Shorts shorts(const __m128i& x) { return Shorts(reinterpret_cast<Shorts::Native>(x)); }
  TBE_DETAIL_TARGET static __m128i pairs(const Tail& part) {
    return _mm_cmpgt_epi32(_mm_set1_epi32(part.count / 2), _mm_setr_epi32(0, 1, 2, 3));
  }
};

TBE_CPU_NAMESPACE_END

#undef TBE_DETAIL_TARGET
#endif
