// Picks the compiled form of a kernel for an instruction set and a row width. Every form costs compile time.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../../core/widths.hpp"
#include "../../cpu/isa.hpp"
#include "../integers.hpp"
#include "abi.hpp"
#include "isa.hpp"
#include "simd/avx2.hpp"
#include "simd/avx512.hpp"
#include "simd/neon.hpp"
#include "simd/portable.hpp"
#include "simd/row.hpp"
#include "team.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// A kernel together with its width, as an instruction set's `run` takes it.
template <class Kernel, class RowWidth>
struct KernelAt {
  const Kernel& kernel;
  int dim;

  // A copy, so that the compiler knows that the kernel's stores cannot change its arguments.
  TBE_DETAIL_KERNEL_PART auto operator()() const { return Kernel(kernel)(RowWidth(dim)); }
};

template <class RowWidth, class Kernel>
TBE_DETAIL_INLINE auto run_as(const Kernel& kernel, int dim) {
  return RowWidth::Set::run(KernelAt<Kernel, RowWidth>{kernel, dim});
}

/// Which forms a kernel has: one for each of `dims`, and for other widths a general one that keeps a row in scratch.
/// With `in_registers`, rows of up to `Set::register_vectors` have general forms of their own.
template <bool in_registers, int... dims>
struct Forms {};

/// For a kernel that keeps nothing in registers, and so needs no form for each width.
using AnyWidth = Forms<false>;

template <bool in_registers, int... more, int... dims>
Forms<in_registers, dims..., more...> forms_of(Widths<dims...>);

/// `widest` bounds `dim`.
template <class Set, int widest, class Kernel, bool in_registers>
auto run_on(const Kernel& kernel, int dim, Forms<in_registers> /*forms*/) {
  constexpr int lanes = Set::lanes;
  constexpr int most = in_registers ? Set::register_vectors : 1;
  // A set without masks is given no row of less than one vector.
  constexpr int narrowest = std::is_same_v<typename Set::Tail, Whole> ? lanes : 0;
  if (dim <= lanes) return run_as<Width<Set, 1, narrowest>>(kernel, dim);
  if constexpr (in_registers && widest <= 2 * lanes) {
    return run_as<Width<Set, 2>>(kernel, dim);
  } else {
    if constexpr (most == 8) {
      if (dim <= 2 * lanes) return run_as<Width<Set, 2>>(kernel, dim);
      if (dim <= 4 * lanes) return run_as<Width<Set, 4, 0, 3>>(kernel, dim);
      if (dim <= most * lanes) return run_as<Width<Set, most, 0, 5>>(kernel, dim);
    }
    // The commonest widths are too wide for the general register forms of NEON and of AVX2.
    if constexpr (constexpr int common = 2 * most * lanes; common == 64 || common == 128) {
      if (dim == common) return run_as<Width<Set, 2 * most, common>>(kernel, dim);
    }
    return run_as<Width<Set, 0>>(kernel, dim);
  }
}

template <class Set, int widest, class Kernel, bool in_registers, int first, int... others>
auto run_on(const Kernel& kernel, int dim, Forms<in_registers, first, others...> /*forms*/) {
  constexpr int vectors = divide_up(first, Set::lanes);
  constexpr int registers = vectors <= 2 * Set::register_vectors ? vectors : 0;
  constexpr bool ever_runs = first <= widest && (first >= Set::lanes || !std::is_same_v<typename Set::Tail, Whole>);
  if constexpr (ever_runs && (registers != 0 || in_registers)) {
    if (dim == first) return run_as<Width<Set, registers, first>>(kernel, dim);
  }
  return run_on<Set, widest>(kernel, dim, Forms<in_registers, others...>{});
}

/// The means of one call.
template <class Tuning>
struct Context {
  using TunedForms = decltype(forms_of<!Tuning::only_named_widths>(typename Tuning::widths{}));

  Team team;
  Isa isa;  // One of those that are compiled.

  /// Calls `kernel(width)`, compiled for this instruction set and for a Width that suits `dim`.
  template <class KernelForms = TunedForms, class Kernel>
  auto run(const Kernel& kernel, int dim) const {
    constexpr int any = limits::dim;

    if constexpr (compiled(Isa::portable)) {
      if (isa == Isa::portable) return run_on<Portable, any>(kernel, dim, KernelForms{});
    }
#if TBE_DETAIL_X86
    if constexpr (compiled(Isa::avx512)) {
      // Narrower vectors reach less far past the end of a narrow row.
      if (isa == Isa::avx512 && dim >= Avx512::lanes) return run_on<Avx512, any>(kernel, dim, KernelForms{});
    }
    if constexpr (compiled(Isa::avx2) || compiled(Isa::avx512))
      return run_on<Avx2, (compiled(Isa::avx2) ? any : Avx512::lanes - 1)>(kernel, dim, KernelForms{});
#elif TBE_DETAIL_NEON
    if constexpr (compiled(Isa::neon)) return run_on<Neon, any>(kernel, dim, KernelForms{});
#endif
    __builtin_unreachable();
  }

  /// Calls a kernel of plain loops, which the compiler vectorises. Wider vectors than AVX2's gain too little.
  template <class Kernel>
  auto run_loops(const Kernel& kernel) const {
#if TBE_DETAIL_X86
    if constexpr (compiled(Isa::portable)) {
      if (isa == Isa::portable) return Portable::run(kernel);
    }
    return Avx2::run(kernel);
#else
    return Portable::run(kernel);
#endif
  }

 private:
  static constexpr bool compiled(Isa set) { return (compiled_isas<Tuning> & bit_of(set)) != 0; }
};

TBE_CPU_NAMESPACE_END
