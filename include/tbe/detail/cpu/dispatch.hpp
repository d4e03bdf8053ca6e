// Picks the compiled form of a kernel for an instruction set and a row width. Every form costs compile time.
#pragma once

#include "simd/avx512.hpp"
#include "simd/neon.hpp"
#include "simd/portable.hpp"
#include "simd/row.hpp"
#include "team.hpp"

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

/// An instruction set, and the widths that are ever sent to it.
template <class InstructionSet, int least = 1, int most = limits::dim>
struct Duty {
  using Set = InstructionSet;
  static constexpr bool has_any(int from, int to) { return max(from, least) <= min(to, most); }
};

/// The general forms that hold more than `fewer` vectors: those of the list, and then the one in scratch.
template <class SetDuty, int fewer, class Kernel>
auto run_general(const Kernel& kernel, int dim, RegisterForms<> /*forms*/) {
  using Set = typename SetDuty::Set;
  constexpr bool may_be_partial = fewer == 0 && SetDuty::has_any(1, Set::lanes - 1);
  return run_as<Width<Set, 0, 0, may_be_partial ? 1 : 0>>(kernel, dim);
}

template <class SetDuty, int fewer, class Kernel, int registers, int... others>
auto run_general(const Kernel& kernel, int dim, RegisterForms<registers, others...> /*forms*/) {
  using Set = typename SetDuty::Set;
  // A row of one vector takes a form for two as it is: its last vector repeats all of its first.
  using RowWidth = Width<Set, registers, 0, registers == 2 ? 2 : fewer + 1>;
  constexpr int widest = registers * Set::lanes;
  if constexpr (!SetDuty::has_any(widest + 1, limits::dim)) {
    return run_as<RowWidth>(kernel, dim);
  } else {
    if constexpr (SetDuty::has_any(1, widest)) {
      if (dim <= widest) return run_as<RowWidth>(kernel, dim);
    }
    return run_general<SetDuty, registers>(kernel, dim, RegisterForms<others...>{});
  }
}

/// 64 and 128 are the commonest widths, and get forms of their own where the registers can nearly hold them.
template <class SetDuty, int dim>
inline constexpr bool has_common_form =
    !std::is_same_v<typename SetDuty::Set, Portable> && SetDuty::has_any(dim, dim) &&
    dim <= 2 * SetDuty::Set::register_vectors * SetDuty::Set::lanes;

template <class SetDuty, class Kernel, bool in_registers>
auto run_on(const Kernel& kernel, int dim, Forms<in_registers> /*forms*/) {
  using Set = typename SetDuty::Set;
  if constexpr (in_registers && has_common_form<SetDuty, 64>) {
    if (dim == 64) return run_as<Width<Set, 64 / Set::lanes, 64>>(kernel, dim);
  }
  if constexpr (in_registers && has_common_form<SetDuty, 128>) {
    if (dim == 128) return run_as<Width<Set, 128 / Set::lanes, 128>>(kernel, dim);
  }
  // A kernel in scratch keeps the form for one vector, so that wider rows are spared its masks.
  using OneVector = std::conditional_t<std::is_same_v<Set, Portable> || std::is_same_v<typename Set::Tail, Whole>,
                                       RegisterForms<>, RegisterForms<1>>;
  return run_general<SetDuty, 0>(kernel, dim,
                                 std::conditional_t<in_registers, typename Set::general_forms, OneVector>{});
}

template <class SetDuty, class Kernel, bool in_registers, int first, int... others>
auto run_on(const Kernel& kernel, int dim, Forms<in_registers, first, others...> /*forms*/) {
  using Set = typename SetDuty::Set;
  constexpr int vectors = divide_up(first, Set::lanes);
  constexpr int registers = vectors <= 2 * Set::register_vectors ? vectors : 0;
  if constexpr (SetDuty::has_any(first, first) && (registers != 0 || in_registers)) {
    if (dim == first) return run_as<Width<Set, registers, first, registers, true>>(kernel, dim);
  }
  return run_on<SetDuty>(kernel, dim, Forms<in_registers, others...>{});
}

/// Wider than any row.
inline constexpr int never = limits::dim + 1;

/// The narrowest row that a kernel takes to AVX-512. Narrower vectors reach less far past the end of a narrow row. A
/// kernel whose bits are the same on AVX2 may name a higher `avx512_from`, and so go without forms that gain nothing.
template <class Kernel, class = void>
inline constexpr int avx512_from = 16;
template <class Kernel>
inline constexpr int avx512_from<Kernel, std::void_t<decltype(Kernel::avx512_from)>> = Kernel::avx512_from;

/// The means of one call.
template <class Tuning>
struct Context {
  using TunedForms = decltype(forms_of<!Tuning::only_named_widths>(typename Tuning::widths{}));

  Team team;
  Isa isa;  // One of those that are compiled.

  /// Calls `kernel(width)`, compiled for this instruction set and for a Width that suits `dim`.
  template <class KernelForms = TunedForms, class Kernel>
  auto run(const Kernel& kernel, int dim) const {
    if constexpr (compiled(Isa::portable)) {
      if (isa == Isa::portable) return run_on<Duty<Portable>>(kernel, dim, KernelForms{});
    }
#if TBE_DETAIL_X86
    constexpr int from = avx512_from<Kernel>;
    if constexpr (compiled(Isa::avx512) && from != never) {
      if (isa == Isa::avx512 && dim >= from) return run_on<Duty<Avx512, from>>(kernel, dim, KernelForms{});
    }
    if constexpr (compiled(Isa::avx2) || compiled(Isa::avx512))
      return run_on<Duty<Avx2, 1, compiled(Isa::avx2) ? limits::dim : from - 1>>(kernel, dim, KernelForms{});
#elif TBE_DETAIL_NEON
    if constexpr (compiled(Isa::neon)) return run_on<Duty<Neon>>(kernel, dim, KernelForms{});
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

/// As `Team::share_out` for the numbers below `count`, with a body of plain loops that the compiler vectorises.
template <class Tuning, class Body>
void in_shares(std::int64_t count, std::int64_t bytes, const Context<Tuning>& context, Body body) {
  const auto vectorised = [&](Range share) { context.run_loops([&]() TBE_DETAIL_INLINE_LAMBDA { body(share); }); };
  context.team.share_out({0, count}, bytes, vectorised);
}

TBE_CPU_NAMESPACE_END
