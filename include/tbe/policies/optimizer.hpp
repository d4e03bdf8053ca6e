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
//
// docs/extending.md describes two more hooks: one finds the largest counter, and one decays the rows that are absent.
#pragma once

#include <initializer_list>

#include "../core/limits.hpp"
#include "../core/status.hpp"
#include "math.hpp"

TBE_NAMESPACE_BEGIN

/// What an optimizer is told about the update of one table.
struct Step {
  std::int64_t number;  ///< The number of this update, which is 1 in the first.
  float lr;             ///< The rate in force. The optimizer's own `lr` is only its first value.
  int dim;              ///< The width of the table.
};

/// One array of floats that an optimizer keeps for each table. Make it as a PerRow or a PerWeight.
struct StateSlot {
  const char* name = "";    ///< Names the slot in checkpoints and in error messages.
  float initial = 0;        ///< The value that each float starts at.
  bool per_weight = false;  ///< Whether it has a float for each weight, rather than for each row.
};

/// A state slot with one float for each row. The optimizer receives it as a `float&`.
struct PerRow : StateSlot {
  /// A slot with this name, whose floats start at `value`.
  constexpr explicit PerRow(const char* slot_name, float value = 0) : StateSlot{slot_name, value, false} {}
};

/// A state slot with one float for each weight. The optimizer receives it as a `Row&`.
struct PerWeight : StateSlot {
  /// A slot with this name, whose floats start at `value`.
  constexpr explicit PerWeight(const char* slot_name, float value = 0) : StateSlot{slot_name, value, true} {}
};

/// The list of slots that an optimizer's `state()` returns.
template <class... Slots>
struct State {
  static_assert(((std::is_same_v<Slots, PerRow> || std::is_same_v<Slots, PerWeight>)&&...),
                "tbe: a state slot is tbe::PerRow or tbe::PerWeight");
  static_assert(sizeof...(Slots) <= limits::state_slots, "tbe: an optimizer has at most 4 state slots");

  /// Takes up to four slots, in the order in which the optimizer's call operator receives them.
  constexpr explicit State(Slots... list) : slots{list...} {}

  /// The slots, in that order, which is also the order of `TableMemory::state`.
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

/// The sum of the squares of a row's elements, which is the square of its Euclidean norm.
template <class Row>
TBE_HOST_DEVICE float sum_of_squares(Row& row) {
  return sum([](auto x) { return x * x; }, row);
}

/// A setting by its name, for `check_settings` and checkpoints. It must be finite, at least 0 and less than `below`.
struct Setting {
  const char* name;  ///< Names the setting in checkpoints and in error messages.
  float value;       ///< Its value.
  int below = 0;     ///< The value must be less than this. 0 means no upper bound.
};

namespace detail {

TBE_DETAIL_OUT_OF_LINE constexpr Status first_bad_setting(const Setting* settings, std::size_t count) {
  for (const Setting* setting = settings; setting != settings + count; ++setting) {
    if (!(setting->value >= 0 && setting->value <= std::numeric_limits<float>::max()))
      return invalid("{name} must be finite and not negative").about(setting->name);
    if (setting->below != 0 && setting->value >= static_cast<float>(setting->below))
      return invalid("{name} must be less than {}", setting->below).about(setting->name);
  }
  return {};
}

}  // namespace detail

/// Checks a braced list of settings, for an optimizer's `check()`.
/// @return An error that names the first setting that is negative, not finite, or not less than its bound.
constexpr Status check_settings(std::initializer_list<Setting> settings) {
  return detail::first_bad_setting(settings.begin(), settings.size());
}

/// Checks the array that an optimizer's `settings()` returns, for its `check()`.
/// @return An error that names the first setting that is negative, not finite, or not less than its bound.
template <std::size_t count>
constexpr Status check_settings(const std::array<Setting, count>& settings) {
  return detail::first_bad_setting(settings.data(), count);
}

TBE_NAMESPACE_END
