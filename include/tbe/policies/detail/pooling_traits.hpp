// How the library reads a pooling policy: as a type for the kernels, and as data for everything else.
#pragma once

#include "../../core/layout.hpp"
#include "../pooling.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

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

struct ListedPolicy {
  const char* name;
  PoolingKind kind;
  bool scales;
};

/// A `Pooling` as data.
struct PoolingList {
  Span<const ListedPolicy> policies;
  bool pools;
  bool is_per_feature;

  /// That of a feature that was given none. Sequence alone is no feature's pooling.
  PoolingKind first_kind() const { return pools ? policies[0].kind : default_kind; }

  /// Null if the list lacks it.
  const ListedPolicy* find(PoolingKind kind) const {
    for (const ListedPolicy& policy : policies)
      if (pools && policy.kind == kind) return &policy;
    return nullptr;
  }
};

template <class... Policies>
PoolingList list_policies(PerFeature<Policies...> listed, bool pooled, bool per_feature) {
  require_policies(listed);
  using List = PerFeature<Policies...>;
  static constexpr ListedPolicy all[] = {{name_in<Policies>(List{}), kind_of<Policies, List>, scales<Policies>}...};
  return {{all, sizeof...(Policies)}, pooled, per_feature};
}

template <class Pooling>
PoolingList list_of() {
  return list_policies(Listed<Pooling>{}, pools<Pooling>, is_per_feature<Pooling>);
}

/// The features of a layout, each with the pooling that it has under this list.
TBE_DETAIL_OUT_OF_LINE inline std::vector<Feature> features_under(const Layout& layout, const PoolingList& list) {
  std::vector<Feature> features = body_of(layout).features;
  for (Feature& feature : features)
    if (feature.pooling.name.empty()) feature.pooling.name = list.policies[0].name;
  return features;
}

/// `first_kind` is that of a PoolingList.
inline PoolingSummary summary_of(const Layout& layout, PoolingKind first_kind) {
  PoolingSummary summary = body_of(layout).summary;
  if (names_poolings(layout) || layout.feature_count() == 0) return summary;
  if (first_kind == sequence_kind) summary.lacks_length = 0;
  if (first_kind == max_kind) {
    summary.max_pooled_dim = layout.max_dim();
    summary.refuses_weights = 0;
  }
  return summary;
}

inline Status no_length(int feature) {
  return invalid("feature {} is a Sequence, which beside other poolings needs a max_length of at least 1", feature);
}

TBE_DETAIL_NAMESPACE_END
