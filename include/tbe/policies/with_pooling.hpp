// A layout in which one feature has another pooling.
#pragma once

#include "detail/pooling_traits.hpp"

TBE_NAMESPACE_BEGIN

/// Returns a layout with the same tables and features, in which one feature is pooled by `policy`. This is how callers
/// of `ops/` choose poolings, before they make their TableSet. An owner takes such a layout too, or has `set_pooling`.
/// @tparam Pooling The PerFeature that the calls on this layout will be given.
/// @param layout The layout. Features that have no pooling yet get the first of the list.
/// @param feature The feature's place in the layout.
/// @param policy A value of one of the types of `Pooling`.
/// @return The new layout. If there is no such feature, or a Sequence's `max_length` is less than 1 or makes the output
///   too wide, it has no tables and says why in `status()`.
template <class Pooling, class Policy>
Layout with_pooling(const Layout& layout, int feature, [[maybe_unused]] const Policy& policy) {
  static_assert(detail::is_per_feature<Pooling>, "tbe: only a PerFeature lets features differ in their pooling");
  static_assert(detail::lists<Policy, Pooling>, "tbe: this pooling policy is not among the types of the PerFeature");

  if (!layout.status().ok()) return layout;
  if (const Status known = detail::check_feature_number(layout, feature); !known.ok())
    return detail::failed_layout(known);
  detail::FeaturePooling described{detail::name_in<Policy>(Pooling{}), 0, false, true};
  if constexpr (std::is_same_v<Policy, Max>) described.ignores_weights = policy.ignore_weights;
  if constexpr (std::is_same_v<Policy, Sequence>) {
    if (policy.max_length < 1) return detail::failed_layout(detail::no_length(feature));
    described.max_length = policy.max_length;
  }
  std::vector<detail::Feature> features = detail::features_under(layout, detail::list_of<Pooling>());
  Span<detail::Feature>{features}[feature].pooling = described;
  return detail::with_features(layout, std::move(features));
}

TBE_NAMESPACE_END
