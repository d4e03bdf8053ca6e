// How kernels read the pooling of a feature.
#pragma once

#include "../../policies/detail/pooling_traits.hpp"
#include "descriptors.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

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

TBE_DETAIL_NAMESPACE_END
