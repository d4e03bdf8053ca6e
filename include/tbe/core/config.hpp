// What every header has: the version, the namespace, function attributes, and four standard headers.
#pragma once

#include <cstddef>
#include <cstdint>
#include <type_traits>
#include <utility>

#define TBE_VERSION_MAJOR 0
#define TBE_VERSION_MINOR 2
#define TBE_VERSION_PATCH 0

/// Define this before including tbe to move a vendored copy into a namespace of its own.
#ifndef TBE_NAMESPACE
#define TBE_NAMESPACE tbe
#endif

// Under nvcc 12, GCC would warn of the visibility of our lambdas if a policy is in an unnamed namespace.
#if defined(__NVCC__) && __CUDACC_VER_MAJOR__ < 13
#define TBE_DETAIL_QUIET_BEGIN _Pragma("GCC diagnostic push") _Pragma("GCC diagnostic ignored \"-Wattributes\"")
#define TBE_DETAIL_QUIET_END _Pragma("GCC diagnostic pop")
#else
#define TBE_DETAIL_QUIET_BEGIN
#define TBE_DETAIL_QUIET_END
#endif

#define TBE_NAMESPACE_BEGIN \
  TBE_DETAIL_QUIET_BEGIN    \
  namespace TBE_NAMESPACE { \
  inline namespace v0_2 {
#define TBE_NAMESPACE_END \
  }                       \
  }                       \
  TBE_DETAIL_QUIET_END

#define TBE_DETAIL_NAMESPACE_BEGIN \
  TBE_NAMESPACE_BEGIN              \
  namespace detail {
#define TBE_DETAIL_NAMESPACE_END \
  }                              \
  TBE_NAMESPACE_END
#define TBE_DETAIL_IO_NAMESPACE_BEGIN \
  TBE_NAMESPACE_BEGIN                 \
  namespace detail::io {
#define TBE_DETAIL_IO_NAMESPACE_END TBE_DETAIL_NAMESPACE_END

// Forced, so that the body takes the instruction set of the kernel that calls it.
#define TBE_DETAIL_INLINE_LAMBDA __attribute__((always_inline))
#define TBE_DETAIL_INLINE inline __attribute__((always_inline))

/// Marks a policy's function as callable from the kernels of every device. It implies `inline`.
#ifdef __CUDACC__
#define TBE_HOST_DEVICE __host__ __device__ TBE_DETAIL_INLINE
#else
#define TBE_HOST_DEVICE TBE_DETAIL_INLINE
#endif

/// Goes between the parameters and the body of a lambda that an optimizer gives to `for_each` or `sum`. Without it GCC
/// now and then leaves the lambda's vector operations as calls, which is right but slow.
#ifdef __CUDA_ARCH__
#define TBE_INLINE_LAMBDA
#else
#define TBE_INLINE_LAMBDA TBE_DETAIL_INLINE_LAMBDA
#endif

// Set-up and error paths, which are not worth the compile time of optimising for speed.
#define TBE_DETAIL_COLD __attribute__((cold, noinline))

// Compiles a function once, and tells its callers nothing of it. A public call that runs cold code even on success
// needs this: GCC takes all that follows a cold call for cold, and would optimise the user's own loops for size.
#if __has_attribute(noipa)
#define TBE_DETAIL_OUT_OF_LINE __attribute__((noipa))
#else
#define TBE_DETAIL_OUT_OF_LINE __attribute__((noinline))
#endif

// Files built with and without exceptions must not share the body of anything that raises or catches.
#ifdef __cpp_exceptions
#define TBE_DETAIL_ERROR_ABI __attribute__((abi_tag("throws")))
#else
#define TBE_DETAIL_ERROR_ABI __attribute__((abi_tag("aborts")))
#endif

#define TBE_DETAIL_LIKELY(condition) __builtin_expect(static_cast<bool>(condition), 1)
#define TBE_DETAIL_UNLIKELY(condition) __builtin_expect(static_cast<bool>(condition), 0)
