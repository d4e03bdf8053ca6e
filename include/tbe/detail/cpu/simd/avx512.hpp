// Sixteen lanes of AVX-512. portable.hpp describes the members.
#pragma once

#include "avx2.hpp"

#if TBE_DETAIL_X86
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
  TBE_DETAIL_TARGET static void store(float* to, const F& x, Whole /*all*/) { _mm512_storeu_ps(to, x.native); }
  TBE_DETAIL_TARGET static void stream(float* to, const F& x) { _mm512_stream_ps(to, x.native); }
  static void end_streaming() { _mm_sfence(); }

  using Shorts = Vector<Avx512, std::uint16_t>;
  TBE_DETAIL_TARGET static Shorts load_shorts(const void* from, Whole /*all*/) {
    return shorts(_mm256_loadu_si256(static_cast<const __m256i*>(from)));
  }
  TBE_DETAIL_TARGET static void store_shorts(void* to, const Shorts& x, Whole /*all*/) {
    _mm256_storeu_si256(static_cast<__m256i*>(to), raw(x));
  }
  TBE_DETAIL_TARGET static U widen(const Shorts& x) { return bits(_mm512_maskz_cvtepu16_epi32(all, raw(x))); }
  TBE_DETAIL_TARGET static Shorts narrow(const U& x) { return shorts(_mm512_maskz_cvtepi32_epi16(all, raw(x))); }
  TBE_DETAIL_TARGET static F from_half(const Shorts& x) { return F(_mm512_maskz_cvtph_ps(all, raw(x))); }
  template <Round mode>
  TBE_DETAIL_TARGET static Shorts to_half(const F& x) {
    constexpr int rounding = mode == Round::nearest ? _MM_FROUND_TO_NEAREST_INT : _MM_FROUND_TO_ZERO;
    return shorts(_mm512_maskz_cvtps_ph(all, x.native, rounding));
  }

  using Bytes = Vector<Avx512, std::uint8_t>;
  TBE_DETAIL_TARGET static Bytes load_bytes(const void* from) {
    return Bytes(reinterpret_cast<Bytes::Native>(_mm_loadu_si128(static_cast<const __m128i*>(from))));
  }
  TBE_DETAIL_TARGET static U widen(const Bytes& bytes) { return bits(_mm512_maskz_cvtepu8_epi32(all, raw(bytes))); }
  TBE_DETAIL_TARGET static Shorts halves_of(const Bytes& bytes, int shift) {
    const __m256i moved =
        _mm256_mullo_epi16(_mm256_cvtepi8_epi16(raw(bytes)), _mm256_set1_epi16(static_cast<std::int16_t>(1 << shift)));
    return shorts(moved & _mm256_set1_epi16(static_cast<std::int16_t>(0x8000 | 0x7f << shift)));
  }
  TBE_DETAIL_TARGET static F two_halves(const void* from) {
    return from_half(shorts(_mm256_zextsi128_si256(_mm_cvtsi32_si128(load_unaligned<std::int32_t>(from)))));
  }
  /// The first word in the first eight lanes, and the second in the others. No narrower set needs this.
  TBE_DETAIL_TARGET static U two_words(std::uint32_t first, std::uint32_t second) {
    return bits(_mm512_mask_set1_epi32(_mm512_set1_epi32(static_cast<int>(first)), 0xff00, static_cast<int>(second)));
  }
  TBE_DETAIL_TARGET static F to_floats(const U& x) { return F(_mm512_maskz_cvtepi32_ps(all, raw(x))); }
  template <int low>
  TBE_DETAIL_TARGET static F low_bits_to_floats(const U& words) {
    constexpr F::Native two{0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3, 0, 1, 2, 3};
    constexpr F::Native four{0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    return F(_mm512_maskz_permutexvar_ps(all, raw(words), low == 2 ? two : four));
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
    return F(_mm512_maskz_mov_ps(_mm512_cmpeq_epi32_mask(raw(a), raw(b)), x.native));
  }
  TBE_DETAIL_TARGET static bool has_any(const U& x, std::uint32_t mask) {
    return _mm512_test_epi32_mask(raw(x), _mm512_set1_epi32(static_cast<int>(mask))) != 0;
  }
  TBE_DETAIL_TARGET static float sum(const F& x) {
    const __m256 eight = _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, _mm512_castps_pd(x.native), 0)) +
                         _mm256_castpd_ps(_mm512_maskz_extractf64x4_pd(0xff, _mm512_castps_pd(x.native), 1));
    return Avx2::sum(Avx2::F(eight));
  }

 private:
  static constexpr __mmask16 all = 0xffff;
  TBE_DETAIL_TARGET static __m512i raw(const U& x) { return reinterpret_cast<__m512i>(x.native); }
  TBE_DETAIL_TARGET static __m256i raw(const Shorts& x) { return reinterpret_cast<__m256i>(x.native); }
  TBE_DETAIL_TARGET static __m128i raw(const Bytes& x) { return reinterpret_cast<__m128i>(x.native); }
  TBE_DETAIL_TARGET static U bits(const __m512i& x) { return U(reinterpret_cast<U::Native>(x)); }
  TBE_DETAIL_TARGET static Shorts shorts(const __m256i& x) { return Shorts(reinterpret_cast<Shorts::Native>(x)); }
};

TBE_CPU_NAMESPACE_END

#undef TBE_DETAIL_TARGET
#endif
