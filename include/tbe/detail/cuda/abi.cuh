// Keeps copies of the CUDA backend that were compiled for different architectures apart.
//
// The linker keeps one body for each inline function. One that launches kernels from a file with another list of
// architectures may have no code for this GPU, so the list is part of every symbol's name. So is
// `--default-stream per-thread`, which changes the stream that the same body launches on.
#pragma once

#include "../../core/config.hpp"

// Pastes up to 24 numbers together.
#define TBE_DETAIL_PASTE(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x, ...) \
  sm##a##b##c##d##e##f##g##h##i##j##k##l##m##n##o##p##q##r##s##t##u##v##w##x
#define TBE_DETAIL_PASTE_ALL(...) TBE_DETAIL_PASTE(__VA_ARGS__, , , , , , , , , , , , , , , , , , , , , , , , )
#ifdef CUDA_API_PER_THREAD_DEFAULT_STREAM
#define TBE_DETAIL_CUDA_ABI TBE_DETAIL_PASTE_ALL(_per_thread_, __CUDA_ARCH_LIST__)
#else
#define TBE_DETAIL_CUDA_ABI TBE_DETAIL_PASTE_ALL(__CUDA_ARCH_LIST__)
#endif

// Not called `cuda`, which would hide libcu++'s namespace.
// The warning is that a kernel for a policy in an unnamed namespace is hidden already.
#define TBE_CUDA_NAMESPACE_BEGIN                                                     \
  _Pragma("nv_diagnostic push") _Pragma("nv_diag_suppress 1407") TBE_NAMESPACE_BEGIN \
  namespace detail::gpu {                                                            \
  inline namespace TBE_DETAIL_CUDA_ABI {
#define TBE_CUDA_NAMESPACE_END \
  }                            \
  }                            \
  TBE_NAMESPACE_END            \
  _Pragma("nv_diagnostic pop")

/// Kernels are templates and hidden, so that two shared libraries never launch each other's.
#define TBE_DETAIL_KERNEL __attribute__((visibility("hidden"))) __global__
#define TBE_DETAIL_DEVICE __device__ __forceinline__

/// Lets a kernel refer to its argument without copying it. CUDA 12's default architecture is too old to have that.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ < 700
#define TBE_DETAIL_IN_PLACE
#else
#define TBE_DETAIL_IN_PLACE __grid_constant__
#endif
