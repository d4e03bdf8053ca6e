// From fp32 to 16 bits. Each function takes a float, or a vector of them with a vector of random bits.
#pragma once

#include <cstdint>

#include "../core/config.hpp"
#include "../core/float16.hpp"
#include "math.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The bits of `x`, with any NaN replaced by one that adding to the low half cannot turn into a number.
template <class Floats>
TBE_HOST_DEVICE auto bits_for_bfloat16(const Floats& x) {
  return to_bits(select(x <= from_bits(0x7f800000U), x, from_bits(0x7fc00000U)));
}

/// The bfloat16 nearest to `x`, ties to even.
template <class Floats>
TBE_HOST_DEVICE auto nearest_bfloat16(const Floats& x) {
  const auto bits = bits_for_bfloat16(x);
  return (bits + 0x7fffU + ((bits >> 16) & 1U)) >> 16;
}

}  // namespace detail
TBE_NAMESPACE_END
