// The stages that read rows: the lookup, the gradient of its per-sample weights, and what decay leaves of each row.
#pragma once

#include "../kernels/calls.hpp"
#include "../kernels/decay.hpp"
#include "check.hpp"
#include "values.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

/// A share enters a lookup as a per-sample weight, so a table that has shares must be read only by features that sum.
template <class Optimizer>
Status check_shares_are_summed(const Layout& layout, const Optimizer& optimizer, PoolingKind first_kind) {
  for (int feature = 0; feature < layout.feature_count(); ++feature) {
    const PoolingKind kind =
        names_poolings(layout) ? Span(body_of(layout).features)[feature].pooling.kind() : first_kind;
    const auto has_shares = [](const auto& own) { return has<DecayHook, std::decay_t<decltype(own)>>; };
    if ((kind == max_kind || kind == sequence_kind || kind == default_kind) &&
        with_optimizer(optimizer, layout.table_of(feature), has_shares))
      return invalid("feature {} is a Max or a Sequence, which cannot read a table under global decay", feature)
          .in_table(layout.table_of(feature));
  }
  return {};
}

namespace stages {

/// The output has been fitted to the batch.
template <class index_t, class emb_t, class Pooling, class out_t, class Device>
Status look_up(const BoundTables& tables, const ResolvedBatch& batch, const Values<out_t>& output,
               const Device& device) {
  using Id = std::make_signed_t<index_t>;
  return device.run(tables.layout, calls::Forward<Id, TableType<emb_t>, out_t, Pooling>{
                                       batch.reading<Id>(tables.list), output.data, batch.geometry.own_elements});
}

template <class index_t, class emb_t, class Pooling, class grad_t, class Device>
Status weight_gradient(const BoundTables& tables, const ResolvedBatch& batch, const Values<grad_t>& gradient,
                       Span<float> result, const Device& device) {
  static_assert(!std::is_same_v<emb_t, Quantized>, "tbe: quantized tables have no gradients");
  static_assert(pools<Pooling>, "tbe: Sequence has no per-sample weights to differentiate");
  TBE_DETAIL_TRY(check_takes_weights(batch.poolings, list_of<Pooling>()));
  if (result.size() != batch.ids.size())
    return invalid("the weights' gradient has {} elements, but there are {} indices", result.size(), batch.ids.size());
  if (missing<Device>(result)) return invalid("the weights' gradient is a null pointer");
  const Span<const std::int32_t> wanted = batch.weights_require_grad;
  if (!wanted.empty() && size_of(wanted) != tables.layout.feature_count())
    return invalid("weights_require_grad has {} flags, but there are {} features", wanted.size(),
                   tables.layout.feature_count());
  using Id = std::make_signed_t<index_t>;
  using Call = WeightGradientCall<Id, TableType<emb_t>, std::remove_const_t<grad_t>, Pooling>;
  return device.run(tables.layout,
                    Call{batch.reading<Id>(tables.list), gradient.data, wanted.empty() ? nullptr : wanted.data(),
                         batch.geometry.own_elements, result.data()});
}

/// Multiplies the batch's weights by the share of each row that is left, into `to`, and points the batch at them. It
/// does neither if no table's optimizer has that hook.
template <class index_t, class Optimizer, class Device>
Status weigh([[maybe_unused]] const BoundTables& tables, [[maybe_unused]] ResolvedBatch& batch,
             [[maybe_unused]] const Optimizer& optimizer, [[maybe_unused]] float* to,
             [[maybe_unused]] const Device& device) {
  if constexpr (any_has<DecayHook, Optimizer>) {
    using Id = std::make_signed_t<index_t>;
    TBE_DETAIL_TRY(check_shares_are_summed(tables.layout, optimizer, batch.first_kind));
    if (batch.capacity.indices == 0 || batch.capacity.bags == 0) return {};
    return each_stretch<DecayHook>(optimizer, tables.layout.table_count(), [&](const auto& own, Range among) {
      const DecayingTables decaying{among, decay_rule_of(own),
                                    first_rate_factor(optimizer, static_cast<int>(among.begin))};
      const float* from = std::exchange(batch.weights, to);
      return device.run(tables.layout, ShareCall<Id>{batch.reading<Id>(tables.list), decaying, from, to});
    });
  } else {
    return {};
  }
}

}  // namespace stages

TBE_DETAIL_NAMESPACE_END
