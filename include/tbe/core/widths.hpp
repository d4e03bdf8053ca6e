// The list of widths in a device's tuning.
#pragma once

#include "config.hpp"

TBE_NAMESPACE_BEGIN

/// Table widths to compile kernels for, each from 1 to 256.
template <int... dims>
struct Widths {};

namespace detail {

template <int... dims>
constexpr void require_widths(Widths<dims...> /*widths*/) {
  static_assert(((dims >= 1 && dims <= 256) && ...), "tbe: a tuning's widths must be from 1 to 256");
}

}  // namespace detail
TBE_NAMESPACE_END
