// The poolings of an owner's TableSet.
#pragma once

#include <array>

#include "../../core/config.hpp"
#include "../../core/table_set.hpp"
#include "../access.hpp"
#include "../ops/describe.hpp"
#include "layouts.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The layout of an owner. Under PerFeature or Max it names every feature's pooling, for files and for other owners.
template <class Pooling>
decltype(auto) owned_layout(const Layout& given) {
  if constexpr (is_per_feature<Pooling> || has_max<Pooling>) {
    return with_poolings(given, feature_poolings<Pooling>(given));
  } else {
    return (given);
  }
}

/// Moves a bound set to `layout`, which differs from its own only in the poolings of some of `features`.
template <class emb_t, class Device>
Status change_poolings(TableSet<emb_t>& tables, const Layout& layout, Range features, const Device& device) {
  TBE_DETAIL_TRY(layout.status());
  const auto contents = Access::contents(tables);
  const auto first = static_cast<int>(features.begin);
  for (int feature = first; feature < features.end; ++feature) {
    const PoolingKind kind = kind_in(layout, feature);
    TBE_DETAIL_TRY(device.upload(const_cast<PoolingKind*>(contents.list.poolings + feature), &kind, sizeof kind));
  }
  const bool shifts = features.size() > 1 || layout.total_dim() != tables.layout().total_dim();
  for (int later = first; shifts && later < layout.feature_count(); ++later) {
    const Columns columns = columns_in(layout, later);
    for (const FeatureInfo* described : std::array{contents.list.features, contents.list.slot_features}) {
      if (described != nullptr)
        TBE_DETAIL_TRY(device.upload(const_cast<Columns*>(&described[later].columns), &columns, sizeof columns));
    }
  }
  tables = TableSet<emb_t>(layout, Access::storage(tables));
  Access::contents(tables) = contents;
  return {};
}

template <class emb_t, class Device>
Status change_pooling(TableSet<emb_t>& tables, const Layout& layout, int feature, const Device& device) {
  return change_poolings(tables, layout, {feature, std::int64_t{feature} + 1}, device);
}

}  // namespace detail
TBE_NAMESPACE_END
