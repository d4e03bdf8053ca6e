// Which instruction sets get kernels, and which of those this processor can run. A set of them has a bit for each.
#pragma once

#include "../../cpu/isa.hpp"
#include "abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

constexpr unsigned bit_of(Isa isa) { return 1U << static_cast<int>(isa); }

/// Those of the architecture that the compiler targets.
inline constexpr unsigned possible_isas = bit_of(Isa::portable) |
                                          (TBE_DETAIL_X86 ? bit_of(Isa::avx2) | bit_of(Isa::avx512) : 0) |
                                          (TBE_DETAIL_NEON ? bit_of(Isa::neon) : 0);

template <Isa... sets>
constexpr unsigned compiled_of(Isas<sets...> /*named*/) {
#if TBE_DETAIL_KNOWN_X86 == 512
  constexpr unsigned unnamed = bit_of(Isa::avx512);
#elif TBE_DETAIL_KNOWN_X86 == 256
  constexpr unsigned unnamed = bit_of(Isa::avx2);
#else
  constexpr unsigned unnamed = possible_isas;
#endif
  // So that one tuning builds for every architecture, a list with nothing for this one leaves the portable kernels.
  constexpr unsigned wanted = (sizeof...(sets) == 0 ? unnamed : (bit_of(sets) | ... | 0)) & possible_isas;
  return wanted == 0 ? bit_of(Isa::portable) : wanted;
}

template <class Tuning>
inline constexpr unsigned compiled_isas = compiled_of(typename Tuning::isas{});

inline unsigned supported_isas() {
#if TBE_DETAIL_X86
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA also has F16C, which not every compiler can ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return bit_of(Isa::portable);
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  if (!avx512) return bit_of(Isa::portable) | bit_of(Isa::avx2);
#endif
  return possible_isas;
}

/// The best of `sets` that is at most `limit`; or the lowest of them, if none is.
constexpr Isa best_of(unsigned sets, Isa limit) {
  const unsigned within = sets & (2 * bit_of(limit) - 1);
  return static_cast<Isa>(within != 0 ? 31 - __builtin_clz(within) : __builtin_ctz(sets));
}

TBE_CPU_NAMESPACE_END
