// Keeps copies of the CPU backend that were compiled with different flags apart.
//
// The linker keeps one body for each inline function. If that body came from a file built with OpenMP, or with
// -mavx2, it would be used by files built without. So both choices are part of every symbol's name.
#pragma once

#include "../../core/config.hpp"

// The vector bits of the processor that -march names, or 0. Both compilers call every generic x86-64 level a K8.
#if defined(__k8__) || !defined(__x86_64__) || !defined(__AVX2__) || !defined(__FMA__)
#define TBE_DETAIL_KNOWN_X86 0
#elif defined(__AVX512BW__) && defined(__AVX512VL__) && defined(__AVX512DQ__)
#define TBE_DETAIL_KNOWN_X86 512
#else
#define TBE_DETAIL_KNOWN_X86 256
#endif

#if defined(__aarch64__) && defined(__NVCC__)
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_no_neon
#elif TBE_DETAIL_KNOWN_X86 == 512
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_only_avx512
#elif TBE_DETAIL_KNOWN_X86 == 256
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_only_avx2
#elif defined(__AVX512F__)
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_avx512
#elif defined(__AVX2__)
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_avx2
#elif defined(__AVX__)
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads##_avx
#else
#define TBE_DETAIL_CPU_ABI_FOR(threads) threads
#endif

// With tbe::precompiled an owner has another Model.
#if defined(_OPENMP) && defined(TBE_DETAIL_PRECOMPILED)
#define TBE_DETAIL_CPU_ABI TBE_DETAIL_CPU_ABI_FOR(precompiled_openmp)
#elif defined(TBE_DETAIL_PRECOMPILED)
#define TBE_DETAIL_CPU_ABI TBE_DETAIL_CPU_ABI_FOR(precompiled)
#elif defined(_OPENMP)
#define TBE_DETAIL_CPU_ABI TBE_DETAIL_CPU_ABI_FOR(openmp)
#else
#define TBE_DETAIL_CPU_ABI TBE_DETAIL_CPU_ABI_FOR(serial)
#endif

/// The outer layers of a kernel, which must end up inside its instruction set's `run`. GCC's `flatten` sees to that in
/// one pass, where forced inlining would optimise the whole body again at each layer. Clang's goes only one call deep.
///
/// Whatever calls such a part must be one too. GCC may reach a function that only forced ones call too late to flatten
/// it, and vector operations then stay calls. `.ci/run` checks for those.
#ifdef __clang__
#define TBE_DETAIL_KERNEL_PART TBE_DETAIL_INLINE
#define TBE_DETAIL_KERNEL_LAMBDA TBE_DETAIL_INLINE_LAMBDA
#else
#define TBE_DETAIL_KERNEL_PART inline
#define TBE_DETAIL_KERNEL_LAMBDA
#endif

/// For code that is vectorised by hand, or that only picks kernels, on which these passes of GCC just cost time. Before
/// version 12, the attribute would also have reset the options of the command line.
#if defined(__clang__) || defined(__NVCC__) || __GNUC__ < 12
#define TBE_DETAIL_FEWER_PASSES
#else
#define TBE_DETAIL_FEWER_PASSES                                                                            \
  __attribute__((optimize("no-tree-slp-vectorize", "no-unswitch-loops", "no-peel-loops", "no-split-loops", \
                          "no-split-paths", "no-predictive-commoning", "no-tree-partial-pre", "no-gcse",   \
                          "no-gcse-after-reload", "no-schedule-insns2", "no-tree-pta", "no-tree-vrp")))
#endif

#define TBE_DETAIL_PRAGMA(text) _Pragma(#text)
#define TBE_DETAIL_UNROLL(most) TBE_DETAIL_PRAGMA(GCC unroll most)

// nvcc hands that pragma on to the host compiler, but warns that it does not know it.
#ifdef __NVCC__
#define TBE_DETAIL_HOST_PRAGMAS_BEGIN _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1675")
#define TBE_DETAIL_HOST_PRAGMAS_END _Pragma("nv_diagnostic pop")
#else
#define TBE_DETAIL_HOST_PRAGMAS_BEGIN
#define TBE_DETAIL_HOST_PRAGMAS_END
#endif

#define TBE_CPU_NAMESPACE_BEGIN \
  TBE_DETAIL_HOST_PRAGMAS_BEGIN \
  TBE_NAMESPACE_BEGIN           \
  namespace detail::cpu {       \
  inline namespace TBE_DETAIL_CPU_ABI {
#define TBE_CPU_NAMESPACE_END \
  }                           \
  }                           \
  TBE_NAMESPACE_END           \
  TBE_DETAIL_HOST_PRAGMAS_END

// nvcc's device pass would warn that host-and-device policies call host code, so it sees no CPU kernel. Nor need a
// linter see them again in every file.
#if defined(__CUDA_ARCH__) || defined(TBE_DETAIL_NO_CPU_KERNELS)
#define TBE_DETAIL_HOST_PASS 0
#else
#define TBE_DETAIL_HOST_PASS 1
#endif

#if defined(__x86_64__) && TBE_DETAIL_HOST_PASS
#define TBE_DETAIL_X86 1
#else
#define TBE_DETAIL_X86 0
#endif

// nvcc cannot parse every version of <arm_neon.h>.
#if defined(__aarch64__) && !defined(__NVCC__)
#define TBE_DETAIL_NEON 1
#else
#define TBE_DETAIL_NEON 0
#endif
