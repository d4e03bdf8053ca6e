// The poolings of a table's features in a file, and what a load makes of them.
#pragma once

#include <algorithm>
#include <cstddef>
#include <string>
#include <type_traits>
#include <vector>

#include "../../core/config.hpp"
#include "../../detail/pooling/layouts.hpp"
#include "../../table_owner.hpp"
#include "shards.hpp"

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

template <class... Policies>
std::vector<std::string> policy_names(PerFeature<Policies...> listed) {
  return {name_in<Policies>(listed)...};
}

template <class index_t, class emb_t, class Pooling, class Device>
std::vector<std::string> policy_names(const TableOwner<index_t, emb_t, Pooling, Device>& /*owner*/) {
  return policy_names(Listed<Pooling>{});
}

/// Sets a feature's pooling if `Policy` is the one that was saved.
template <class Policy, class index_t, class emb_t, class Pooling, class Device>
Status set_if_saved(TableOwner<index_t, emb_t, Pooling, Device>& owner, int feature, const FeaturePooling& saved,
                    const Device& device) {
  if (saved.name != name_in<Policy>(Pooling{})) return {};
  Policy policy{};
  if constexpr (std::is_same_v<Policy, Sequence>) policy.max_length = saved.max_length;
  if constexpr (std::is_same_v<Policy, Max>) policy.ignore_weights = saved.ignores_weights;
  return owner.try_set_pooling(feature, policy, device);
}

/// Gives an owner the poolings that `match_poolings` noted. Only a PerFeature has any choice.
template <class index_t, class emb_t, class Pooling, class Device>
Status adopt_poolings(TableOwner<index_t, emb_t, Pooling, Device>& /*owner*/, const OwnerView& /*view*/,
                      const Device& /*device*/) {
  return {};
}

template <class index_t, class emb_t, class Device, class... Policies>
Status adopt_poolings(TableOwner<index_t, emb_t, PerFeature<Policies...>, Device>& owner, const OwnerView& view,
                      const Device& device) {
  for (const auto& [feature, saved] : view.adopted) {
    for (const Status& status : {set_if_saved<Policies>(owner, feature, saved, device)...}) TBE_DETAIL_TRY(status);
  }
  return {};
}

}  // namespace detail::io
TBE_NAMESPACE_END
