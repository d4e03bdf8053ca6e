// How the rows of a bag become an output.
//
// A pooling policy is a factor that depends on the bag's length, which is at least 1 and leaves out padding rows.
#pragma once

#include <cstdint>
#include <type_traits>

#include "../core/config.hpp"
#include "../detail/resolve.hpp"

TBE_NAMESPACE_BEGIN

struct Sum {
  static constexpr const char* tag = "sum";
  TBE_HOST_DEVICE static float scale(int /*length*/) { return 1.0F; }
};

/// Divides by the length, never by the sum of the per-sample weights.
struct Mean {
  static constexpr const char* tag = "mean";
  TBE_HOST_DEVICE static float scale(int length) { return 1.0F / static_cast<float>(length); }
};

/// No pooling: one output row for each index. All tables must have one width.
struct Sequence {
  static constexpr const char* tag = "sequence";
};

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
