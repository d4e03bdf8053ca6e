// Keeps subnormal numbers, which many processors handle a hundred times more slowly, out of the optimizers.
#pragma once

#include "abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// While it lives, this thread takes subnormal operands and results for zero. It then restores the mode that it found.
/// A kernel loads its operands and stores its results, so the clobbers keep its arithmetic in between.
class FlushSubnormals {
 public:
  TBE_DETAIL_INLINE FlushSubnormals() : found_(read_mode()) { write_mode(found_ | flush_bits); }
  FlushSubnormals(const FlushSubnormals&) = delete;
  FlushSubnormals& operator=(const FlushSubnormals&) = delete;
  TBE_DETAIL_INLINE ~FlushSubnormals() { write_mode(found_); }

 private:
#if TBE_DETAIL_X86
  using Mode = std::uint32_t;
  static constexpr Mode flush_bits = 0x8040;  // FTZ and DAZ.

  TBE_DETAIL_INLINE static Mode read_mode() {
    Mode mode = 0;
    asm volatile("stmxcsr %0" : "=m"(mode));
    return mode;
  }
  TBE_DETAIL_INLINE static void write_mode(Mode mode) { asm volatile("ldmxcsr %0" : : "m"(mode) : "memory"); }
#elif defined(__aarch64__) && TBE_DETAIL_HOST_PASS
  using Mode = std::uint64_t;
  static constexpr Mode flush_bits = 1U << 24;  // FZ.

  TBE_DETAIL_INLINE static Mode read_mode() {
    Mode mode = 0;
    asm volatile("mrs %0, fpcr" : "=r"(mode));
    return mode;
  }
  TBE_DETAIL_INLINE static void write_mode(Mode mode) { asm volatile("msr fpcr, %0" : : "r"(mode) : "memory"); }
#else
  using Mode = unsigned;
  static constexpr Mode flush_bits = 0;

  static Mode read_mode() { return 0; }
  static void write_mode(Mode /*mode*/) {}
#endif

  Mode found_;
};

struct KeepSubnormals {};

TBE_CPU_NAMESPACE_END
