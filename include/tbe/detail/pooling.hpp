// How kernels and operations read a pooling policy.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../policies/pooling.hpp"
#include "resolve.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Pooling, class = void>
inline constexpr bool has_scale = false;
template <class Pooling>
inline constexpr bool has_scale<Pooling, std::void_t<decltype(Pooling::scale(1))>> = true;

template <class Pooling>
inline constexpr bool pools = !std::is_same_v<Pooling, Sequence>;

template <class Pooling>
inline constexpr bool scales = has_scale<Pooling> && !std::is_same_v<Pooling, Sum>;

template <class Pooling>
constexpr void require_pooling() {
  static_assert(has_scale<Pooling> || !pools<Pooling>,
                "tbe: a pooling policy needs `TBE_HOST_DEVICE static float scale(int length)`");
}

template <class Pooling>
TBE_HOST_DEVICE float bag_scale([[maybe_unused]] int length) {
  if constexpr (scales<Pooling>) {
    return length > 0 ? Pooling::scale(length) : 0.0F;
  } else {
    return 1.0F;
  }
}

/// The factor of the bag that holds these positions of `ids`.
template <class Pooling, class index_t>
TBE_HOST_DEVICE float bag_scale(const PlainResolver& resolver, const index_t* ids, Range positions) {
  auto length = static_cast<int>(positions.size());
  if (scales<Pooling> && resolver.has_padding()) {
#ifdef __CUDA_ARCH__
#pragma unroll 1  // A rare case, which must not cost the lookup registers.
#endif
    for (std::int64_t position = positions.begin; position < positions.end; ++position)
      length -= resolver.is_padding(ids[position]);
  }
  return bag_scale<Pooling>(length);
}

}  // namespace detail
TBE_NAMESPACE_END
