// How the library reads an optimizer: its optional parts, and a sentence for each part that it must have.
#pragma once

#include <tuple>

#include "../../core/records.hpp"
#include "../optimizer.hpp"

TBE_DETAIL_NAMESPACE_BEGIN

template <template <class> class Expression, class T, class = void>
inline constexpr bool has = false;
template <template <class> class Expression, class T>
inline constexpr bool has<Expression, T, std::void_t<Expression<T>>> = true;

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

template <class T>
using PrepareFromRecordMember =
    decltype(std::declval<T&>().prepare(std::declval<const Step&>(), std::declval<const StepRecord&>()));
template <class T>
using CounterHook = decltype(T::counter_slot);
template <class T>
using DecayHook = decltype(T::decay_slot);
template <class T>
using ZeroStartHook = std::enable_if_t<T::keys_start_at_zero>;

template <class Optimizer>
TBE_HOST_DEVICE void prepare_for([[maybe_unused]] Optimizer& optimizer, [[maybe_unused]] const Step& step,
                                 [[maybe_unused]] const StepRecord& record) {
  if constexpr (has<PrepareFromRecordMember, Optimizer>) {
    optimizer.prepare(step, record);
  } else if constexpr (has<PrepareMember, Optimizer>) {
    optimizer.prepare(step);
  }
}

template <class Optimizer>
TBE_HOST_DEVICE DecayRule decay_rule_of([[maybe_unused]] const Optimizer& optimizer) {
  if constexpr (has<DecayHook, Optimizer>) {
    return {Optimizer::decay_slot, optimizer.weight_decay, optimizer.lower_bound, optimizer.start_iter};
  } else {
    return {};
  }
}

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
  using Slots = SlotKinds<StateOf<Optimizer>>;
  if constexpr (has<CounterHook, Optimizer>)
    static_assert(!Slots::template per_weight<Optimizer::counter_slot>, "tbe: counter_slot must be a PerRow slot");
  if constexpr (has<DecayHook, Optimizer>)
    static_assert(!Slots::template per_weight<Optimizer::decay_slot>, "tbe: decay_slot must be a PerRow slot");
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

template <class T>
struct TypeTag {
  using type = T;
};

/// One optimizer, seen as a list in which every table has it. PerTable specialises this.
template <class Optimizer>
struct OptimizerList {
  static constexpr bool per_table = false;

  template <class Body>
  TBE_DETAIL_INLINE static auto visit(const Optimizer& optimizer, int /*table*/, const Body& body) {
    return body(optimizer);
  }
};

template <class Optimizer>
inline constexpr bool is_per_table = OptimizerList<Optimizer>::per_table;

/// Returns `body(own)`, where `own` is the optimizer of one table.
template <class Optimizer, class Body>
TBE_DETAIL_INLINE auto with_optimizer(const Optimizer& optimizer, int table, const Body& body) {
  return OptimizerList<Optimizer>::visit(optimizer, table, body);
}

/// Whether an optimizer, or any type of a PerTable list, has a member.
template <template <class> class Member, class Optimizer>
inline constexpr bool any_has = has<Member, Optimizer>;
template <template <class> class Member, template <class...> class List, class... Types>
inline constexpr bool any_has<Member, List<Types...>> = is_per_table<List<Types...>> ? (has<Member, Types> || ...)
                                                                                     : has<Member, List<Types...>>;

/// Calls `body(own, tables)`, until it fails, for each stretch of tables with the same optimizer that has a member.
template <template <class> class Member, class Optimizer, class Body>
Status each_stretch(const Optimizer& optimizer, int table_count, const Body& body) {
  for (int first = 0, end = 0; any_has<Member, Optimizer> && first < table_count; first = end) {
    end = is_per_table<Optimizer> ? first + 1 : table_count;
    TBE_DETAIL_TRY(with_optimizer(optimizer, first, [&]([[maybe_unused]] const auto& own) {
      if constexpr (has<Member, std::decay_t<decltype(own)>>) {
        const auto same = [&](const auto& other) {
          return std::is_same_v<decltype(own), decltype(other)> &&
                 std::memcmp(static_cast<const void*>(&own), static_cast<const void*>(&other),
                             min(sizeof own, sizeof other)) == 0;
        };
        while (end < table_count && with_optimizer(optimizer, end, same)) ++end;
        return body(own, Range{first, end});
      } else {
        return Status{};
      }
    }));
  }
  return {};
}

/// Finds how often the largest counter is looked for, or 0 if no table reads it. All those that do must agree.
template <class Optimizer>
Status counter_period(const Optimizer& optimizer, int table_count, int& period) {
  period = 0;
  return each_stretch<CounterHook>(optimizer, table_count, [&](const auto& own, Range among) {
    if (own.counter_period() <= 0) return Status{};
    const int before = std::exchange(period, own.counter_period());
    if (before == 0 || before == period) return Status{};
    return invalid("it looks for the largest counter every {} steps, but shares it with a table that does every {}",
                   period, before)
        .in_table(static_cast<int>(among.begin));
  });
}

/// The state slots of one table.
class SlotList {
 public:
  SlotList() = default;
  template <class... Slots>
  explicit SlotList(const State<Slots...>& state) {
    for (const StateSlot& slot : state.slots) slots_[size_++] = slot;
  }

  void push_back(const StateSlot& slot) { slots_[size_++] = slot; }
  std::size_t size() const { return size_; }
  const StateSlot& operator[](std::size_t slot) const { return slots_[slot]; }
  const StateSlot* begin() const { return slots_.data(); }
  const StateSlot* end() const { return slots_.data() + size_; }

 private:
  std::array<StateSlot, limits::state_slots> slots_{};
  std::size_t size_ = 0;
};

template <class Optimizer>
SlotList slots_of(const Optimizer& optimizer, int table) {
  return with_optimizer(optimizer, table, [](const auto& own) { return SlotList(state_of(own)); });
}

template <class Optimizer>
float own_rate(const Optimizer& optimizer, int table) {
  return with_optimizer(optimizer, table, [](const auto& own) { return static_cast<float>(own.lr); });
}

/// Rates that are all 0 count as equal, so that a schedule can raise them.
TBE_HOST_DEVICE float rate_ratio(float own, float common) { return common == 0 ? 1 : own / common; }

/// The rate that a step record starts with.
template <class Optimizer>
float first_rate(const Optimizer& optimizer) {
  if constexpr (is_per_table<Optimizer>) {
    return optimizer.lr();
  } else {
    return static_cast<float>(optimizer.lr);
  }
}

template <class Optimizer>
float first_rate_factor([[maybe_unused]] const Optimizer& optimizer, [[maybe_unused]] int table) {
  if constexpr (is_per_table<Optimizer>) {
    return optimizer.rate_factor(table);
  } else {
    return 1;
  }
}

/// Checks one optimizer, or a list of them, for a layout of this many tables.
template <class Optimizer>
Status check_optimizers(const Optimizer& optimizer, [[maybe_unused]] int tables) {
  const auto check = [](const auto& own) {
    require_optimizer<std::decay_t<decltype(own)>>();
    return check_optimizer(own);
  };
  if constexpr (is_per_table<Optimizer>) {
    if (optimizer.size() < tables)
      return invalid("the layout has {} tables, but the list has only {} optimizers", tables, optimizer.size())
          .in_table(optimizer.size());
    if (optimizer.size() > tables)
      return invalid("the layout has {} tables, but the list has {} optimizers", tables, optimizer.size());
    for (int table = 0; table < tables; ++table) {
      if (const Status status = with_optimizer(optimizer, table, check); !status.ok()) return status.in_table(table);
      if (own_rate(optimizer, table) != 0 && !std::isnormal(optimizer.rate_factor(table)))
        return invalid("its lr is too far from the first table's for a float to hold their ratio").in_table(table);
    }
    return {};
  } else {
    return check(optimizer);
  }
}

TBE_DETAIL_NAMESPACE_END
