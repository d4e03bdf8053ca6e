// Picks the compiled form of a kernel for an instruction set and a row width.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../core/widths.hpp"
#include "../../cpu/isa.hpp"
#include "../../cpu/threads.hpp"
#include "../integers.hpp"
#include "abi.hpp"
#include "simd/avx2.hpp"
#include "simd/avx512.hpp"
#include "simd/neon.hpp"
#include "simd/portable.hpp"
#include "simd/row.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class Kernel, class RowWidth>
auto run_as(const Kernel& kernel, int dim) {
  // A copy, so that the compiler knows that the kernel's stores cannot change its arguments. Without the lambda around
  // it, GCC 12 leaves calls to the instruction set's members in an optimizer's larger lambdas; `.ci/run` checks for
  // those.
  return RowWidth::Set::run([&kernel, dim]() TBE_DETAIL_INLINE_LAMBDA { return Kernel(kernel)(RowWidth(dim)); });
}

template <class Set, int registers, class Kernel>
auto run_general(const Kernel& kernel, int dim) {
  if constexpr (registers > Set::register_vectors) {
    return run_as<Kernel, Width<Set, 0>>(kernel, dim);
  } else {
    if (dim <= registers * Set::lanes) return run_as<Kernel, Width<Set, registers>>(kernel, dim);
    return run_general<Set, registers + 1>(kernel, dim);
  }
}

/// In place of a tuning's widths: these, and one general kernel that keeps a row in scratch.
template <int... dims>
struct OnlyWidths {};

/// For a kernel that keeps nothing in registers, and so needs no form for each width.
using AnyWidth = OnlyWidths<>;

template <class Set, class Kernel>
auto run_on(const Kernel& kernel, int dim, AnyWidth /*widths*/) {
  if (dim <= Set::lanes) return run_as<Kernel, Width<Set, 1>>(kernel, dim);
  return run_as<Kernel, Width<Set, 0>>(kernel, dim);
}

template <class Set, class Kernel>
auto run_on(const Kernel& kernel, int dim, Widths<> /*widths*/) {
  // The commonest widths are too wide for the general register kernels of NEON and of AVX2.
  constexpr int common = 2 * Set::register_vectors * Set::lanes;
  if constexpr (common == 64 || common == 128) {
    if (dim == common) return run_as<Kernel, Width<Set, common / Set::lanes, common>>(kernel, dim);
  }
  return run_general<Set, 1>(kernel, dim);
}

template <class Set, class Kernel, template <int...> class List, int first, int... others>
auto run_on(const Kernel& kernel, int dim, List<first, others...> /*widths*/) {
  constexpr int vectors = divide_up(first, Set::lanes);
  constexpr int registers = vectors <= 2 * Set::register_vectors ? vectors : 0;
  constexpr bool ever_runs = first >= Set::lanes || !std::is_same_v<typename Set::Tail, Whole>;
  if constexpr (ever_runs && (registers != 0 || std::is_same_v<List<>, Widths<>>)) {
    if (dim == first) return run_as<Kernel, Width<Set, registers, first>>(kernel, dim);
  }
  return run_on<Set>(kernel, dim, List<others...>{});
}

/// The means of one call.
template <class Tuning>
struct Context {
  Team team;
  Isa isa;

  /// Calls `kernel(width)`, compiled for this instruction set and for a Width that suits `dim`.
  template <class WidthList = typename Tuning::widths, class Kernel>
  auto run(const Kernel& kernel, int dim) const {
#if TBE_DETAIL_X86
    // Narrower vectors reach less far past the end of a narrow row.
    if (isa == Isa::avx512 && dim >= Avx512::lanes) return run_on<Avx512>(kernel, dim, WidthList{});
    if (isa != Isa::portable) return run_on<Avx2>(kernel, dim, WidthList{});
#elif TBE_DETAIL_NEON
    if (isa == Isa::neon) return run_on<Neon>(kernel, dim, WidthList{});
#endif
    return run_on<Portable>(kernel, dim, WidthList{});
  }

  /// Calls a kernel of plain loops, which the compiler vectorises. Wider vectors than AVX2's gain too little.
  template <class Kernel>
  auto run_loops(const Kernel& kernel) const {
#if TBE_DETAIL_X86
    if (isa != Isa::portable) return Avx2::run(kernel);
#endif
    return Portable::run(kernel);
  }
};

TBE_CPU_NAMESPACE_END
