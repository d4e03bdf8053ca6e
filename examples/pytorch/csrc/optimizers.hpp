// Optimizers whose settings arrive as a list of numbers.
#pragma once

#include <cmath>
#include <cstdint>
#include <tbe/meta/device.hpp>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <utility>
#include <vector>

#include "interface.hpp"

namespace tbe_torch {

template <class Optimizer, class = void>
inline constexpr bool has_state = false;
template <class Optimizer>
inline constexpr bool has_state<Optimizer, std::void_t<decltype(std::declval<const Optimizer&>().state())>> = true;

template <class Optimizer, class = void>
inline constexpr int decay_slot = -1;
template <class Optimizer>
inline constexpr int decay_slot<Optimizer, std::void_t<decltype(Optimizer::decay_slot)>> = Optimizer::decay_slot;

/// An optimizer, and pointers to those of its members that Python may set.
template <class Optimizer, auto... members>
struct Configured {
  using type = Optimizer;

  static Optimizer make([[maybe_unused]] const double* settings) {
    Optimizer optimizer;
    (assign(optimizer.*members, *settings++), ...);
    return optimizer;
  }

  /// It checks the settings too, by making an owner that allocates nothing.
  static void slots(Configured* /*self*/, SlotsCall& call) {
    const tbe::EmbeddingBags<std::int64_t, float, Optimizer, tbe::Sum, tbe::Meta> bags(
        tbe::Layout({tbe::Table("", 1, 1)}), make(call.optimizer.settings));
    if constexpr (has_state<Optimizer>) {
      const auto state = bags.optimizer().state();
      for (const tbe::StateSlot& slot : state.slots)
        call.slots[call.count++] = {slot.name, slot.initial, slot.per_weight ? 1 : 0, 0};
    }
    if constexpr (decay_slot<Optimizer> >= 0) call.slots[decay_slot<Optimizer>].marks_decay = 1;
  }

 private:
  template <class T>
  static void assign(T& member, double value) {
    using Number = std::conditional_t<std::is_enum_v<T>, int, T>;
    if (!std::isnan(value)) member = static_cast<T>(static_cast<Number>(value));
  }
};

/// The optimizers that a table may choose from.
template <class... Choices>
struct OneOf {
  using type = tbe::PerTable<typename Choices::type...>;

  static type make(tbe::Span<const TableDescription> tables) {
    std::vector<typename type::Entry> entries;
    for (const TableDescription& table : tables) {
      int place = 0;
      ((place++ == table.optimizer.type ? entries.push_back(Choices::make(table.optimizer.settings)) : void()), ...);
    }
    return entries;
  }
};

}  // namespace tbe_torch
