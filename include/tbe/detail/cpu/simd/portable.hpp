// Four lanes with no intrinsics, and what each member of an instruction set is for.
#pragma once

#include "../../../core/float16.hpp"
#include "vector.hpp"

TBE_CPU_NAMESPACE_BEGIN

/// `Set` derives from this, and replaces what it can do better.
template <class Set>
struct FourLanes {
  static constexpr int lanes = 4;
  static constexpr int register_vectors = 2;  // The most vectors of a row that a kernel keeps in registers.
  using general_forms = RegisterForms<>;      // So few would not repay the compile time of a general kernel.
  using F = Floats<Set>;
  using U = Bits<Set>;
  using NativeFloats = typename NativeVector<float, lanes>::type;

  /// Runs `kernel` as one function of this instruction set. GCC optimises the body again at each level of inlining, so
  /// keep kernels shallow.
  template <class Kernel>
  TBE_DETAIL_FEWER_PASSES __attribute__((noinline, flatten)) static auto run(const Kernel& kernel) {
    return kernel();
  }

  /// The first 1 to `lanes` lanes. Loads give zero in the others, and no access touches their memory.
  struct Tail {
    int count;
  };
  static Tail tail(int count) { return {count}; }

  static F broadcast(float x) { return F(NativeFloats{x, x, x, x}); }
  static U broadcast(std::uint32_t x) { return U(typename U::Native{x, x, x, x}); }
  static U lane_numbers() { return U(typename U::Native{0, 1, 2, 3}); }

  static F load(const float* from, Whole /*all*/) {
    F values;
    std::memcpy(&values.native, from, sizeof values.native);
    return values;
  }
  static F load(const float* from, Tail part) {
    return part.count == lanes ? load(from, Whole{})
                               : F(NativeFloats{from[0], lane(from, 1, part), lane(from, 2, part), 0});
  }
  static void store(float* to, const F& x, Whole /*all*/) { std::memcpy(to, &x.native, sizeof x.native); }
  static void store(float* to, const F& values, Tail part) {
    if (part.count == lanes) return store(to, values, Whole{});
    for (int i = 0; i < lanes - 1; ++i)
      if (i < part.count) to[i] = values.native[i];
  }

  /// A store that need not go through the caches, and the fence that shows such stores to other threads.
  static void stream(float* to, const F& values) { store(to, values, Whole{}); }
  static void end_streaming() {}

  /// 16-bit elements, as bits.
  struct Shorts {
    std::uint16_t bits[lanes];
  };
  static Shorts load_shorts(const void* from, Whole /*all*/) {
    Shorts shorts;
    std::memcpy(&shorts, from, sizeof shorts);
    return shorts;
  }
  static Shorts load_shorts(const void* from, Tail part) {
    Shorts shorts{};
    for (int i = 0; i < lanes; ++i)
      if (i < part.count) std::memcpy(shorts.bits + i, static_cast<const std::uint16_t*>(from) + i, 2);
    return shorts;
  }
  static void store_shorts(void* to, const Shorts& shorts, Whole /*all*/) { std::memcpy(to, &shorts, sizeof shorts); }
  static void store_shorts(void* to, const Shorts& shorts, Tail part) {
    for (int i = 0; i < lanes; ++i)
      if (i < part.count) std::memcpy(static_cast<std::uint16_t*>(to) + i, shorts.bits + i, 2);
  }
  static U widen(const Shorts& s) { return U(typename U::Native{s.bits[0], s.bits[1], s.bits[2], s.bits[3]}); }
  static Shorts narrow(const U& bits) {
    Shorts shorts{};
    for (int i = 0; i < lanes; ++i) shorts.bits[i] = static_cast<std::uint16_t>(bits.native[i]);
    return shorts;
  }
  static F from_half(const Shorts& halves) {
    const U bits = widen(halves);
    const U magnitude = (bits & 0x7fffU) << 13;
    // Subnormals are rebuilt by a subtraction, as multiplying a subnormal float is slow and may be flushed to zero.
    const F subnormal = from_bits(magnitude + 0x38800000U) - 0x1p-14F;
    const F normal = from_bits(magnitude + 0x38000000U);
    const F finite = select(normal < 0x1p-14F, subnormal, normal);
    const F value = select(normal < 0x1p16F, finite, from_bits(magnitude | 0x7f800000U));
    return from_bits(to_bits(value) | ((bits & 0x8000U) << 16));
  }
  template <Round mode>
  __attribute__((noinline)) static Shorts to_half(const F& values) {
    Shorts halves{};
    for (int i = 0; i < lanes; ++i) halves.bits[i] = float_to_half<mode>(values.native[i]);
    return halves;
  }

  /// A byte for each lane.
  struct Bytes {
    std::uint8_t bits[lanes];
  };
  static Bytes load_bytes(const void* from) {
    Bytes bytes;
    std::memcpy(&bytes, from, sizeof bytes);
    return bytes;
  }
  static U widen(const Bytes& b) { return U(typename U::Native{b.bits[0], b.bits[1], b.bits[2], b.bits[3]}); }
  /// Each byte's top bit at the top of a short, and its other bits moved up by `shift`.
  static Shorts halves_of(const Bytes& bytes, int shift) {
    return Set::narrow((Set::widen(bytes) & 0x80U) << 8 | (Set::widen(bytes) & 0x7fU) << shift);
  }
  /// Two halves from memory in the first two lanes, and zeros in the others.
  static F two_halves(const void* from) { return Set::from_half(load_shorts(from, Tail{2})); }
  /// Of numbers below 2^23.
  static F to_floats(const U& numbers) { return from_bits(numbers | 0x4b000000U) - 0x1p23F; }
  /// The same for the lowest 2 or 4 bits of each lane, whatever the others are.
  template <int low>
  static F low_bits_to_floats(const U& words) {
    return Set::to_floats(words & ((1U << low) - 1));
  }

  static F multiply_add(const F& a, const F& b, const F& c) { return a * b + c; }
  static F sqrt(const F& x) {
    return F(NativeFloats{::sqrtf(x.native[0]), ::sqrtf(x.native[1]), ::sqrtf(x.native[2]), ::sqrtf(x.native[3])});
  }
  template <bool or_equal>
  static F select(const Less<F, or_equal>& less, const F& yes, const F& no) {
    const auto mask = or_equal ? less.left.native <= less.right.native : less.left.native < less.right.native;
    return F(mask ? yes.native : no.native);
  }
  /// The lanes of `to` that are greater than those of `x`, and otherwise, as for a NaN in either, those of `x`.
  static F raised(const F& x, const F& to) { return select(x < to, to, x); }
  static F lowered(const F& x, const F& to) { return select(to < x, to, x); }
  /// `x` in the lanes where `a` and `b` are equal, and zero in the others.
  static F where_equal(const U& a, const U& b, const F& x) {
    return from_bits(U(reinterpret_cast<typename U::Native>(a.native == b.native)) & to_bits(x));
  }
  /// Whether any lane has one of these bits set.
  static bool has_any(const U& x, std::uint32_t bits) {
    std::uint64_t halves[2];
    std::memcpy(halves, &x.native, sizeof halves);
    return ((halves[0] | halves[1]) & (std::uint64_t{bits} << 32 | bits)) != 0;
  }
  static float sum(const F& x) { return (x.native[0] + x.native[2]) + (x.native[1] + x.native[3]); }

 private:
  static float lane(const float* from, int index, Tail part) { return index < part.count ? from[index] : 0; }
};

struct Portable : FourLanes<Portable> {};

TBE_CPU_NAMESPACE_END
