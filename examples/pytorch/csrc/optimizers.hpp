// Optimizers whose settings arrive as a list of numbers.
#pragma once

#include <cmath>
#include <cstdint>
#include <tbe/tbe.hpp>
#include <type_traits>
#include <vector>

#include "interface.hpp"

namespace tbe_torch {

/// An optimizer, and pointers to those of its members that Python may set.
template <class Optimizer, auto... members>
struct Configured {
  using type = Optimizer;

  static Optimizer make([[maybe_unused]] const double* settings) {
    Optimizer optimizer;
    (assign(optimizer.*members, *settings++), ...);
    return optimizer;
  }

  /// It checks the settings too.
  static void slots(Configured* /*self*/, SlotsCall& call) {
    const Optimizer optimizer = make(call.optimizer.settings);
    tbe::check(tbe::detail::check_optimizers(optimizer, 1));
    for (const tbe::StateSlot& slot : tbe::detail::slots_of(optimizer, 0))
      call.slots[call.count++] = {slot.name, slot.initial, slot.per_weight ? 1 : 0};
  }

 private:
  template <class T>
  static void assign(T& member, double value) {
    using Number = std::conditional_t<std::is_enum_v<T>, int, T>;
    if (!std::isnan(value)) member = static_cast<T>(static_cast<Number>(value));
  }
};

/// All tables have the same optimizer and settings.
template <class Choice>
struct Same {
  using type = typename Choice::type;

  static type make(tbe::Span<const TableDescription> tables) { return Choice::make(tables[0].optimizer.settings); }
};

template <class... Choices>
struct Mixed {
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
