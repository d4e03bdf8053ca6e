// The poolings of a table's features in a file, and what a load makes of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/tables/pooling.hpp"
#include "../../table_owner.hpp"
#include "transfers.hpp"

TBE_NAMESPACE_BEGIN
namespace detail::io {

inline std::string pooling_text(const FeaturePooling& pooling) {
  return pooling.max_length == 0 ? pooling.name : text(pooling.name, " of max_length ", pooling.max_length);
}

/// Compares the features that read `table` with those that read it in the file, if they are as many. Those whose
/// pooling was never chosen are noted in `owner.adopted`.
TBE_DETAIL_COLD inline FileStatus match_poolings(OwnerView& owner, const LiveTable& table, const Shard& shard,
                                                 const LoadOptions& options) {
  if (shard.table->poolings.size() != table.features.size()) return {};
  for (std::size_t place = 0; place < table.features.size(); ++place) {
    const FeaturePooling& saved = shard.table->poolings[place];
    const FeaturePooling ours = table.poolings.empty() ? FeaturePooling{owner.policies[0]} : table.poolings[place];
    const bool listed = std::count(owner.policies.begin(), owner.policies.end(), saved.name) != 0;
    if (listed && !ours.chosen) {
      if (!(ours == saved)) owner.adopted.emplace_back(table.features[place], saved);
    } else if (pooling_text(ours) != pooling_text(saved) && !options.allow_other_settings) {
      return bad_file(shard.file->path(), "feature ", table.features[place], ", which reads ", table.label(),
                      ", is pooled by ", pooling_text(ours), ", but was saved with ", pooling_text(saved),
                      "; LoadOptions::allow_other_settings would keep it so");
    }
  }
  return {};
}

/// Lets a load give an owner the poolings that `match_poolings` notes. Only a PerFeature has any choice.
template <class index_t, class emb_t, class Pooling, class Device>
void describe_poolings(TableOwner<index_t, emb_t, Pooling, Device>& owner, const Device& device, OwnerView& view) {
  for (const ListedPolicy& policy : list_of<Pooling>().policies) view.policies.emplace_back(policy.name);
  if constexpr (is_per_feature<Pooling>) {
    view.layout = owner.layout();
    view.set_poolings = [&](const Layout& layout) {
      return stages::change_poolings(Access::model(owner).tables(), layout, {0, layout.feature_count()}, device);
    };
  }
}

TBE_DETAIL_COLD inline Status add_adopted_poolings(const OwnerView& owner, Transfers& transfers) {
  if (owner.adopted.empty() || !owner.set_poolings) return {};
  std::vector<Feature> features = body_of(owner.layout).features;
  for (const auto& [feature, saved] : owner.adopted) (Span<Feature>{features}[feature].pooling = saved).chosen = true;
  const Layout layout = with_features(owner.layout, std::move(features));
  transfers.add_step([&owner, layout] { return owner.set_poolings(layout); });
  return layout.status();
}

}  // namespace detail::io
TBE_NAMESPACE_END
