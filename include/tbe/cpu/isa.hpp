// The instruction sets that kernels are compiled for, and which of them this processor has.
#pragma once

#include "../core/config.hpp"
#include "../detail/cpu/abi.hpp"

TBE_NAMESPACE_BEGIN

/// In rising order.
enum class Isa { portable, neon, avx2, avx512 };

TBE_NAMESPACE_END

TBE_CPU_NAMESPACE_BEGIN

inline Isa best_isa() {
#if TBE_DETAIL_X86
  __builtin_cpu_init();
  // Every processor with AVX2 and FMA also has F16C, which not every compiler can ask about.
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return Isa::portable;
  const bool avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
                      __builtin_cpu_supports("avx512vl") && __builtin_cpu_supports("avx512dq");
  return avx512 ? Isa::avx512 : Isa::avx2;
#else
  return TBE_DETAIL_NEON ? Isa::neon : Isa::portable;
#endif
}

TBE_CPU_NAMESPACE_END
