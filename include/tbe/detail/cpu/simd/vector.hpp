// The vector types that CPU kernels and optimizers compute with, written once for every instruction set.
//
// Operators come from the compiler's vector extension, which takes on the instruction set of the kernel that they are
// inlined into. What it cannot express is asked of `Set`: one struct for each instruction set, beside this file.
#pragma once

#include "../../../policies/math.hpp"
#include "../abi.hpp"

TBE_CPU_NAMESPACE_BEGIN

template <class T, int lanes>
struct NativeVector {
  // NOLINTNEXTLINE(modernize-use-using): GCC drops the attribute from a dependent alias
  typedef T type __attribute__((vector_size(sizeof(T) * lanes)));
};

/// Selects every lane of a vector, where a `Set::Tail` selects the first few.
struct Whole {};

/// The numbers of registers that an instruction set has general kernels for, in rising order. Each takes every row that
/// fits it and not the one before.
template <int... registers>
struct RegisterForms {};

/// A comparison of vectors, which `select` carries out.
template <class Values, bool or_equal>
struct Less {
  using Operand = Values;
  Values left;
  Values right;
};

#define TBE_DETAIL_VECTOR_OPERATOR(op)                            \
  TBE_DETAIL_INLINE Vector& operator op##=(const Vector& other) { \
    native op## = other.native;                                   \
    return *this;                                                 \
  }                                                               \
  friend TBE_DETAIL_INLINE Vector operator op(const Vector& a, const Vector& b) { return Vector(a.native op b.native); }

template <class Set, class T>
struct Vector {
  using Native = typename NativeVector<T, Set::lanes>::type;
  alignas(sizeof(T) * Set::lanes) Native native;

  Vector() = default;
  TBE_DETAIL_INLINE explicit Vector(const Native& value) : native(value) {}
  TBE_DETAIL_INLINE Vector(T value) : Vector(Set::broadcast(value)) {}
  // Written out so that vectors are passed by address, the same way whatever a function's instruction set.
  TBE_DETAIL_INLINE Vector(const Vector& other) : native(other.native) {}  // NOLINT(modernize-use-equals-default)
  TBE_DETAIL_INLINE Vector& operator=(const Vector& other) {               // NOLINT(modernize-use-equals-default)
    native = other.native;
    return *this;
  }

  TBE_DETAIL_VECTOR_OPERATOR(+)
  TBE_DETAIL_VECTOR_OPERATOR(-)
  TBE_DETAIL_VECTOR_OPERATOR(*)
  TBE_DETAIL_VECTOR_OPERATOR(/)
  TBE_DETAIL_INLINE Vector operator-() const { return Vector(-native); }

  // For integer lanes only.
  TBE_DETAIL_INLINE Vector operator&(const Vector& other) const { return Vector(native & other.native); }
  TBE_DETAIL_INLINE Vector operator|(const Vector& other) const { return Vector(native | other.native); }
  TBE_DETAIL_INLINE Vector operator^(const Vector& other) const { return Vector(native ^ other.native); }
  TBE_DETAIL_INLINE Vector operator<<(int bits) const { return Vector(native << bits); }
  TBE_DETAIL_INLINE Vector operator>>(int bits) const { return Vector(native >> bits); }

  TBE_DETAIL_INLINE Vector operator>>(const Vector& bits) const { return Vector(native >> bits.native); }

  friend TBE_DETAIL_INLINE Less<Vector, false> operator<(const Vector& a, const Vector& b) { return {a, b}; }
  friend TBE_DETAIL_INLINE Less<Vector, false> operator>(const Vector& a, const Vector& b) { return {b, a}; }
  friend TBE_DETAIL_INLINE Less<Vector, true> operator<=(const Vector& a, const Vector& b) { return {a, b}; }
  friend TBE_DETAIL_INLINE Less<Vector, true> operator>=(const Vector& a, const Vector& b) { return {b, a}; }
};

#undef TBE_DETAIL_VECTOR_OPERATOR

template <class Set>
using Floats = Vector<Set, float>;
template <class Set>
using Bits = Vector<Set, std::uint32_t>;

template <class Set>
TBE_DETAIL_INLINE Bits<Set> to_bits(const Floats<Set>& values) {
  return Bits<Set>(reinterpret_cast<typename Bits<Set>::Native>(values.native));
}

template <class Set>
TBE_DETAIL_INLINE Floats<Set> from_bits(const Bits<Set>& bits) {
  return Floats<Set>(reinterpret_cast<typename Floats<Set>::Native>(bits.native));
}

TBE_CPU_NAMESPACE_END

TBE_DETAIL_NAMESPACE_BEGIN

template <class Set>
struct Math<cpu::Floats<Set>> {
  using Floats = cpu::Floats<Set>;

  TBE_DETAIL_INLINE static Floats sqrt(const Floats& x) { return Set::sqrt(x); }
  TBE_DETAIL_INLINE static Floats abs(const Floats& x) { return cpu::from_bits(cpu::to_bits(x) & 0x7fffffffU); }
  TBE_DETAIL_INLINE static Floats copysign(const Floats& magnitude, const Floats& sign) {
    return cpu::from_bits(cpu::to_bits(abs(magnitude)) | (cpu::to_bits(sign) & 0x80000000U));
  }
  TBE_DETAIL_INLINE static Floats clamp_number(const Floats& x, const Floats& low, const Floats& high) {
    return Set::lowered(Set::raised(x, low), high);
  }
  TBE_DETAIL_INLINE static Floats select(bool condition, const Floats& yes, const Floats& no) {
    return condition ? yes : no;
  }
  template <class Less, class = typename Less::Operand>
  TBE_DETAIL_INLINE static Floats select(const Less& condition, const Floats& yes, const Floats& no) {
    return Set::select(condition, yes, no);
  }
};

TBE_DETAIL_NAMESPACE_END
