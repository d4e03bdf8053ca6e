// What an optimizer is made of. The built-in ones use nothing else.
//
//   struct Momentum {
//     float lr = 0.01F;
//     float momentum = 0.9F;
//
//     auto state() const { return tbe::State{tbe::PerWeight{"velocity"}}; }
//
//     template <class Row>
//     TBE_HOST_DEVICE void operator()(const tbe::Step& step, Row& weights, Row& gradient, Row& velocity) const {
//       tbe::for_each([&](auto& w, auto g, auto& v) { v = momentum * v + g; w -= step.lr * v; },
//                     weights, gradient, velocity);
//     }
//   };
//
// The call operator runs once a step for each distinct row. After the gradient it takes its state slots in order: a
// `Row&` for PerWeight and a `float&` for PerRow. It may use the gradient as scratch. The other members are optional:
//
//   auto state() const                          the state slots
//   auto settings() const                       a std::array of Setting, which checkpoints keep and compare
//   Status check() const                        refuses bad settings
//   TBE_HOST_DEVICE void prepare(const Step&)   works out, in a copy of the optimizer, what a table's rows all share
#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <limits>
#include <type_traits>
#include <utility>

#include "../core/config.hpp"
#include "../core/limits.hpp"
#include "../core/status.hpp"
#include "math.hpp"

TBE_NAMESPACE_BEGIN

/// What an optimizer is told about the update of one table.
struct Step {
  std::int64_t number;  ///< 1 in the first update.
  float lr;             ///< The rate in force. The optimizer's own `lr` is only its first value.
  int dim;
};

struct StateSlot {
  const char* name = "";
  float initial = 0;
  bool per_weight = false;
};

/// One float for each row.
struct PerRow : StateSlot {
  constexpr explicit PerRow(const char* slot_name, float value = 0) : StateSlot{slot_name, value, false} {}
};

/// One float for each weight.
struct PerWeight : StateSlot {
  constexpr explicit PerWeight(const char* slot_name, float value = 0) : StateSlot{slot_name, value, true} {}
};

/// The list of slots that an optimizer's `state()` returns.
template <class... Slots>
struct State {
  static_assert(((std::is_same_v<Slots, PerRow> || std::is_same_v<Slots, PerWeight>)&&...),
                "tbe: a state slot is tbe::PerRow or tbe::PerWeight");
  static_assert(sizeof...(Slots) <= limits::state_slots, "tbe: an optimizer has at most 4 state slots");

  constexpr explicit State(Slots... list) : slots{list...} {}

  std::array<StateSlot, sizeof...(Slots)> slots;
};

/// Calls `function` on the corresponding elements of the rows, which it may take by reference and change.
template <class Function, class Row, class... Rows>
TBE_HOST_DEVICE void for_each(Function function, Row& row, Rows&... rows) {
  Row::for_each(function, row, rows...);
}

/// The sum, over a whole row, of what `function` returns for the corresponding elements, which it cannot change.
template <class Function, class Row, class... Rows>
TBE_HOST_DEVICE float sum(Function function, Row& row, Rows&... rows) {
  return Row::sum(function, row, rows...);
}

template <class Row>
TBE_HOST_DEVICE float sum_of_squares(Row& row) {
  return sum([](auto x) { return x * x; }, row);
}

/// A setting by its name, for `check_settings` and for checkpoints. It must be finite, at least 0 and less than
/// `below`.
struct Setting {
  const char* name;
  float value;
  int below = 0;  ///< 0 means no upper bound.
};

/// Refuses the first setting that is out of range, by its name.
TBE_DETAIL_OUT_OF_LINE constexpr Status check_settings(std::initializer_list<Setting> settings) {
  for (const Setting& setting : settings) {
    if (!(setting.value >= 0 && setting.value <= std::numeric_limits<float>::max())) {
      return detail::invalid("{name} must be finite and not negative").about(setting.name);
    }
    if (setting.below != 0 && setting.value >= static_cast<float>(setting.below)) {
      return detail::invalid("{name} must be less than {}", setting.below).about(setting.name);
    }
  }
  return {};
}

/// The same for what an optimizer's `settings()` returns.
template <std::size_t count>
constexpr Status check_settings(const std::array<Setting, count>& settings) {
  for (const Setting& setting : settings) TBE_DETAIL_TRY(check_settings({setting}));
  return {};
}

TBE_NAMESPACE_END
