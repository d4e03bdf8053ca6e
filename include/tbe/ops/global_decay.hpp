// Lookups in tables that GlobalDecayAdagrad trains. They see each row with the decay that it has missed.
#pragma once

#include <type_traits>
#include <utility>

#include "../core/config.hpp"
#include "../detail/ops/backward.hpp"
#include "../detail/ops/row_history.hpp"
#include "forward.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

/// The decay enters a lookup as a per-sample weight, so a table that decays must be read only by features that sum.
template <class Pooling, class Optimizer>
Status check_decay_is_pooled([[maybe_unused]] const Layout& layout, [[maybe_unused]] const Optimizer& optimizer) {
  if constexpr (decays_globally<Optimizer> && (selects<Pooling> || !pools<Pooling>)) {
    for (int feature = 0; feature < layout.feature_count(); ++feature) {
      PoolingKind kind = kind_in(layout, feature);
      if (kind == default_kind) kind = kind_of<FirstOf<Pooling>, Pooling>;
      const auto decays = [](const auto& own) { return has<ShareLeftMember, std::decay_t<decltype(own)>>; };
      if ((kind == max_kind || kind == sequence_kind) && with_optimizer(optimizer, layout.table_of(feature), decays)) {
        return invalid("feature {} is a Max or a Sequence, which cannot read a table under global decay", feature)
            .in_table(layout.table_of(feature));
      }
    }
  }
  return {};
}

template <class Pooling, class Device, class emb_t, class Optimizer>
Status check_decay(const TableSet<emb_t>& tables, const Optimizer& optimizer) {
  TBE_DETAIL_TRY(check_update<Device>(tables, optimizer));
  return check_decay_is_pooled<Pooling>(tables.layout(), optimizer);
}

/// Multiplies the lookup's weights by the share of each row that is left, into `to`, and points the lookup at them.
/// It does neither if no table decays.
template <class index_t, class Optimizer, class Device>
Status weigh_by_decay(const Layout& layout, Lookup<index_t>& lookup, const Optimizer& optimizer, float* to,
                      const Device& device) {
  if (lookup.id_count == 0 || lookup.bags.count == 0) return {};
  return each_stretch<ShareLeftMember>(optimizer, layout.table_count(), [&](const auto& own, Range among) {
    const float factor = first_rate_factor(optimizer, static_cast<int>(among.begin));
    const float* from = std::exchange(lookup.weights, to);
    using Call = MissedDecayCall<index_t, std::decay_t<decltype(own)>>;
    return device.run(layout, Call{lookup, among, own, factor, from, to});
  });
}

}  // namespace detail

namespace ops {

/// As `forward`, but a table under GlobalDecayAdagrad gives its rows as the next update will find them: shrunk by the
/// decay that they have missed. It changes no table.
/// @tparam Pooling As for `forward`.
/// @param tables A bound table set that has a step record, and memory for the optimizer's state.
/// @param batch The ids and offsets, in device memory. A variable batch needs its `map`.
/// @param output Receives the result, as from `forward`.
/// @param optimizer The one that `backward` is given, which may be a PerTable list.
/// @param scratch Device memory for a float for each index.
/// @param device The device to run on.
/// @return An error of `forward`, or if the tables lack a step record or a state slot, the scratch is too small, or
///   Max or Sequence reads a table that decays.
template <class Pooling, class emb_t, class index_t, class Output, class Optimizer, class Device>
Status decayed_forward(const TableSet<emb_t>& tables, const Batch<index_t>& batch, Output&& output,
                       const Optimizer& optimizer, Span<float> scratch, const Device& device) {
  const auto values = detail::output_of<Device>(std::forward<Output>(output));
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, geometry));
  TBE_DETAIL_TRY(values.fit(geometry, "output"));
  TBE_DETAIL_TRY(detail::check_decay<Pooling, Device>(tables, optimizer));
  TBE_DETAIL_TRY(detail::check_bytes("scratch", detail::missing<Device>(scratch) ? 0 : scratch.size() * sizeof(float),
                                     batch.indices.size() * sizeof(float)));
  detail::ForwardCall<index_t, detail::TableType<emb_t>, detail::ValueType<decltype(values)>, Pooling> call{
      detail::lookup_of<Pooling>(tables, batch, geometry), values.data, geometry.own_elements};
  TBE_DETAIL_TRY(detail::use_slots(batch.slots, call.lookup));
  TBE_DETAIL_TRY(detail::weigh_by_decay(tables.layout(), call.lookup, optimizer, scratch.data(), device));
  return device.run(tables.layout(), call);
}

/// As `weight_gradient`, for the lookup of `decayed_forward`.
/// @tparam Pooling The pooling that the lookup was given.
/// @param tables A bound table set that has a step record, and memory for the optimizer's state.
/// @param batch The batch that the lookup was given.
/// @param gradient The gradient of the output, laid out like it.
/// @param output Receives a float for each index.
/// @param optimizer The one that `backward` is given, which may be a PerTable list.
/// @param device The device to run on.
/// @return An error of `weight_gradient`, or if the tables lack a step record or a state slot, or Max or Sequence reads
///   a table that decays.
template <class Pooling, class emb_t, class index_t, class Gradient, class Output, class Optimizer, class Device>
Status decayed_weight_gradient(const TableSet<emb_t>& tables, const Batch<index_t>& batch, const Gradient& gradient,
                               Output&& output, const Optimizer& optimizer, const Device& device) {
  detail::require_device_memory<Device, Output>();
  const Span<float> result(std::forward<Output>(output));
  detail::Geometry geometry;
  TBE_DETAIL_TRY(detail::check_batch<Pooling, Device>(tables, batch, geometry));
  TBE_DETAIL_TRY(detail::check_decay<Pooling, Device>(tables, optimizer));
  TBE_DETAIL_TRY(weight_gradient<Pooling>(tables, batch, gradient, result, device));
  auto lookup = detail::lookup_of<Pooling>(tables, batch, geometry);
  TBE_DETAIL_TRY(detail::use_slots(batch.slots, lookup));
  lookup.weights = result.data();
  return detail::weigh_by_decay(tables.layout(), lookup, optimizer, result.data(), device);
}

}  // namespace ops
TBE_NAMESPACE_END
