// Sixteen lanes of AVX-512. portable.hpp describes the members.
#pragma once

#include "../abi.hpp"

#if TBE_DETAIL_X86
#include <cstdint>
#include <cstring>

#include "../../../core/float16.hpp"
#include "vector.hpp"
#include "x86_intrinsics.hpp"

#define TBE_DETAIL_TARGET __attribute__((target("avx512f,avx512bw,avx512vl,avx512dq,avx2,fma,f16c")))

TBE_CPU_NAMESPACE_BEGIN

// Several intrinsics are used in their zero-masked form with every lane on. It is the same instruction, and GCC 12
// warns about the plain form's own definition.
struct Avx512 {
  static constexpr int lanes = 16;
  static constexpr int register_vectors = 8;
  using general_forms = RegisterForms<2, 8>;
  using F = Floats<Avx512>;
  using U = Bits<Avx512>;

  template <class Kernel>
  TBE_DETAIL_TARGET TBE_DETAIL_FEWER_PASSES __attribute__((noinline, flatten)) static auto run(const Kernel& kernel) {
    return kernel();
  }

  /// Rows of less than one vector go to the AVX2 kernels, so no access here needs a mask, and there is no `tail`.
  using Tail = Whole;

  TBE_DETAIL_TARGET static F broadcast(float x) { return F(_mm512_set1_ps(x)); }
  TBE_DETAIL_TARGET static U broadcast(std::uint32_t x) { return bits(_mm512_set1_epi32(static_cast<int>(x))); }
  TBE_DETAIL_TARGET static U lane_numbers() {
    return U(U::Native{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15});
  }

  TBE_DETAIL_TARGET static F load(const float* from, Whole /*all*/) { return F(_mm512_loadu_ps(from)); }
  TBE_DETAIL_TARGET static void store(float* to, const F& values, Whole /*all*/) {
    _mm512_storeu_ps(to, values.native);
  }
  TBE_DETAIL_TARGET static void stream(float* to, const F& values) { _mm512_stream_ps(to, values.native); }
  static void end_streaming() { _mm_sfence(); }

  using Shorts = Vector<Avx512, std::uint16_t>;
  TBE_DETAIL_TARGET static Shorts load_shorts(const void* from, Whole /*all*/) {
    return shorts(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  TBE_DETAIL_TARGET static void store_shorts(void* to, const Shorts& values, Whole /*all*/) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), reinterpret_cast<__m256i>(values.native));
  }
  TBE_DETAIL_TARGET static U widen(const Shorts& values) {
    return bits(_mm512_maskz_cvtepu16_epi32(all, reinterpret_cast<__m256i>(values.native)));
  }
  TBE_DETAIL_TARGET static Shorts narrow(const U& values) {
    return shorts(_mm512_maskz_cvtepi32_epi16(all, reinterpret_cast<__m512i>(values.native)));
  }
  TBE_DETAIL_TARGET static F from_half(const Shorts& halves) {
    return F(_mm512_maskz_cvtph_ps(all, reinterpret_cast<__m256i>(halves.native)));
  }
  template <Round mode>
  TBE_DETAIL_TARGET static Shorts to_half(const F& values) {
    constexpr int rounding = mode == Round::nearest ? _MM_FROUND_TO_NEAREST_INT : _MM_FROUND_TO_ZERO;
    return shorts(_mm512_maskz_cvtps_ph(all, values.native, rounding));
  }

  using Bytes = Vector<Avx512, std::uint8_t>;
  TBE_DETAIL_TARGET static Bytes load_bytes(const void* from) {
    return Bytes(reinterpret_cast<Bytes::Native>(_mm_loadu_si128(static_cast<const __m128i*>(from))));
  }
  TBE_DETAIL_TARGET static U widen(const Bytes& bytes) {
    return bits(_mm512_maskz_cvtepu8_epi32(all, reinterpret_cast<__m128i>(bytes.native)));
  }
  TBE_DETAIL_TARGET static Shorts halves_of(const Bytes& bytes, int shift) {
    const __m256i moved = _mm256_mullo_epi16(_mm256_cvtepi8_epi16(reinterpret_cast<__m128i>(bytes.native)),
                                             _mm256_set1_epi16(static_cast<std::int16_t>(1 << shift)));
    return shorts(moved & _mm256_set1_epi16(static_cast<std::int16_t>(0x8000 | 0x7f << shift)));
  }
  TBE_DETAIL_TARGET static F two_halves(const void* from) {
    std::int32_t pair = 0;
    std::memcpy(&pair, from, sizeof pair);
    return from_half(shorts(_mm256_zextsi128_si256(_mm_cvtsi32_si128(pair))));
  }
  /// The first word in the first eight lanes, and the second in the others. No narrower set needs this.
  TBE_DETAIL_TARGET static U two_words(std::uint32_t first, std::uint32_t second) {
    return bits(_mm512_mask_set1_epi32(_mm512_set1_epi32(static_cast<int>(first)), 0xff00, static_cast<int>(second)));
  }
  TBE_DETAIL_TARGET static F to_floats(const U& numbers) {
    return F(_mm512_maskz_cvtepi32_ps(all, reinterpret_cast<__m512i>(numbers.native)));
  }
  template <int low>
  TBE_DETAIL_TARGET static F low_bits_to_floats(const U& words) {
    constexpr F::Native two{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    constexpr F::Native four{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return F(_mm512_maskz_permutexvar_ps(all, reinterpret_cast<__m512i>(words.native), low == 2 ? two : four));
  }

  TBE_DETAIL_TARGET static F multiply_add(const F& a, const F& b, const F& c) {
    return F(_mm512_fmadd_ps(a.native, b.native, c.native));
  }
  TBE_DETAIL_TARGET static F sqrt(const F& x) { return F(_mm512_maskz_sqrt_ps(all, x.native)); }
  template <bool or_equal>
  TBE_DETAIL_TARGET static F select(const Less<F, or_equal>& less, const F& yes, const F& no) {
    constexpr int predicate = or_equal ? _CMP_LE_OQ : _CMP_LT_OQ;
    return F(_mm512_mask_blend_ps(_mm512_mask_cmp_ps_mask(all, less.left.native, less.right.native, predicate),
                                  no.native, yes.native));
  }
  TBE_DETAIL_TARGET static F raised(const F& x, const F& to) {
    return F(_mm512_maskz_max_ps(all, to.native, x.native));
  }
  TBE_DETAIL_TARGET static F lowered(const F& x, const F& to) {
    return F(_mm512_maskz_min_ps(all, to.native, x.native));
  }
  TBE_DETAIL_TARGET static F where_equal(const U& a, const U& b, const F& x) {
    return F(_mm512_maskz_mov_ps(
        _mm512_cmpeq_epi32_mask(reinterpret_cast<__m512i>(a.native), reinterpret_cast<__m512i>(b.native)), x.native));
  }
  TBE_DETAIL_TARGET static bool has_any(const U& x, std::uint32_t mask) {
    return _mm512_test_epi32_mask(reinterpret_cast<__m512i>(x.native), _mm512_set1_epi32(static_cast<int>(mask))) != 0;
  }
  TBE_DETAIL_TARGET static float sum(const F& x) {
    const __m256 eight = _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, _mm512_castps_pd(x.native), 0)) +
                         _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, _mm512_castps_pd(x.native), 1));
    const __m128 four = _mm256_castps256_ps128(eight) + _mm256_extractf128_ps(eight, 1);
    const __m128 two = four + _mm_movehl_ps(four, four);
    return two[0] + two[1];
  }

 private:
  static constexpr __mmask16 all = 0xffff;
  TBE_DETAIL_TARGET static U bits(const __m512i& value) { return U(reinterpret_cast<U::Native>(value)); }
  TBE_DETAIL_TARGET static Shorts shorts(const __m256i& value) {
    return Shorts(reinterpret_cast<Shorts::Native>(value));
  }
};

TBE_CPU_NAMESPACE_END

#undef TBE_DETAIL_TARGET
#endif
