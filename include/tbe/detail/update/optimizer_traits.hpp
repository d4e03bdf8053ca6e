// How the library reads an optimizer: its optional parts, and a sentence for each part that it must have.
#pragma once

#include <cstddef>
#include <tuple>
#include <type_traits>
#include <utility>

#include "../../core/config.hpp"
#include "../../core/status.hpp"
#include "../../policies/optimizer.hpp"

TBE_NAMESPACE_BEGIN
namespace detail {

template <class, template <class> class Expression, class T>
inline constexpr bool detect = false;
template <template <class> class Expression, class T>
inline constexpr bool detect<std::void_t<Expression<T>>, Expression, T> = true;

template <template <class> class Expression, class T>
inline constexpr bool has = detect<void, Expression, T>;

template <class T>
using RateMember = decltype(std::declval<const T&>().lr);
template <class T>
using StateMember = decltype(std::declval<const T&>().state());
template <class T>
using PrepareMember = decltype(std::declval<T&>().prepare(std::declval<const Step&>()));
template <class T>
using CheckMember = decltype(std::declval<const T&>().check());
template <class T>
using SettingsMember = decltype(std::declval<const T&>().settings());

template <class Optimizer>
constexpr auto state_of([[maybe_unused]] const Optimizer& optimizer) {
  if constexpr (has<StateMember, Optimizer>) {
    return optimizer.state();
  } else {
    return State<>{};
  }
}

template <class Optimizer>
using StateOf = decltype(state_of(std::declval<const Optimizer&>()));

template <class Slots>
struct SlotKinds;
template <class... Slots>
struct SlotKinds<State<Slots...>> {
  static constexpr int count = sizeof...(Slots);
  static constexpr std::size_t per_weight_count = (std::size_t{std::is_same_v<Slots, PerWeight>} + ... + 0);
  template <int slot>
  static constexpr bool per_weight =
      std::is_same_v<std::tuple_element_t<std::size_t{slot}, std::tuple<Slots...>>, PerWeight>;
};

/// Stands in for a backend's row handle where only the call operator's signature matters.
struct AnyRow {
  AnyRow(const AnyRow&) = delete;
  AnyRow& operator=(const AnyRow&) = delete;
  template <class Function, class... Rows>
  TBE_HOST_DEVICE static void for_each(Function /*function*/, Rows&... /*rows*/) {}
  template <class Function, class... Rows>
  TBE_HOST_DEVICE static float sum(Function /*function*/, Rows&... /*rows*/) {
    return 0;
  }
};

template <class T>
inline constexpr bool is_state = false;
template <class... Slots>
inline constexpr bool is_state<State<Slots...>> = true;

template <class Optimizer, class Slots>
inline constexpr bool takes_state = true;
template <class Optimizer, class... Slots>
inline constexpr bool takes_state<Optimizer, State<Slots...>> =
    std::is_invocable_v<const Optimizer&, const Step&, AnyRow&, AnyRow&,
                        std::conditional_t<std::is_same_v<Slots, PerRow>, float, AnyRow>&...>;

template <class Optimizer>
constexpr void require_optimizer() {
  static_assert(has<RateMember, Optimizer>, "tbe: an optimizer needs a member `float lr`");
  static_assert(std::is_trivially_copyable_v<Optimizer>,
                "tbe: an optimizer must be trivially copyable, since kernels take it by value");
  static_assert(is_state<StateOf<Optimizer>>, "tbe: an optimizer's `state()` must return a tbe::State");
  static_assert(takes_state<Optimizer, StateOf<Optimizer>>,
                "tbe: an optimizer needs `template <class Row> TBE_HOST_DEVICE void operator()(const tbe::Step&, Row& "
                "weights, Row& gradient, ...) const`, ending in a Row& or a float& for each state slot");
}

template <class Optimizer>
constexpr Status check_optimizer(const Optimizer& optimizer) {
  TBE_DETAIL_TRY(check_settings({{"lr", optimizer.lr}}));
  if constexpr (has<CheckMember, Optimizer>) {
    return optimizer.check();
  } else {
    return {};
  }
}

}  // namespace detail
TBE_NAMESPACE_END
