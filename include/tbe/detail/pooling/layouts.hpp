// Gives the features of a Layout their poolings, and checks them against the Pooling of a call.
#pragma once

#include <cstdint>
#include <memory>
#include <type_traits>
#include <utility>
#include <vector>

#include "../../core/config.hpp"
#include "../../core/layout.hpp"
#include "../../core/limits.hpp"
#include "../../core/plan.hpp"
#include "../access.hpp"
#include "../pooling.hpp"
#include "features.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The most columns of one sequence. Their bytes then fit an `int`.
inline constexpr std::int64_t most_sequence_columns = 1 << 28;

/// Null if the features were never given any.
inline const FeaturePoolings* poolings_of(const Layout& layout) { return Access::contents(layout).get(); }

inline PoolingKind kind_in(const Layout& layout, int feature) {
  return poolings_of(layout) == nullptr ? default_kind : Span(poolings_of(layout)->kinds)[feature];
}

/// Adds the next feature, whose table is `dim` wide.
inline Status add_feature(FeaturePoolings& all, const FeaturePooling& pooling, int dim) {
  const auto feature = static_cast<int>(all.kinds.size());
  const PoolingKind kind = all.kinds.emplace_back(pooling.kind());
  bool known = false;
  for (const FeaturePoolings::Use& use : all.uses) known |= use.kind == kind;
  if (!known) all.uses.push_back({kind, feature});

  PoolingSummary& summary = all.summary;
  const std::int64_t rows = kind == sequence_kind ? max(pooling.max_length, 1) : 1;
  if (rows * dim > most_sequence_columns) {
    return {Code::limit_exceeded, "the sequences of feature {} take {} columns, past the limit of {}", feature,
            rows * dim, most_sequence_columns};
  }
  if (kind == sequence_kind) {
    summary.longest = max(summary.longest, pooling.max_length);
    if (pooling.max_length < 1 && summary.lacks_length < 0) summary.lacks_length = feature;
  } else if (kind == max_kind) {
    summary.max_pooled_dim = max(summary.max_pooled_dim, dim);
    if (!pooling.ignores_weights && summary.refuses_weights < 0) summary.refuses_weights = feature;
  }
  summary.outputs += rows;
  all.columns.push_back(all.columns.back() + rows * dim);
  all.fingerprint = hash_combine(hash_combine(all.fingerprint, kind), rows);
  return check_count("columns in all features", all.columns.back(), limits::total_dim);
}

/// A layout with no tables, whose `status()` is `error`.
template <class = void>
TBE_DETAIL_COLD Layout failed_layout(const Status& error) {
  const auto poolings = std::make_shared<FeaturePoolings>();
  poolings->status = error;
  Layout failed;
  Access::contents(failed) = poolings;
  return failed;
}

/// The tables and features of a good `layout`, with one of `features` for each feature.
template <class = void>
TBE_DETAIL_OUT_OF_LINE Layout with_poolings(Layout layout, std::vector<FeaturePooling> features) {
  Access::contents(layout) = nullptr;
  const auto all = std::make_shared<FeaturePoolings>();
  all->features = std::move(features);
  all->fingerprint = layout.fingerprint();
  for (int feature = 0; feature < layout.feature_count(); ++feature) {
    const Status status = add_feature(*all, Span(all->features)[feature], layout.dim_of(feature));
    if (!status.ok()) return failed_layout(status);
  }
  Access::contents(layout) = all;
  return layout;
}

template <class Pooling, class Policy>
FeaturePooling describe_pooling([[maybe_unused]] const Policy& policy) {
  FeaturePooling described{name_in<Policy>(Listed<Pooling>{})};
  if constexpr (std::is_same_v<Policy, Sequence>) described.max_length = policy.max_length;
  if constexpr (std::is_same_v<Policy, Max>) described.ignores_weights = policy.ignore_weights;
  described.chosen = true;
  return described;
}

/// The pooling of each feature, when a call on `layout` has this `Pooling`.
template <class Pooling>
std::vector<FeaturePooling> feature_poolings(const Layout& layout) {
  if (poolings_of(layout) != nullptr) return poolings_of(layout)->features;
  FeaturePooling first{name_in<FirstOf<Pooling>>(Listed<Pooling>{})};
  std::vector<FeaturePooling> all(static_cast<std::size_t>(layout.feature_count()), first);
  return all;
}

template <class Pooling>
PoolingSummary summary_of(const Layout& layout) {
  if (poolings_of(layout) != nullptr) return poolings_of(layout)->summary;
  PoolingSummary summary;
  summary.outputs = layout.feature_count();
  if (layout.feature_count() == 0) return summary;
  if constexpr (std::is_same_v<FirstOf<Pooling>, Sequence>) summary.lacks_length = 0;
  if constexpr (std::is_same_v<FirstOf<Pooling>, Max>) {
    summary.max_pooled_dim = layout.max_dim();
    summary.refuses_weights = 0;
  }
  return summary;
}

/// Whether the pooling of any feature has a factor.
template <class Pooling>
bool any_scales(const Layout& /*layout*/, const Pooling* /*type*/) {
  return scales<Pooling>;
}

template <class First, class... Others>
bool any_scales(const Layout& layout, const PerFeature<First, Others...>* /*type*/) {
  if (scales<First> || poolings_of(layout) == nullptr) return scales<First>;
  bool any = false;
  for ([[maybe_unused]] const FeaturePoolings::Use& use : poolings_of(layout)->uses)
    any |= ((scales<Others> && use.kind == kind_of<Others, PerFeature<First, Others...>>) || ...);
  return any;
}

TBE_DETAIL_OUT_OF_LINE inline Status check_kinds(const FeaturePoolings& poolings, Span<const PoolingKind> listed) {
  for (const FeaturePoolings::Use& use : poolings.uses) {
    bool known = false;
    for (const PoolingKind kind : listed) known |= kind == use.kind;
    if (!known) return invalid("the layout gives feature {} a pooling that is not among these types", use.feature);
  }
  return {};
}

/// Checks that the list has every policy that the layout gives to a feature. Sequence alone, which is not `pooled`,
/// has none of them.
template <class... Policies>
Status check_kinds(const Layout& layout, PerFeature<Policies...> /*listed*/, bool pooled) {
  if (TBE_DETAIL_LIKELY(poolings_of(layout) == nullptr)) return {};
  const PoolingKind listed[] = {pooled ? kind_of<Policies, PerFeature<Policies...>> : default_kind...};
  return check_kinds(*poolings_of(layout), {listed, sizeof...(Policies)});
}

inline Status no_length(int feature) {
  return invalid("feature {} is a Sequence, which beside other poolings needs a max_length of at least 1", feature);
}

/// Checks what Max and sequences ask of a batch with this many samples and indices.
template <class Pooling>
Status check_selections(const Layout& layout, const BatchLimits& sizes) {
  const PoolingSummary summary = summary_of<Pooling>(layout);
  if (summary.lacks_length >= 0) return no_length(summary.lacks_length);
  if (summary.longest == 0 && summary.max_pooled_dim == 0) return {};
  // A backward pass numbers the rows of the gradient, and under Max each index has one too.
  return check_count("rows of the gradient",
                     sizes.batch_size * summary.outputs + (summary.max_pooled_dim == 0 ? 0 : sizes.indices),
                     limits::indices);
}

template <class Pooling>
Status check_takes_weights(const Layout& layout) {
  const int feature = summary_of<Pooling>(layout).refuses_weights;
  if (feature < 0) return {};
  return invalid(is_per_feature<Pooling> ? "feature {} is pooled by Max, which takes no per-sample weights: set "
                                           "Max::ignore_weights if they are for other features"
                                         : "feature {} is pooled by Max, which takes no per-sample weights",
                 feature);
}

template <class Pooling>
int max_pooled_dim([[maybe_unused]] const Layout& layout) {
  if constexpr (has_max<Pooling>) {
    return summary_of<Pooling>(layout).max_pooled_dim;
  } else {
    return 0;
  }
}

}  // namespace detail
TBE_NAMESPACE_END
