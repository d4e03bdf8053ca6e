// How kernels and operations read a pooling policy.
#pragma once

#include <cstdint>
#include <string_view>
#include <type_traits>

#include "../core/config.hpp"
#include "../policies/pooling.hpp"
#include "pooling/features.hpp"
#include "resolve.hpp"
#include "table.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class Pooling, class = void>
inline constexpr bool has_scale = false;
template <class Pooling>
inline constexpr bool has_scale<Pooling, std::void_t<decltype(Pooling::scale(1))>> = true;

template <class Pooling>
inline constexpr bool is_per_feature = false;
template <class... Policies>
inline constexpr bool is_per_feature<PerFeature<Policies...>> = true;

/// Any pooling as a list of policies.
template <class Pooling>
using Listed = std::conditional_t<is_per_feature<Pooling>, Pooling, PerFeature<Pooling>>;

template <class First, class... Others>
First first_of(PerFeature<First, Others...>);
template <class Pooling>
using FirstOf = decltype(first_of(Listed<Pooling>{}));

template <class Policy, class Pooling>
inline constexpr bool lists = std::is_same_v<Policy, Pooling>;
template <class Policy, class... Policies>
inline constexpr bool lists<Policy, PerFeature<Policies...>> = (std::is_same_v<Policy, Policies> || ...);

/// The output has a place for each bag, not for each index.
template <class Pooling>
inline constexpr bool pools = !std::is_same_v<Pooling, Sequence>;

template <class Pooling>
inline constexpr bool has_max = lists<Max, Pooling>;
/// Some features may be sequences of a fixed length, beside pooled ones.
template <class Pooling>
inline constexpr bool pads = pools<Pooling>&& lists<Sequence, Pooling>;
/// Some features may select among their rows instead of adding them up.
template <class Pooling>
inline constexpr bool selects = has_max<Pooling> || pads<Pooling>;

/// Some features may add up their rows.
template <class Pooling>
inline constexpr bool sums = has_scale<Pooling>;
template <class... Policies>
inline constexpr bool sums<PerFeature<Policies...>> = (has_scale<Policies> || ...);

/// Some of those sums may have a factor.
template <class Pooling>
inline constexpr bool scales = has_scale<Pooling> && !std::is_same_v<Pooling, Sum>;
template <class... Policies>
inline constexpr bool scales<PerFeature<Policies...>> = (scales<Policies> || ...);

/// Whether a policy has a `tag` of its own, and not one that it inherits from Sum or Mean.
template <class Policy, class = void>
inline constexpr bool has_own_tag = false;
template <class Policy>
inline constexpr bool has_own_tag<Policy, std::void_t<decltype(Policy::tag)>> =
    lists<Policy, PerFeature<Sum, Mean>> ||
    (std::string_view(Policy::tag) != Sum::tag && std::string_view(Policy::tag) != Mean::tag);

template <int number>
inline constexpr char untagged_name[] = {'o', 'w', 'n', '_', '0' + number / 10, '0' + number % 10, '\0'};

template <class Policy, class... Policies>
constexpr int place_among_untagged() {
  int before = 0;
  static_cast<void>(((std::is_same_v<Policy, Policies> || (before += has_own_tag<Policies> ? 0 : 1, false)) || ...));
  return before;
}

/// A policy's name in layouts and in files: its `tag`, or else its place among those of the list that have none.
template <class Policy, class... Policies>
constexpr const char* name_in(PerFeature<Policies...> /*listed*/) {
  if constexpr (has_own_tag<Policy>) {
    return Policy::tag;
  } else {
    return untagged_name<place_among_untagged<Policy, Policies...>()>;
  }
}

template <class Policy, class Pooling>
inline constexpr PoolingKind kind_of = kind_named(name_in<Policy>(Listed<Pooling>{}));

template <class Policy, class... Policies>
inline constexpr int namesakes =
    ((kind_of<Policy, PerFeature<Policies...>> == kind_of<Policies, PerFeature<Policies...>> ? 1 : 0) + ...);

template <class... Policies>
constexpr void require_policies(PerFeature<Policies...> /*listed*/) {
  static_assert(((has_scale<Policies> || lists<Policies, PerFeature<Max, Sequence>>)&&...),
                "tbe: a pooling policy needs `TBE_HOST_DEVICE static float scale(int length)`");
  static_assert(((namesakes<Policies, Policies...> == 1) && ...),
                "tbe: a PerFeature lists each policy once, and their tags must differ");
}

template <class Pooling>
constexpr void require_pooling() {
  require_policies(Listed<Pooling>{});
}

/// The policy of one feature. It is empty unless the pooling is a PerFeature, so other kernels carry nothing for it.
template <class Pooling>
struct FeaturePolicy {
  FeaturePolicy() = default;
  TBE_HOST_DEVICE FeaturePolicy(const TableList& /*tables*/, int /*feature*/) {}

  TBE_HOST_DEVICE static constexpr bool is_max() { return has_max<Pooling>; }
  TBE_HOST_DEVICE static constexpr bool is_padded() { return false; }
  TBE_HOST_DEVICE static constexpr bool selects() { return is_max(); }
  TBE_HOST_DEVICE static constexpr bool has_factor() { return scales<Pooling>; }

  TBE_HOST_DEVICE static float scale([[maybe_unused]] int length) {
    if constexpr (scales<Pooling>) {
      return length > 0 ? Pooling::scale(length) : 0.0F;
    } else {
      return 1.0F;
    }
  }
};

template <class First, class... Others>
struct FeaturePolicy<PerFeature<First, Others...>> {
  using Pooling = PerFeature<First, Others...>;

  PoolingKind kind = default_kind;

  FeaturePolicy() = default;
  TBE_HOST_DEVICE FeaturePolicy(const TableList& tables, int feature) : kind(tables.poolings[feature]) {
    if (kind == default_kind) kind = kind_of<First, Pooling>;
  }

  TBE_HOST_DEVICE bool is_max() const { return has_max<Pooling> && kind == max_kind; }
  TBE_HOST_DEVICE bool is_padded() const { return pads<Pooling> && kind == sequence_kind; }
  TBE_HOST_DEVICE bool selects() const { return is_max() || is_padded(); }
  TBE_HOST_DEVICE bool has_factor() const { return (scaled_by<First>() || ... || scaled_by<Others>()); }

  TBE_HOST_DEVICE float scale(int length) const {
    float factor = scaled_by<First>() ? FeaturePolicy<First>::scale(length) : 1.0F;
    ((factor = scaled_by<Others>() ? FeaturePolicy<Others>::scale(length) : factor), ...);
    return factor;
  }

 private:
  template <class Policy>
  TBE_HOST_DEVICE bool scaled_by() const {
    return scales<Policy> && kind == kind_of<Policy, Pooling>;
  }
};

/// The factor of the bag that holds these positions of `ids`.
template <class Pooling, class index_t>
TBE_HOST_DEVICE float bag_scale(FeaturePolicy<Pooling> policy, const PlainResolver& resolver, const index_t* ids,
                                Range positions) {
  auto length = static_cast<int>(positions.size());
  if (policy.has_factor() && resolver.has_padding()) {
#ifdef __CUDA_ARCH__
#pragma unroll 1  // A rare case, which must not cost the lookup registers.
#endif
    for (std::int64_t position = positions.begin; position < positions.end; ++position)
      length -= resolver.is_padding(ids[position]);
  }
  return policy.scale(length);
}

}  // namespace detail
TBE_NAMESPACE_END
