// The instruction sets that the CPU kernels can be compiled for.
#pragma once

#include "../core/config.hpp"

TBE_NAMESPACE_BEGIN

/// An instruction set, in rising order. `portable` is four lanes of whatever the compiler targets.
enum class Isa { portable, neon, avx2, avx512 };

/// A list of instruction sets, for `CpuTuning::isas`.
template <Isa... sets>
struct Isas {};

TBE_NAMESPACE_END
