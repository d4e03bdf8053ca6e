// Four lanes of NEON, for 64-bit Arm. portable.hpp describes the members.
#pragma once

#include "../abi.hpp"

#if TBE_DETAIL_NEON
#include <arm_neon.h>

#include "portable.hpp"

TBE_CPU_NAMESPACE_BEGIN

struct Neon : FourLanes<Neon> {
  static constexpr int register_vectors = 8;
  using general_forms = RegisterForms<1, 2, 4, 8>;

  static U widen(const Shorts& values) { return U(vmovl_u16(vld1_u16(values.bits))); }
  static U widen(const Bytes& bytes) {
    return U(vmovl_u16(vget_low_u16(vmovl_u8(vcreate_u8(load_unaligned<std::uint32_t>(bytes.bits))))));
  }
  static Shorts narrow(const U& values) { return shorts(vmovn_u32(values.native)); }
  static F to_floats(const U& numbers) { return F(vcvtq_f32_u32(numbers.native)); }

  static F from_half(const Shorts& halves) { return F(vcvt_f32_f16(vreinterpret_f16_u16(vld1_u16(halves.bits)))); }
  template <Round mode>
  static Shorts to_half(const F& values) {
    const float16x4_t nearest = vcvt_f16_f32(values.native);
    if constexpr (mode == Round::nearest) return shorts(vreinterpret_u16_f16(nearest));
    // The conversion has no other mode. Where it went away from zero the comparison is -1, which steps back.
    const uint16x4_t overshot = vmovn_u32(vcagtq_f32(vcvt_f32_f16(nearest), values.native));
    return shorts(vadd_u16(vreinterpret_u16_f16(nearest), overshot));
  }

  static F multiply_add(const F& a, const F& b, const F& c) { return F(vfmaq_f32(c.native, a.native, b.native)); }
  static F sqrt(const F& x) { return F(vsqrtq_f32(x.native)); }
  static float sum(const F& x) { return vaddvq_f32(x.native); }

 private:
  static Shorts shorts(uint16x4_t values) {
    Shorts result;
    vst1_u16(result.bits, values);
    return result;
  }
};

TBE_CPU_NAMESPACE_END

#endif
