// The x86 intrinsics that the kernels use: AVX2, FMA, F16C and the foundation of AVX-512.
#pragma once

// <immintrin.h> declares every extension, and takes as long to parse as all the standard headers that the library
// needs. GCC's parts of it have guards of their own, so a program can still include the whole before or after this.
#if defined(__clang__) || defined(__NVCC__) || defined(_IMMINTRIN_H_INCLUDED) || __GNUC__ < 12 || __GNUC__ > 14
#include <immintrin.h>
#else
#include <smmintrin.h>
#define _IMMINTRIN_H_INCLUDED
// clang-format off
#include <avxintrin.h>
#include <avx2intrin.h>
#include <f16cintrin.h>
#include <fmaintrin.h>
#include <avx512fintrin.h>
// clang-format on
#undef _IMMINTRIN_H_INCLUDED
#endif
